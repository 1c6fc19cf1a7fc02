//! The client's end of Streamable HTTP, HTTP+SSE and the REST binding.

mod answers;
mod authorizer;
mod connector;
mod endpoint;
mod events;
mod pool;
mod remote;
mod rest;
mod sse;
mod streamable;

pub use authorizer::{Authorizer, Challenge};
pub use connector::HttpClient;
pub use endpoint::{Endpoint, HttpTransport};
pub use {http, rustls};
