//! JSON-RPC 2.0, as the protocol [uses it].
//!
//! [uses it]: https://modelcontextprotocol.io/specification/2026-07-28/basic#messages

mod bad_frame;
mod envelope;
mod error;
mod frame;
mod id;
mod message;
mod method;

pub use bad_frame::{BadFrame, Intent};
pub use error::RpcError;
pub use frame::{Frame, Notification, Request, Response};
pub use id::RequestId;
pub use message::Message;
pub use method::Method;
