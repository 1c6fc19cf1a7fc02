//! Tests of the public API, as one binary.

mod client;
mod handlers;
mod teardown;
mod visit;
