//! Several instances of one server.

mod replay;
mod wire;
