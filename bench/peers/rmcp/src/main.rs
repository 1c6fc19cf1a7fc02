//! The testbed's tools and client on rmcp.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use fixture::{ClientLoad, Count, FILLER_DESCRIPTION, FILLERS, Pair, Role, Rows, Text};
use rmcp::{
    ErrorData, Json, Peer, RoleServer, ServerHandler, ServiceExt,
    handler::server::{
        tool::{ToolRoute, ToolRouter},
        wrapper::Parameters,
    },
    model::{CallToolRequestParams, ProgressNotificationParam, ProtocolVersion, RequestMetaObject},
    object,
    service::{ClientLifecycleMode, ClientServiceExt},
    tool, tool_handler, tool_router,
    transport::{
        StreamableHttpClientTransport, StreamableHttpServerConfig, StreamableHttpService,
        io::stdio_pipes, streamable_http_client::StreamableHttpClientTransportConfig,
        streamable_http_server::session::local::LocalSessionManager,
    },
};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    match Role::from_args()? {
        Role::Stdio => {
            Testbed::new().serve(stdio_pipes()).await?.waiting().await?;
            Ok(())
        }
        Role::Http { address, stateless } => serve_http(address, stateless).await,
        Role::Client { url, load } => call(url, load).await,
    }
}

async fn serve_http(address: SocketAddr, stateless: bool) -> Result<()> {
    let testbed = Testbed::new();
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(!stateless)
        .with_json_response(true)
        .with_sse_retry(None);
    // In a session rmcp always replies with a stream; this spares it the opening event.
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.sse_retry = None;
    let service =
        StreamableHttpService::new(move || Ok(testbed.clone()), Arc::new(sessions), config);
    let listener = TcpListener::bind(address).await?.tap_io(fixture::no_delay);
    Ok(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await?)
}

async fn call(url: String, load: ClientLoad) -> Result<()> {
    let config =
        StreamableHttpClientTransportConfig::with_uri(url).max_concurrent_requests(load.in_flight);
    // Unlike the one that rmcp makes by itself, this client keeps its connections.
    let transport = StreamableHttpClientTransport::with_client(reqwest::Client::new(), config);
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = ClientLifecycleMode::Discover { preferred_versions };
    let client = ().serve_with_lifecycle(transport, lifecycle).await?;
    load.run(client, |client, a, b| async move {
        let request = CallToolRequestParams::new("add").with_arguments(object!({"a": a, "b": b}));
        let result = client.call_tool(request).await?;
        let text = result.content.first().and_then(|content| content.as_text());
        Ok(text.context("the result has no text")?.text.clone())
    })
    .await
}

/// Cloned for each request or session, so the router is shared.
#[derive(Clone)]
struct Testbed {
    router: Arc<ToolRouter<Self>>,
}

#[tool_router]
impl Testbed {
    fn new() -> Self {
        let mut router = Self::tool_router();
        for index in 0..FILLERS {
            let mut filler = Self::total_tool_attr();
            filler.name = format!("filler_{index}").into();
            filler.description = Some(FILLER_DESCRIPTION.into());
            router.add_route(ToolRoute::new(filler, Self::total));
        }
        Self { router: Arc::new(router) }
    }

    /// Adds two numbers.
    #[tool]
    async fn add(&self, Parameters(Pair { a, b }): Parameters<Pair>) -> String {
        (a + b).to_string()
    }

    /// Adds two numbers on a blocking thread.
    #[tool]
    async fn add_blocking(
        &self,
        Parameters(Pair { a, b }): Parameters<Pair>,
    ) -> Result<String, ErrorData> {
        tokio::task::spawn_blocking(move || (a + b).to_string()).await.map_err(internal)
    }

    /// Returns the text.
    #[tool]
    async fn echo(&self, Parameters(Text { text }): Parameters<Text>) -> String {
        text
    }

    /// Returns that many rows.
    #[tool]
    async fn rows(&self, Parameters(Count { count }): Parameters<Count>) -> Json<Rows> {
        Json(Rows::first(count))
    }

    /// Adds up the ids of the given rows.
    #[tool]
    async fn total(&self, Parameters(rows): Parameters<Rows>) -> String {
        rows.total().to_string()
    }

    /// Reports that many steps of progress.
    #[tool]
    async fn steps(
        &self,
        Parameters(Count { count }): Parameters<Count>,
        meta: RequestMetaObject,
        client: Peer<RoleServer>,
    ) -> Result<String, ErrorData> {
        if let Some(token) = meta.get_progress_token() {
            for step in 1..=count {
                let progress = ProgressNotificationParam::new(token.clone(), step.into());
                client
                    .notify_progress(progress.with_total(count.into()))
                    .await
                    .map_err(internal)?;
            }
        }
        Ok("done".to_owned())
    }
}

#[tool_handler(router = self.router)]
impl ServerHandler for Testbed {}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
