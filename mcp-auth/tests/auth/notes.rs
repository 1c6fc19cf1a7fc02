//! A protected server, and ways to reach it.

use bytes::Bytes;
use serde_json::Value;
use tandem_mcp::auth::{Jwt, OAuth, ResourceServer, Verifier};
use tandem_mcp::client::HttpClient;
use tandem_mcp::prelude::*;
use tandem_mcp::{Error, HttpListener, Target};

use crate::issuer::{Issuer, browse};

#[tool]
fn whoami(caller: Principal) -> String {
    caller.id().to_owned()
}

#[tool(scope = "write")]
async fn write(ctx: AsyncContext) -> &'static str {
    tokio::task::yield_now().await;
    ctx.progress(50).await;
    "written"
}

#[tool(scope = "write", scope = "purge")]
async fn purge() {}

#[tool]
async fn ask(ctx: AsyncContext) -> HandlerResult<String> {
    Ok(ctx.confirm("Sure?").await?.to_string())
}

#[resource("notes://diary", scope = "diary")]
fn diary() -> &'static str {
    "dear diary"
}

#[prompt(scope = "muse")]
fn muse() -> &'static str {
    "think"
}

pub(crate) fn server() -> Server {
    let handlers = handlers![whoami, write, purge, ask, diary, muse];
    Server::builder("notes", "1.0.0").with(handlers).build().unwrap()
}

pub(crate) struct Notes {
    /// Also the resource.
    pub(crate) origin: String,
    pub(crate) url: String,
    _listener: HttpListener,
}

impl Notes {
    pub(crate) async fn with_issuer() -> (Issuer, Self) {
        let issuer = Issuer::start().await;
        (issuer.clone(), Self::accepting(|| Jwt::issued_by(&issuer.url)).await)
    }

    pub(crate) async fn accepting<V: Verifier>(verifier: impl Fn() -> V) -> Self {
        // The port must be known beforehand, and another test may take it in between.
        for _ in 0..10 {
            let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let origin = format!("http://{address}");
            let protection = (ResourceServer::new(&origin).accept(verifier()))
                .require_scopes(["read"])
                .scope_implies("editor", ["read", "write"])
                .scope_implies("admin", ["editor"]);
            let http = Http::bind(address).with_sse().with_rest("notes").authenticator(protection);
            if let Ok(listener) = server().listen_http(http).await {
                return Self { origin, url: listener.url(), _listener: listener };
            }
        }
        panic!("no port is free");
    }

    pub(crate) fn oauth(&self) -> OAuth {
        OAuth::new(&self.url).open_with(browse)
    }

    pub(crate) async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Value,
    ) -> Reply {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.origin));
        let request = headers.iter().fold(request, |to, (name, value)| to.header(*name, *value));
        let request = request.header("content-type", "application/json");
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        Reply(HttpClient::new().fetch(request.body(body).unwrap(), 1 << 20).await.unwrap())
    }

    /// Calls `tool` through the REST binding.
    pub(crate) async fn call(&self, token: &str, tool: &str) -> Reply {
        let headers = [("authorization", &*format!("Bearer {token}"))];
        self.send("POST", "/mcp-sdk/notes/tool-call", &headers, json!({"name": tool})).await
    }
}

pub(crate) struct Reply(http::Response<Bytes>);

impl Reply {
    pub(crate) fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.0.headers()[name].to_str().unwrap()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(self.0.body()).unwrap()
    }
}

pub(crate) async fn connect(server: impl Into<Target>) -> Result<Client, Error> {
    Client::builder("test", "1.0.0").connect(server).await
}

pub(crate) async fn name_at(server: impl Into<Target>) -> String {
    let client = connect(server).await.unwrap();
    client.call_tool("whoami", ()).await.unwrap().text().unwrap().to_string()
}

#[track_caller]
pub(crate) fn assert_says<T>(outcome: Result<T, Error>, words: &[&str]) {
    let error = outcome.err().expect("it should have failed").to_string();
    assert!(words.iter().all(|words| error.contains(words)), "{error}");
}
