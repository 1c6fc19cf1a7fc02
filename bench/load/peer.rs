//! Starting the server's process, and reaching it with a client or a bare socket.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tandem_mcp::protocol::{ElicitRequest, SampleRequest, ToolUse};
use tandem_mcp::{
    ClientBuilder, Endpoint, HttpTransport, JsonObject, Question, Target, prelude::*,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// A question that starts with this is never answered.
pub(crate) const IGNORED: &str = "ignored";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Way {
    Stdio(Revision),
    Http(Revision),
    Sse,
    Rest,
}

impl Way {
    pub(crate) const ALL: [Self; 6] = [
        Self::Stdio(Revision::V2026_07_28),
        Self::Stdio(Revision::V2025_11_25),
        Self::Http(Revision::V2026_07_28),
        Self::Http(Revision::V2025_11_25),
        Self::Sse,
        Self::Rest,
    ];

    pub(crate) fn name(self) -> String {
        match self {
            Self::Stdio(revision) => format!("stdio {revision}"),
            Self::Http(revision) => format!("HTTP {revision}"),
            Self::Sse => "HTTP+SSE".to_owned(),
            Self::Rest => "REST".to_owned(),
        }
    }
}

pub(crate) struct HttpServer {
    pub(crate) address: String,
    process: Child,
}

pub(crate) fn server_command(transport: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["serve", transport])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    Ok(command)
}

/// Returns a command for the `tandem` that was built with the same profile.
pub(crate) fn tandem_command() -> Result<Command> {
    let program = std::env::current_exe()?.with_file_name("../tandem");
    ensure!(program.is_file(), "build `tandem` in release first");
    let mut command = Command::new(program);
    command.kill_on_drop(true);
    Ok(command)
}

impl HttpServer {
    pub(crate) async fn start() -> Result<Self> {
        Self::run(server_command("http")?).await
    }

    pub(crate) async fn run(mut command: Command) -> Result<Self> {
        let mut process = command.spawn()?;
        let output = BufReader::new(process.stdout.as_mut().context("no stdout")?);
        let address = output.lines().next_line().await?.context("the server did not start")?;
        Ok(Self { address, process })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    /// Takes the pipes of a server that also serves stdio.
    pub(crate) fn take_pipes(&mut self) -> Result<(ChildStdin, ChildStdout)> {
        self.process.stdin.take().zip(self.process.stdout.take()).context("no pipes")
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        self.connect(Way::Http(Revision::LATEST)).await
    }

    /// Over stdio the client gets a server process of its own.
    pub(crate) async fn connect(&self, way: Way) -> Result<Client> {
        let (builder, target) = self.prepare(way)?;
        Ok(builder.connect(target).await?)
    }

    pub(crate) fn prepare(&self, way: Way) -> Result<(ClientBuilder, Target)> {
        let at = |path: &str, transport| {
            Endpoint::new(format!("http://{}{path}", self.address)).transport(transport)
        };
        Ok(match way {
            Way::Stdio(revision) => {
                (parrot().revisions([revision]), server_command("stdio")?.into())
            }
            Way::Http(revision) => (parrot().revisions([revision]), self.url().into()),
            Way::Sse => (parrot(), at("/sse", HttpTransport::Sse).into()),
            Way::Rest => (parrot(), at("/mcp-sdk/load", HttpTransport::Rest).into()),
        })
    }

    pub(crate) async fn socket(&self) -> Result<Socket> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        Ok(Socket(stream))
    }
}

/// A client whose user and model repeat what they are asked. A model that is offered a tool has that
/// do the repeating, for as long as it may use tools.
pub(crate) fn parrot() -> ClientBuilder {
    Client::builder("load", "1.0.0")
        .log_level(LogLevel::Info)
        .on_elicit(|question: Question<ElicitRequest>| async move {
            if question.message.starts_with(IGNORED) {
                std::future::pending::<()>().await;
            }
            ElicitResult::accept(json!({ "word": question.message }))
        })
        .on_sample_with_tools(|request: Question<SampleRequest>| async move {
            let text = request.messages[0].content.iter().find_map(Content::as_text);
            // `sample_as` puts its instruction after a blank line.
            let text = text.and_then(|text| text.split("\n\n").next()).unwrap_or_default();
            let Some(tool) = request.tools.iter().flatten().find(|_| request.tool_choice.is_none())
            else {
                return SampleResult::answer("parrot", text);
            };
            let id = request.messages.len().to_string();
            let input = JsonObject::from_iter([("text".to_owned(), text.into())]);
            let tool_use = Box::new(ToolUse::new(id, &tool.name, input));
            SampleResult::answer("parrot", Content::ToolUse(tool_use))
        })
}

pub(crate) struct Socket(pub(crate) TcpStream);

impl Socket {
    pub(crate) async fn post(&mut self, headers: &str, body: &str) -> Result<()> {
        let request = format!(
            "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        Ok(self.0.write_all(request.as_bytes()).await?)
    }

    /// Sends a 2026-07-28 request that asks for progress.
    pub(crate) async fn request(
        &mut self,
        method: &str,
        mut params: tandem_mcp::serde_json::Value,
    ) -> Result<()> {
        let name = params["name"].as_str().map(|name| format!("Mcp-Name: {name}\r\n"));
        let headers = format!(
            "MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: {method}\r\n{}",
            name.unwrap_or_default()
        );
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "progressToken": 1,
        });
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.post(&headers, &body.to_string()).await
    }

    pub(crate) async fn initialize(&mut self) -> Result<()> {
        const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"load","version":"1.0.0"}}}"#;
        self.post("", INITIALIZE).await?;
        let reply = self.read_until("}}}").await?;
        ensure!(reply.contains("mcp-session-id"), "no session in {reply}");
        Ok(())
    }

    /// Opens a stream that follows the resource which `touch` updates.
    pub(crate) async fn follow(&mut self) -> Result<()> {
        let wanted = json!({ "notifications": { "resourceSubscriptions": ["notes://readme"] } });
        self.request("subscriptions/listen", wanted).await?;
        self.read_until("subscriptions/acknowledged").await.map(drop)
    }

    pub(crate) async fn read_until(&mut self, marker: &str) -> Result<String> {
        let mut read = Vec::with_capacity(1024);
        while !String::from_utf8_lossy(&read).contains(marker) {
            let more = self.0.read_buf(&mut read).await?;
            ensure!(more > 0, "no `{marker}` in {}", String::from_utf8_lossy(&read));
        }
        Ok(String::from_utf8(read)?)
    }
}
