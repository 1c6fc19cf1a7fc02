//! Model Context Protocol servers for Tandem. Programs use this crate through `tandem-mcp`.

mod arguments;
mod ask;
pub mod blocking;
mod builder;
mod call;
mod caller;
mod capacity;
mod catalogue;
mod client_session;
mod context;
mod define;
mod detach;
mod dispatch;
mod entry;
mod error;
mod extension;
#[cfg_attr(not(feature = "http"), path = "fleet/alone.rs")]
mod fleet;
mod guard;
#[cfg(feature = "http")]
mod http;
mod limits;
mod lookup;
mod methods;
pub mod middleware;
mod pool;
mod round;
mod run;
mod schema;
mod serve;
mod server;
mod subscribers;

pub use ask::{AskError, AskErrorKind};
pub use builder::ServerBuilder;
pub use call::Call;
pub use caller::{Caller, Meta};
pub use client_session::ClientSession;
pub use context::{
    Answer, AsyncContext, Elicited, Exchange, Sample, SyncContext, SyncExchange, UrlVisit,
};
#[doc(hidden)]
pub use define::macro_support;
pub use define::{
    Arg, Args, Completer, Extract, HandlerFn, Handlers, IntoResult, Json, Prompt, Relay, Relayed,
    Resource, Service, State, Step, Tool,
};
pub use detach::{Detached, DetachedEvent};
pub use dispatch::Outcome;
pub use error::{HandlerError, HandlerResult, OrMessage};
pub use extension::{Extension, Need, ToolOption};
pub use guard::{Access, Guard, Item};
#[cfg(feature = "http")]
pub use http::{Authenticator, Denial, Http, HttpBody, HttpListener, HttpService};
pub use limits::ServerLimits;
use middleware::Middleware;
pub use server::Server;
