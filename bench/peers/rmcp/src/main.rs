//! The testbed's tools and client on rmcp.

mod client;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, bail};
use axum::serve::ListenerExt;
use fixture::{Count, FILLER_DESCRIPTION, FILLERS, Pair, QUESTION, Role, Rows, Text};
use rmcp::{
    ErrorData, Json, Peer, RoleServer, ServerHandler, ServiceExt,
    handler::server::{
        tool::{InputResponses, ToolRoute, ToolRouter},
        wrapper::Parameters,
    },
    model::{
        CallToolResponse, CallToolResult, ContentBlock, ElicitRequest, ElicitRequestParams,
        ElicitResult, ElicitationAction, ElicitationSchema, InputRequest, InputRequiredResult,
        ProgressNotificationParam, ProtocolVersion, RequestMetaObject,
    },
    tool, tool_handler, tool_router,
    transport::{
        StreamableHttpServerConfig, StreamableHttpService, io::stdio_pipes,
        streamable_http_server::session::local::LocalSessionManager,
    },
};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    match Role::from_args()? {
        Role::Stdio { .. } => {
            Testbed::new().serve(stdio_pipes()).await?.waiting().await?;
            Ok(())
        }
        Role::Http { address, stateless, .. } => serve_http(address, stateless).await,
        Role::Client { url, load } => client::call(url, load).await,
        Role::Gateway { .. } => bail!("rmcp has no gateway"),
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

    /// Counts, and then asks for a name.
    #[tool]
    async fn confirm(
        &self,
        InputResponses(responses): InputResponses,
        meta: RequestMetaObject,
        client: Peer<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // A retry is known by its answer, which spares the signing of a `requestState`.
        let answer: ElicitResult = match responses.and_then(|mut it| it.remove("person")) {
            Some(answer) => serde_json::from_value(answer).map_err(internal)?,
            None => {
                fixture::count_call();
                if meta.protocol_version() == Some(ProtocolVersion::V_2026_07_28) {
                    let request = InputRequest::Elicitation(ElicitRequest::new(question()));
                    let requests = [("person".to_owned(), request)].into();
                    return Ok(InputRequiredResult::from_input_requests(requests).into());
                }
                client.create_elicitation(question()).await.map_err(internal)?
            }
        };
        let content = answer.content.filter(|_| answer.action == ElicitationAction::Accept);
        let name = content.as_ref().and_then(|content| content["name"].as_str());
        let greeting = fixture::greeting(name.ok_or_else(|| internal("the user gave no name"))?);
        Ok(CallToolResult::success(vec![ContentBlock::text(greeting)]).into())
    }
}

#[tool_handler(router = self.router)]
impl ServerHandler for Testbed {}

/// Built by hand, since `Peer::elicit` would derive the schema anew for each question.
fn question() -> ElicitRequestParams {
    ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: QUESTION.to_owned(),
        requested_schema: ElicitationSchema::builder().required_string("name").build_unchecked(),
    }
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
