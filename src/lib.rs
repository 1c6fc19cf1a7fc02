//! Model Context Protocol servers and clients: one handler, blocking or async, works with every
//! client on every transport and revision.
//!
//! Start with [`Server`] or `Client`, and `use tandem_mcp::prelude::*`.

pub use async_trait::async_trait;
pub use serde_json::{self, json};
pub use tandem_mcp_core::{
    JsonObject, Method, RawJson, RawObject, Reply, RequestId, Revision, RpcError, protocol,
};
#[cfg(feature = "server")]
pub use tandem_mcp_server::*;
pub use tandem_mcp_transport::{
    Error, ErrorKind, Limits, Principal, TraceContext, TransportContext, TransportKind,
};

/// Servers and clients for programs that have no async runtime of their own.
pub mod blocking {
    #[cfg(feature = "server")]
    pub use tandem_mcp_server::blocking::*;
}

/// The names that most programs need.
pub mod prelude {
    pub use futures_util::{Stream, StreamExt};
    #[cfg(feature = "server")]
    pub use schemars::{self, JsonSchema};

    pub use crate::protocol::{
        CallToolRequest, CallToolResult, Content, ElicitResult, LogLevel, Progress, ProgressToken,
        Root, SampleResult,
    };
    #[cfg(feature = "server")]
    pub use crate::{
        AsyncContext, Elicited, Exchange, HandlerError, HandlerResult, Meta, OrMessage, Sample,
        Server, SyncContext,
    };
    pub use crate::{Principal, Revision, TransportContext, json};
}
