//! A server's behaviour on the wire.

mod asking;
mod composing;
mod edge;
mod expiry;
mod http;
mod limits;
mod lists;
mod messages;
mod running;
mod sessions;
#[cfg(unix)]
mod stdio;
mod subscriptions;
