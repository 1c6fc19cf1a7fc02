//! A client that writes raw JSON lines, so that the tests see exactly what a server sends.

use serde_json::Value;
use tandem_mcp::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

pub(super) struct Wire {
    stream: BufReader<DuplexStream>,
    line: String,
    has_handshake: bool,
    /// What has arrived beside the replies.
    pub(super) notifications: Vec<Value>,
}

/// Why a server with these definitions cannot be built.
pub(super) fn refusal(handlers: impl Into<Handlers>) -> String {
    Server::builder("test", "1").with(handlers).build().expect_err("a refusal").to_string()
}

impl Wire {
    pub(super) fn to(handlers: impl Into<Handlers>) -> Self {
        Self::open(Server::builder("test", "1").with(handlers).build().unwrap())
    }

    /// Speaks 2026-07-28, unless [`initialized`](Self::initialized).
    pub(super) fn open(server: Server) -> Self {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let (input, output) = tokio::io::split(theirs);
        tokio::spawn(async move { server.serve_streams(input, output).await });
        let stream = BufReader::new(ours);
        Self { stream, line: String::new(), has_handshake: false, notifications: Vec::new() }
    }

    pub(super) async fn initialized(mut self, revision: &str) -> Self {
        self.has_handshake = true;
        let client = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client});
        self.result("initialize", params).await;
        self
    }

    pub(super) async fn result(&mut self, method: &str, params: Value) -> Value {
        self.reply(method, params, "result").await
    }

    pub(super) async fn error(&mut self, method: &str, params: Value) -> Value {
        self.reply(method, params, "error").await
    }

    /// The text of the latest reply.
    pub(super) fn last_line(&self) -> &str {
        &self.line
    }

    /// A tool as it is listed.
    pub(super) async fn tool(&mut self, name: &str) -> Value {
        let listed = self.result("tools/list", json!({})).await;
        listed["tools"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    }

    pub(super) async fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    /// The text of a call that succeeds.
    pub(super) async fn text(&mut self, name: &str, arguments: Value) -> String {
        only_text(&self.call(name, arguments).await, false)
    }

    /// The text of a call that is a tool error.
    pub(super) async fn failure(&mut self, name: &str, arguments: Value) -> String {
        only_text(&self.call(name, arguments).await, true)
    }

    /// A resource's contents.
    pub(super) async fn read(&mut self, uri: &str) -> Value {
        self.result("resources/read", json!({"uri": uri})).await["contents"].take()
    }

    /// The suggestions for an argument.
    pub(super) async fn complete(
        &mut self,
        owner: &Value,
        name: &str,
        typed: &str,
        filled: Value,
    ) -> Value {
        let argument = json!({"name": name, "value": typed});
        let params = json!({"ref": owner, "argument": argument, "context": {"arguments": filled}});
        self.result("completion/complete", params).await["completion"]["values"].take()
    }

    async fn reply(&mut self, method: &str, mut params: Value, member: &str) -> Value {
        if !self.has_handshake {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.stream.write_all(format!("{request}\n").as_bytes()).await.unwrap();
        loop {
            self.line.clear();
            self.stream.read_line(&mut self.line).await.unwrap();
            let message: Value = serde_json::from_str(&self.line).unwrap();
            if message.get("id").is_some() {
                return message
                    .get(member)
                    .unwrap_or_else(|| panic!("no {member}: {message}"))
                    .clone();
            }
            self.notifications.push(message);
        }
    }
}

fn only_text(result: &Value, is_error: bool) -> String {
    assert_eq!(result["isError"] == true, is_error, "{result}");
    assert_eq!(result["content"].as_array().unwrap().len(), 1, "{result}");
    result["content"][0]["text"].as_str().unwrap().to_owned()
}
