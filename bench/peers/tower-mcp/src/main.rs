//! The testbed's tools and client on tower-mcp.

use anyhow::Result;
use axum::serve::ListenerExt;
use fixture::{ClientLoad, Count, FILLER_DESCRIPTION, FILLERS, Pair, Role, Rows, Text};
use serde_json::json;
use tokio::net::TcpListener;
use tower_mcp::{
    CallToolResult, Error, HttpTransport, McpRouter, ProtocolSupport, StdioTransport, Tool,
    ToolBuilder,
    client::{HttpClientTransport, McpClient},
    extract::{Context, Json},
};

#[tokio::main]
async fn main() -> Result<()> {
    match Role::from_args()? {
        Role::Stdio => Ok(StdioTransport::new(router()).run().await?),
        // Sessions are optional by default, so the same server answers stateless requests.
        Role::Http { address, stateless: _ } => {
            let listener = TcpListener::bind(address).await?.tap_io(fixture::no_delay);
            Ok(axum::serve(listener, HttpTransport::new(router()).into_router_at("/mcp")).await?)
        }
        Role::Client { url, load } => call(url, load).await,
    }
}

async fn call(url: String, load: ClientLoad) -> Result<()> {
    let client = McpClient::builder()
        .protocol_support(ProtocolSupport::try_new(["2026-07-28"])?)
        .connect_simple(HttpClientTransport::new(url))
        .await?;
    client.discover("bench", "1.0.0").await?;
    load.run(client, |client, a, b| async move {
        Ok(client.call_tool_text("add", json!({"a": a, "b": b})).await?)
    })
    .await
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
    McpRouter::new()
        .server_info("testbed", "1.0.0")
        .tools([add, add_blocking, echo, rows, steps, total("total")])
        .tools((0..FILLERS).map(|index| total(&format!("filler_{index}"))))
}

fn total(name: &str) -> Tool {
    ToolBuilder::new(name)
        .description(FILLER_DESCRIPTION)
        .handler(|rows: Rows| async move { Ok(CallToolResult::text(rows.total().to_string())) })
        .build()
}
