//! `tandem serve`: a server whose handlers are the servers of a host.

mod desk;
mod forward;
mod mirror;
mod upstreams;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use tandem_mcp::middleware::{Middleware, Next};
use tandem_mcp::protocol::ListenRequest;
use tandem_mcp::{Call, Host, Http, Method, Outcome, RpcError, Server, async_trait};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use self::forward::for_caller;
use self::upstreams::{Abilities, Callers, Upstreams};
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
}

const MOST_FOLLOWED: usize = 1024;

pub(crate) async fn run(options: Options, servers: &Servers) -> Result<()> {
    let callers = if options.http.is_some() { Callers::Many } else { Callers::One };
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
        // On stdio the servers start only now, when it is known what the caller can be asked.
        let host = self.upstreams.open(call.server(), Abilities::of(&call)).await;
        let host = host.map_err(|error| RpcError::internal(for_caller(&error)))?;
        let mut held = Vec::new();
        match call.method() {
            Method::Subscribe => {
                let uri = call.params().text("uri").unwrap_or_default();
                held.push(self.follow(host, call.server(), &uri).await?);
            }
            Method::Listen => {
                let wanted =
                    call.params().decode::<ListenRequest>().unwrap_or_default().notifications;
                for uri in wanted.resource_subscriptions.iter().flatten().take(MOST_FOLLOWED) {
                    // One resource without updates does not spoil the stream.
                    held.extend(self.follow(host, call.server(), uri).await);
                }
            }
            _ => {}
        }
        next.run(call).await
    }
}

impl Gate {
    async fn follow(&self, host: &Host, server: &Server, uri: &str) -> Result<Following, RpcError> {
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
