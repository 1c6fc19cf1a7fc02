//! The testbed's tools and client on turbomcp.

mod client;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, bail};
use axum::serve::ListenerExt;
use fixture::{QUESTION, Role, Row, Rows};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use turbomcp::{
    ProtocolVersion, SessionStore,
    http::{HttpConfig, router},
    prelude::*,
};

#[tokio::main]
async fn main() -> Result<()> {
    match Role::from_args()? {
        Role::Stdio { .. } => Ok(Testbed.run_stdio().await?),
        // turbomcp has no stateless mode for the handshake revisions.
        Role::Http { address, .. } => serve_http(address).await,
        Role::Client { url, load } => client::call(url, load).await,
        Role::Gateway { .. } => bail!("turbomcp 4 has no gateway"),
    }
}

async fn serve_http(address: SocketAddr) -> Result<()> {
    // The default store would evict sessions while their memory is being measured.
    let sessions = Arc::new(SessionStore::with_capacity(100_000));
    let service = Testbed.into_server().with_session_backend(sessions).build();
    let listener = TcpListener::bind(address).await?.tap_io(fixture::no_delay);
    Ok(axum::serve(listener, router(service, HttpConfig::new())).await?)
}

async fn confirm(context: &CallToolContext) -> McpResult<String> {
    // On 2026-07-28 the handler runs twice. Counting in the run that `elicit` breaks off spares
    // the signing of a `requestState`.
    if context.base.protocol_version != ProtocolVersion::V2026_07_28 {
        fixture::count_call();
    }
    let schema =
        json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let answer =
        context.client.elicit("person", neutral::ElicitParams::new(QUESTION, schema)).await;
    if let Err(McpError::InputRequired) = answer {
        fixture::count_call();
    }
    let answer = answer?;
    let name = answer.content.get("name").and_then(Value::as_str).filter(|_| answer.accepted());
    name.map(fixture::greeting).ok_or_else(|| McpError::internal("the user gave no name"))
}

#[derive(Clone)]
struct Testbed;

// `#[server]` takes only methods, so the fillers are written out for it.
seq_macro::seq!(N in 0..100 {
    #[server(name = "testbed", version = "1.0.0")]
    impl Testbed {
        /// Adds two numbers.
        #[tool]
        async fn add(&self, a: i64, b: i64) -> McpResult<String> {
            Ok((a + b).to_string())
        }

        /// Adds two numbers on a blocking thread.
        #[tool]
        async fn add_blocking(&self, a: i64, b: i64) -> McpResult<String> {
            let sum = tokio::task::spawn_blocking(move || (a + b).to_string()).await;
            sum.map_err(|error| McpError::internal(error.to_string()))
        }

        /// Returns the text.
        #[tool]
        async fn echo(&self, text: String) -> McpResult<String> {
            Ok(text)
        }

        /// Returns that many rows.
        #[tool]
        async fn rows(&self, count: u32) -> McpResult<Json<Rows>> {
            Ok(Json(Rows::first(count)))
        }

        /// Adds up the ids of the given rows.
        #[tool]
        async fn total(&self, rows: Vec<Row>) -> McpResult<String> {
            Ok(Rows { rows }.total().to_string())
        }

        /// Reports that many steps of progress.
        #[tool]
        async fn steps(&self, context: &CallToolContext, count: u32) -> McpResult<String> {
            for step in 1..=count {
                context.progress.report(step.into(), Some(count.into()), None).await;
            }
            Ok("done".to_owned())
        }

        /// Counts, and then asks for a name.
        #[tool]
        async fn confirm(&self, context: &CallToolContext) -> McpResult<String> {
            confirm(context).await
        }

        #(
            /// Adds up the ids of the given rows.
            #[tool]
            async fn filler_~N(&self, rows: Vec<Row>) -> McpResult<String> {
                self.total(rows).await
            }
        )*
    }
});
