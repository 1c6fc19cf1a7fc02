//! Tests of the public API, as one binary.

mod client;
mod handlers;
mod matrix;
mod sketches;
mod support;
mod teardown;
mod visit;
