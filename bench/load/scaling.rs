//! Whether cost grows faster than the work: each row at one size, and at ten times that.

use std::time::Duration;

use anyhow::{Result, ensure};
use tandem_mcp::prelude::*;

use crate::peer::{HttpServer, Socket, Way};
use crate::vitals::{Vitals, cpu_micros_of, own_cpu_micros};

#[derive(Clone, Copy)]
enum Work {
    Image,
    Text,
    Points,
    Arguments { tool: &'static str, quoted: bool },
    Steps,
    Handles,
    Turns,
    ToolResult,
    Add,
    Remove,
    List(&'static str),
    CallAmongTools,
    Read(&'static str),
    FanOut,
}

const HTTP: Way = Way::Http(Revision::LATEST);
const STDIO: Way = Way::Stdio(Revision::LATEST);
const SESSION: Way = Way::Http(Revision::V2025_11_25);

/// Each with its smaller size.
const ROWS: [(&str, Way, Work, usize); 23] = [
    ("An image of n bytes, HTTP", HTTP, Work::Image, 1_000_000),
    ("An image of n bytes, stdio", STDIO, Work::Image, 1_000_000),
    ("An image of n bytes, HTTP+SSE", Way::Sse, Work::Image, 1_000_000),
    ("An image of n bytes, REST", Way::Rest, Work::Image, 1_000_000),
    ("n lines in five scripts, both ways, stdio", STDIO, Work::Text, 10_000),
    ("n structs out", HTTP, Work::Points, 10_000),
    ("n structs in", HTTP, Work::Arguments { tool: "sum", quoted: false }, 10_000),
    (
        "n structs in, each with a range",
        HTTP,
        Work::Arguments { tool: "sum_ranged", quoted: false },
        10_000,
    ),
    (
        "n structs in, each with a pattern",
        HTTP,
        Work::Arguments { tool: "sum_named", quoted: false },
        10_000,
    ),
    (
        "n structs in, numbers sent as strings",
        HTTP,
        Work::Arguments { tool: "sum", quoted: true },
        10_000,
    ),
    ("n steps of progress in a session", SESSION, Work::Steps, 10_000),
    ("Opening n handles, and then closing them", HTTP, Work::Handles, 1000),
    ("Sampling with n tool uses in turn", SESSION, Work::Turns, 10),
    ("Sampling with one tool use of n lines", HTTP, Work::ToolResult, 1000),
    ("Adding n tools one by one", HTTP, Work::Add, 1000),
    ("Removing n tools one by one", HTTP, Work::Remove, 1000),
    ("Listing n tools", HTTP, Work::List("tools"), 1000),
    ("Listing n tools, half of them hidden", HTTP, Work::List("guarded tools"), 1000),
    ("Listing n tools, REST", Way::Rest, Work::List("tools"), 1000),
    ("100 calls among n tools", HTTP, Work::CallAmongTools, 1000),
    ("100 reads among n templates", HTTP, Work::Read("templates"), 100),
    ("100 reads among n templates with one prefix", HTTP, Work::Read("alike templates"), 100),
    ("One update to n open streams", HTTP, Work::FanOut, 1000),
];

pub(crate) async fn run() -> Result<()> {
    println!("CPU in ms, server + client: the least of five runs.\n");
    println!(
        "| Work | n | At n | At 10 n | Growth | Server's peak MB |\n|---|--:|--:|--:|--:|--:|"
    );
    for (title, way, work, size) in ROWS {
        let (small, large) =
            (measure(way, work, size).await?, measure(way, work, 10 * size).await?);
        let growth = (large.server + large.client) / (small.server + small.client);
        println!(
            "| {title} | {size} | {:.1} + {:.1} | {:.1} + {:.1} | {growth:.1}× | {:.0}, {:.0} |",
            small.server, small.client, large.server, large.client, small.peak, large.peak
        );
    }
    Ok(())
}

struct Cost {
    server: f64,
    client: f64,
    peak: f64,
}

async fn measure(way: Way, work: Work, size: usize) -> Result<Cost> {
    let server = HttpServer::start().await?;
    let client = server.connect(way).await?;
    let mut case = Case { client: &client, size, streams: Vec::new(), arguments: json!({}) };
    case.set_up(&server, work).await?;
    let mut least = Cost { server: f64::MAX, client: f64::MAX, peak: 0.0 };
    let pid = Vitals::of_server(&client).await?.pid;
    for _ in 0..5 {
        case.reset(work).await?;
        let (server_before, client_before) = (settled_cpu_micros(pid).await?, own_cpu_micros());
        case.run(work).await?;
        least.client = least.client.min((own_cpu_micros() - client_before) / 1e3);
        least.server = least.server.min((settled_cpu_micros(pid).await? - server_before) / 1e3);
    }
    least.peak = Vitals::of_server(&client).await?.peak_megabytes;
    client.close().await;
    Ok(least)
}

/// The kernel adds up a thread's time when the thread stops running.
async fn settled_cpu_micros(pid: u32) -> Result<f64> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    cpu_micros_of(pid)
}

struct Case<'a> {
    client: &'a Client,
    size: usize,
    streams: Vec<Socket>,
    arguments: tandem_mcp::serde_json::Value,
}

impl Case<'_> {
    async fn set_up(&mut self, server: &HttpServer, work: Work) -> Result<()> {
        match work {
            Work::List(kind) | Work::Read(kind) => self.grow(kind).await?,
            Work::CallAmongTools => self.grow("tools").await?,
            Work::Text => {
                self.arguments =
                    json!({ "text": "«é» \"Привет\" 世界 مرحبا 🙂\u{2028}\n".repeat(self.size) })
            }
            Work::Arguments { quoted, .. } => {
                let point =
                    json!({ "x": if quoted { json!("1") } else { json!(1) }, "label": "point" });
                self.arguments = json!({ "points": vec![point; self.size] });
            }
            Work::FanOut => {
                for _ in 0..self.size {
                    let mut stream = server.socket().await?;
                    stream.follow().await?;
                    self.streams.push(stream);
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn reset(&self, work: Work) -> Result<()> {
        match work {
            Work::Add => self.shrink().await,
            Work::Remove => self.grow("tools").await,
            _ => Ok(()),
        }
    }

    async fn run(&mut self, work: Work) -> Result<()> {
        let (client, size) = (self.client, self.size);
        match work {
            Work::Image => {
                let result = client.call_tool("image", json!({ "bytes": size })).await?;
                ensure!(
                    matches!(&result.content[..], [Content::Image(image)] if image.data.len() / 4 == size.div_ceil(3))
                );
            }
            Work::Text => ensure!(
                client.call_tool("echo", &self.arguments).await?.text()? == self.arguments["text"]
            ),
            Work::Points => {
                let result = client.call_tool("points", json!({ "count": size })).await?;
                ensure!(result.parse::<Vec<serde::de::IgnoredAny>>()?.len() == size);
            }
            Work::Arguments { tool, .. } => {
                ensure!(client.call_tool(tool, &self.arguments).await?.parse::<usize>()? == size)
            }
            Work::Steps => {
                let events =
                    client.call_tool("steps", json!({ "count": size, "text": "" })).stream();
                ensure!(events.count().await == size + 1);
            }
            Work::Handles => {
                let mut handles = Vec::new();
                for _ in 0..size {
                    handles.push(client.call_tool("keep", json!({ "text": "x" })).await?.text()?);
                }
                for kept in handles {
                    ensure!(
                        client.call_tool("release", json!({ "kept": kept })).await?.text()? == "x"
                    );
                }
            }
            Work::Turns => self.converse(size, "x").await?,
            Work::ToolResult => {
                self.converse(1, &"One \"line\" of a long report.\n".repeat(size)).await?
            }
            Work::Add => self.grow("tools").await?,
            Work::Remove => self.shrink().await?,
            Work::List(_) => ensure!(client.list_tools().await?.len() >= size / 2),
            Work::CallAmongTools => {
                for number in size - 100..size {
                    let call = client.call_tool(format!("tool_{number}"), json!({ "points": [] }));
                    ensure!(call.await?.text()? == "0");
                }
            }
            Work::Read(kind) => {
                for number in size - 100..size {
                    let uri = if kind == "templates" {
                        format!("items://{number}/x")
                    } else {
                        format!("items://x/{number}")
                    };
                    ensure!(client.read_resource(uri).await?.text()? == "x");
                }
            }
            Work::FanOut => {
                client.call_tool("touch", ()).await?;
                for stream in &mut self.streams {
                    stream.read_until("resources/updated").await?;
                }
            }
        }
        Ok(())
    }

    async fn converse(&self, tool_uses: usize, text: &str) -> Result<()> {
        let call = self.client.call_tool("converse", json!({ "count": tool_uses, "text": text }));
        ensure!(call.await?.text()? == text, "a wrong reply");
        Ok(())
    }

    async fn grow(&self, kind: &str) -> Result<()> {
        self.client.call_tool("grow", json!({ "kind": kind, "count": self.size })).await?.text()?;
        Ok(())
    }

    async fn shrink(&self) -> Result<()> {
        self.client.call_tool("shrink", json!({ "count": self.size })).await?.text()?;
        Ok(())
    }
}
