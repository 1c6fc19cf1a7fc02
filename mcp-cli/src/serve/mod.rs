//! `tandem serve`: a server whose handlers are the servers of a host.

mod abilities;
mod desk;
mod forward;
mod in_flight;
mod mirror;
mod pool;
mod upstreams;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use tandem_mcp::client::http::HeaderName;
use tandem_mcp::middleware::{Middleware, Next};
use tandem_mcp::protocol::ListenRequest;
use tandem_mcp::{Call, Http, Method, Outcome, RpcError, Server, async_trait};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use self::abilities::Abilities;
use self::forward::for_caller;
use self::upstreams::{Callers, Upstreams};
use crate::servers::Servers;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Options {
    /// Serve Streamable HTTP at /mcp and HTTP+SSE at /sse, instead of stdio
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// The URL by which clients reach it, if that has a host name
    #[arg(long, value_name = "URL", requires = "http")]
    public_url: Option<String>,
    /// A web origin that may call it
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    allow_origin: Vec<String>,
    /// The header whose value tells apart the callers that have no session
    #[arg(long, value_name = "NAME", requires = "http", default_value = "tandem-caller")]
    caller_header: HeaderName,
    /// Take all requests without a session for one caller's, which share state and questions
    #[arg(long, requires = "http", conflicts_with = "caller_header")]
    one_caller: bool,
}

impl Options {
    pub(crate) fn has_many_connections(&self) -> bool {
        self.http.is_some()
    }
}

const MOST_FOLLOWED: usize = 1024;

pub(crate) async fn run(options: Options, servers: &Servers) -> Result<()> {
    let callers = match options.http {
        None => Callers::Stdio,
        Some(_) if options.one_caller => Callers::One,
        Some(_) => Callers::NamedBy(options.caller_header),
    };
    let upstreams = Upstreams::new(servers, callers)?;
    let gate = Gate { upstreams: upstreams.clone(), followed: Mutex::default() };
    let server =
        Server::builder("tandem", env!("CARGO_PKG_VERSION")).dynamic().middleware(gate).build()?;
    let Some(address) = options.http else { return Ok(server.serve_stdio().await?) };

    upstreams.open(&server, Abilities::ALL).await?;
    let http =
        options.public_url.into_iter().fold(Http::bind(address).with_sse(), Http::public_url);
    let listener =
        server.listen_http(options.allow_origin.into_iter().fold(http, Http::allow_origin)).await?;
    terminal::note(format_args!("serving {}", listener.url()));
    if !listener.local_addr().ip().is_loopback() {
        terminal::note("tandem: whoever can reach this address can use every server behind it");
    }
    listener.stopped().await;
    Ok(())
}

/// What has to happen upstream before the server answers a request by itself.
struct Gate {
    upstreams: Arc<Upstreams>,
    /// The resources whose updates are passed on.
    followed: Mutex<HashMap<String, Following>>,
}

/// The task that passes on a resource's updates. A request holds a clone while it subscribes.
type Following = Arc<JoinSet<()>>;

#[async_trait]
impl Middleware for Gate {
    async fn handle(&self, call: Call, next: Next<'_>) -> Outcome {
        if matches!(
            call.method(),
            Method::Initialize | Method::Discover | Method::Ping | Method::SetLevel
        ) {
            return next.run(call).await;
        }
        if !self.upstreams.is_open() {
            // On stdio the servers start only now, when it is known what the caller can be asked.
            let opened = Box::pin(self.upstreams.open(call.server(), Abilities::of(&call))).await;
            opened.map_err(|error| RpcError::internal(for_caller(&error)))?;
        }
        let _held = match call.method() {
            Method::Subscribe | Method::Listen => Box::pin(self.follow_all(&call)).await?,
            _ => Vec::new(),
        };
        next.run(call).await
    }
}

impl Gate {
    /// Follows the resources that a request subscribes to.
    async fn follow_all(&self, call: &Call) -> Result<Vec<Following>, RpcError> {
        if *call.method() == Method::Subscribe {
            let uri = call.params().text("uri").unwrap_or_default();
            return Ok(vec![self.follow(call.server(), &uri).await?]);
        }
        let wanted = call.params().decode::<ListenRequest>().unwrap_or_default().notifications;
        let mut held = Vec::new();
        for uri in wanted.resource_subscriptions.iter().flatten().take(MOST_FOLLOWED) {
            // One resource without updates does not spoil the stream.
            held.extend(self.follow(call.server(), uri).await);
        }
        Ok(held)
    }

    async fn follow(&self, server: &Server, uri: &str) -> Result<Following, RpcError> {
        let host = &self.upstreams.common().host;
        let mut followed = self.followed.lock().await;
        if let Some(following) = followed.get(uri) {
            return Ok(following.clone());
        }
        followed.retain(|uri, task| Arc::strong_count(task) > 1 || server.has_subscribers(uri));
        if followed.len() == MOST_FOLLOWED {
            return Err(RpcError::overloaded(format!(
                "The gateway follows {MOST_FOLLOWED} resources already"
            )));
        }
        let updates = host.resource_updates(uri).await;
        let updates = updates.map_err(|error| RpcError::invalid_params(for_caller(&error)))?;
        let mut task = JoinSet::new();
        task.spawn(mirror::updates(updates, host.clone(), server.clone(), uri.to_owned()));
        Ok(followed.entry(uri.to_owned()).or_insert(Arc::new(task)).clone())
    }
}
