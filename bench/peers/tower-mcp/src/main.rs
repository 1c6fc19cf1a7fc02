//! The testbed's tools and client on tower-mcp, and its gateway.

mod client;

use std::net::SocketAddr;

use anyhow::Result;
use axum::serve::ListenerExt;
use fixture::{Count, FILLER_DESCRIPTION, FILLERS, Pair, QUESTION, Role, Rows, Text};
use tokio::net::TcpListener;
use tower_mcp::{
    BidirectionalStdioTransport, CallToolResult, Error, HttpTransport, McpRouter, NoParams,
    RequestContext, StdioTransport, Tool, ToolBuilder,
    client::StdioClientTransport,
    extract::{Context, Json},
    protocol::{
        ElicitAction, ElicitFieldValue, ElicitFormParams, ElicitFormSchema, ElicitRequestParams,
        ElicitResult, InputRequest, InputRequiredResult, InputResponse, RequestOutcome,
    },
    proxy::McpProxy,
};

#[tokio::main]
async fn main() -> Result<()> {
    match Role::from_args()? {
        Role::Stdio { bidirectional: false } => Ok(StdioTransport::new(router()).run().await?),
        Role::Stdio { bidirectional: true } => {
            Ok(BidirectionalStdioTransport::new(router()).run().await?)
        }
        // Sessions are optional by default, so the same server answers stateless requests.
        Role::Http { address, bidirectional: false, .. } => {
            serve_http(address, HttpTransport::new(router())).await
        }
        // `with_sampling` turns on every kind of request to the client.
        Role::Http { address, bidirectional: true, .. } => {
            serve_http(address, HttpTransport::new(router()).with_sampling()).await
        }
        Role::Client { url, load } => client::call(url, load).await,
        Role::Gateway { address, program, arguments } => {
            serve_http(address, HttpTransport::from_service(proxy(&program, &arguments).await?))
                .await
        }
    }
}

async fn serve_http(address: SocketAddr, transport: HttpTransport) -> Result<()> {
    let listener = TcpListener::bind(address).await?.tap_io(fixture::no_delay);
    Ok(axum::serve(listener, transport.into_router_at("/mcp")).await?)
}

async fn proxy(program: &str, arguments: &[String]) -> Result<McpProxy> {
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let upstream = StdioClientTransport::spawn(program, &arguments).await?;
    // With no namespace and no separator, the tools keep their names.
    let builder = McpProxy::builder("gateway", "1.0.0").separator("").backend("", upstream).await;
    Ok(builder.build_strict().await?)
}

fn router() -> McpRouter {
    let add = ToolBuilder::new("add")
        .description("Adds two numbers.")
        .handler(|Pair { a, b }| async move { Ok(CallToolResult::text((a + b).to_string())) })
        .build();
    let add_blocking = ToolBuilder::new("add_blocking")
        .description("Adds two numbers on a blocking thread.")
        .handler(|Pair { a, b }| async move {
            let sum = tokio::task::spawn_blocking(move || (a + b).to_string()).await;
            sum.map(CallToolResult::text).map_err(|error| Error::tool(error.to_string()))
        })
        .build();
    let echo = ToolBuilder::new("echo")
        .description("Returns the text.")
        .handler(|Text { text }| async move { Ok(CallToolResult::text(text)) })
        .build();
    let rows = ToolBuilder::new("rows")
        .description("Returns that many rows.")
        .output_schema_for::<Rows>()
        .handler(
            |Count { count }| async move { CallToolResult::from_serialize(&Rows::first(count)) },
        )
        .build();
    let steps = ToolBuilder::new("steps")
        .description("Reports that many steps of progress.")
        .extractor_handler((), |context: Context, Json(Count { count }): Json<Count>| async move {
            for step in 1..=count {
                context.report_progress(step.into(), Some(count.into()), None).await;
            }
            Ok(CallToolResult::text("done"))
        })
        .build();
    let confirm = ToolBuilder::new("confirm")
        .description("Counts, and then asks for a name.")
        .mrtr_handler(confirm)
        .build();
    McpRouter::new()
        .server_info("testbed", "1.0.0")
        .tools([add, add_blocking, echo, rows, steps, confirm, total("total")])
        .tools((0..FILLERS).map(|index| total(&format!("filler_{index}"))))
}

fn total(name: &str) -> Tool {
    ToolBuilder::new(name)
        .description(FILLER_DESCRIPTION)
        .handler(|rows: Rows| async move { Ok(CallToolResult::text(rows.total().to_string())) })
        .build()
}

async fn confirm(
    context: RequestContext,
    _: NoParams,
) -> Result<RequestOutcome<CallToolResult>, Error> {
    // A retry is known by its answer, which spares the signing of a `requestState`.
    if let Some(InputResponse::Elicit(answer)) =
        context.input_responses().and_then(|it| it.get("person"))
    {
        return greet(answer);
    }
    fixture::count_call();
    let question = ElicitFormParams {
        mode: None,
        message: QUESTION.to_owned(),
        requested_schema: ElicitFormSchema::new().string_field("name", None, true),
        meta: None,
    };
    if context.can_elicit() {
        return greet(&context.elicit_form(question).await?);
    }
    let request = InputRequest::Elicit(ElicitRequestParams::Form(question));
    let requests = [("person".to_owned(), request)].into();
    Ok(RequestOutcome::input_required(InputRequiredResult::with_requests(requests)))
}

fn greet(answer: &ElicitResult) -> Result<RequestOutcome<CallToolResult>, Error> {
    match (answer.action, answer.content.as_ref().and_then(|content| content.get("name"))) {
        (ElicitAction::Accept, Some(ElicitFieldValue::String(name))) => {
            Ok(RequestOutcome::Complete(CallToolResult::text(fixture::greeting(name))))
        }
        _ => Err(Error::tool("the user gave no name")),
    }
}
