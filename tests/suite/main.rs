//! Tests of the public API, as one binary.

mod agent;
mod client;
mod handlers;
mod host;
mod instances;
mod matrix;
mod properties;
mod server;
mod sketches;
mod support;
mod teardown;
mod visit;
