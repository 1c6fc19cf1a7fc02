//! Model Context Protocol servers and clients: one handler, blocking or async, works with every
//! client on every transport and revision.
//!
//! Start with [`Server`] or `Client`, and `use tandem_mcp::prelude::*`.

pub use async_trait::async_trait;
pub use futures_util::stream;
pub use serde_json::{self, json};
#[cfg(feature = "auth")]
pub use tandem_mcp_auth as auth;
#[cfg(feature = "host")]
pub use tandem_mcp_client::host::{self, Host};
#[cfg(feature = "client")]
pub use tandem_mcp_client::{
    self as client, CallEvent, Client, ClientBuilder, ListChange, Program, Question, Target,
};
#[cfg(feature = "http-client")]
pub use tandem_mcp_client::{Endpoint, HttpTransport};
pub use tandem_mcp_core::rpc::Notification;
pub use tandem_mcp_core::{
    JsonObject, Method, Printable, RawJson, RawObject, Reply, RequestId, Revision, RpcError,
    protocol,
};
#[cfg(feature = "apps")]
pub use tandem_mcp_extensions::apps;
#[cfg(all(feature = "skills", any(feature = "client", feature = "server")))]
pub use tandem_mcp_extensions::skills;
#[cfg(feature = "tasks")]
pub use tandem_mcp_extensions::tasks;
#[cfg(feature = "server")]
pub use tandem_mcp_macros::{complete, handlers, prompt, resource, service, tool};
#[cfg(feature = "redis")]
pub use tandem_mcp_redis as redis;
#[cfg(feature = "server")]
pub use tandem_mcp_server::*;
#[cfg(feature = "http-server")]
pub use tandem_mcp_transport::cluster;
pub use tandem_mcp_transport::{
    Error, ErrorKind, Limits, Principal, TraceContext, TransportContext, TransportKind,
};

/// Servers and clients for programs that have no async runtime of their own.
pub mod blocking {
    #[cfg(feature = "client")]
    pub use tandem_mcp_client::blocking::*;
    #[cfg(feature = "server")]
    pub use tandem_mcp_server::blocking::*;
}

/// The names that most programs need.
pub mod prelude {
    pub use futures_util::{Stream, StreamExt};
    #[cfg(feature = "server")]
    pub use schemars::{self, JsonSchema};

    #[cfg(feature = "host")]
    pub use crate::Host;
    #[cfg(feature = "http-server")]
    pub use crate::Http;
    pub use crate::protocol::{
        CallToolRequest, CallToolResult, Content, ElicitResult, LogLevel, Progress, ProgressToken,
        PromptMessage, Root, SampleResult,
    };
    #[cfg(feature = "server")]
    pub use crate::{
        Arg, Args, AsyncContext, Completer, Elicited, Exchange, HandlerError, HandlerResult,
        Handlers, Json, Meta, OrMessage, Prompt, Resource, Sample, Server, State, Step,
        SyncContext, Tool, complete, handlers, prompt, resource, service, tool,
    };
    #[cfg(feature = "client")]
    pub use crate::{CallEvent, Client};
    pub use crate::{Principal, Revision, TransportContext, json};
}

#[cfg(doctest)]
#[doc = include_str!("../docs/servers.md")]
struct ServersGuide;

#[cfg(doctest)]
#[doc = include_str!("../docs/clients.md")]
struct ClientsGuide;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/contexts.md")]
struct ContextsGuide;

#[cfg(doctest)]
#[doc = include_str!("../docs/transports.md")]
struct TransportsGuide;

#[cfg(doctest)]
#[doc = include_str!("../docs/limits.md")]
struct LimitsGuide;

#[cfg(doctest)]
#[doc = include_str!("../docs/hosts.md")]
struct HostsGuide;

#[cfg(doctest)]
#[doc = include_str!("../docs/deployment.md")]
struct DeploymentGuide;
