//! The protocol's types, one set for all revisions.
//!
//! Each struct has a `new` for its required fields and a setter for each other one. Fields, enum
//! values and content types that this crate does not know are kept, so a proxy passes them on.

mod capabilities;
mod common;
mod completion;
mod content;
mod elicitation;
mod lifecycle;
mod logging;
mod macros;
mod progress;
mod prompts;
mod resources;
mod rounds;
mod sampling;
mod subscriptions;
mod tools;
mod unexpected;

pub use capabilities::*;
pub use common::*;
pub use completion::*;
pub use content::*;
pub use elicitation::*;
pub use lifecycle::*;
pub use logging::*;
pub(crate) use macros::{object, open_enum};
pub use progress::*;
pub use prompts::*;
pub use resources::*;
pub use rounds::*;
pub use sampling::*;
pub use subscriptions::*;
pub use tools::*;
pub use unexpected::*;

/// The `_meta` keys that the specification reserves.
pub mod meta_key {
    /// The revision of a 2026-07-28 request.
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    /// The client's name and version.
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    /// What the client can do for this request.
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    /// The least severe log level that the client wants for this request.
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    /// The server's name and version, on a result.
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    /// The `subscriptions/listen` request that a notification belongs to.
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    /// The token that asks for progress notifications.
    pub const PROGRESS_TOKEN: &str = "progressToken";
}
