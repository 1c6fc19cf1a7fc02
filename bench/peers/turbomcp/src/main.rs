//! The testbed's tools and client on turbomcp.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, bail};
use axum::serve::ListenerExt;
use fixture::{ClientLoad, Role, Row, Rows};
use serde_json::Map;
use tokio::net::TcpListener;
use turbomcp::{
    SessionStore,
    client::{ClientBuilder, ConnectMode, connect_http},
    http::{HttpConfig, router},
    prelude::*,
};

#[tokio::main]
async fn main() -> Result<()> {
    match Role::from_args()? {
        Role::Stdio => Ok(Testbed.run_stdio().await?),
        // turbomcp has no stateless mode for the handshake revisions.
        Role::Http { address, stateless: _ } => serve_http(address).await,
        Role::Client { url, load } => call(url, load).await,
    }
}

async fn serve_http(address: SocketAddr) -> Result<()> {
    // The default store would evict sessions while their memory is being measured.
    let sessions = Arc::new(SessionStore::with_capacity(100_000));
    let service = Testbed.into_server().with_session_backend(sessions).build();
    let listener = TcpListener::bind(address).await?.tap_io(fixture::no_delay);
    Ok(axum::serve(listener, router(service, HttpConfig::new())).await?)
}

async fn call(url: String, load: ClientLoad) -> Result<()> {
    let builder = ClientBuilder::new("bench", "1.0.0").with_connect_mode(ConnectMode::Modern);
    load.run(connect_http(builder, &url).await?, |client, a, b| async move {
        let arguments = Map::from_iter([("a".to_owned(), a.into()), ("b".to_owned(), b.into())]);
        match client.call_tool("add", arguments).await?.content.pop() {
            Some(neutral::Content::Text { text, .. }) => Ok(text),
            _ => bail!("the result has no text"),
        }
    })
    .await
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

        #(
            /// Adds up the ids of the given rows.
            #[tool]
            async fn filler_~N(&self, rows: Vec<Row>) -> McpResult<String> {
                self.total(rows).await
            }
        )*
    }
});
