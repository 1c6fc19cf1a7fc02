//! What each feature costs through each interface and transport.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::{CompleteRequest, PartialArgument, Reference};

use crate::peer::{HttpServer, Way, server_command};
use crate::vitals::Vitals;

const IN_FLIGHT: usize = 16;
const DURATION: Duration = Duration::from_millis(200);
const STEPS: usize = 10;

#[derive(Clone, Copy)]
enum Work {
    Call(&'static str),
    Stream(&'static str),
    /// A tool that lets the model use another tool once.
    Conversation(&'static str),
    /// Two calls: one opens a handle, and this tool closes it.
    Handle(&'static str),
    BlockingClient,
    Resource,
    Template,
    Prompt,
    Completion,
}

const ROWS: [(&str, Work); 19] = [
    ("Async handler", Work::Call("echo")),
    ("Blocking handler", Work::Call("echo_blocking")),
    ("Blocking client", Work::BlockingClient),
    ("10 steps, `AsyncContext`", Work::Stream("steps")),
    ("10 steps, `SyncContext`", Work::Stream("steps_blocking")),
    ("10 steps, a returned stream", Work::Stream("stream_steps")),
    ("10 log lines", Work::Stream("logs")),
    ("Elicitation, async", Work::Call("ask")),
    ("Elicitation, blocking", Work::Call("ask_blocking")),
    ("Sampling", Work::Call("sample")),
    ("`sample_as`", Work::Call("sample_typed")),
    ("Sampling with one tool use, async", Work::Conversation("converse")),
    ("Sampling with one tool use, blocking", Work::Conversation("converse_blocking")),
    ("Opening and closing a handle, async", Work::Handle("release")),
    ("Opening and closing a handle, blocking", Work::Handle("release_blocking")),
    ("Resource", Work::Resource),
    ("Template", Work::Template),
    ("Prompt", Work::Prompt),
    ("Completion", Work::Completion),
];

pub(crate) async fn run() -> Result<()> {
    let server = HttpServer::start().await?;
    println!("CPU per call in µs, server + client, with {IN_FLIGHT} calls in flight.\n");
    println!(
        "| Work | {} |\n|---|{}",
        Way::ALL.map(Way::name).join(" | "),
        "--:|".repeat(Way::ALL.len())
    );
    for (title, work) in ROWS {
        let mut cells = Vec::new();
        for way in Way::ALL {
            let over_rest = matches!(
                work,
                Work::Call("echo" | "echo_blocking") | Work::Handle(_) | Work::BlockingClient
            );
            cells.push(match way {
                Way::Rest if !over_rest => String::new(),
                _ => measure(&server, way, work).await?,
            });
        }
        println!("| {title} | {} |", cells.join(" | "));
    }
    println!("\n| Server threads | Calls a second | CPU per call |\n|---|--:|--:|");
    for threads in ["1", "2"] {
        let mut command = server_command("http")?;
        command.env("TOKIO_WORKER_THREADS", threads);
        let (rate, cpu) = saturate(&HttpServer::run(command).await?).await?;
        println!("| {threads} | {rate:.0} | {cpu:.1} |");
    }
    Ok(())
}

async fn measure(server: &HttpServer, way: Way, work: Work) -> Result<String> {
    let (builder, target) = server.prepare(way)?;
    let blocking = tokio::task::block_in_place(|| match work {
        Work::BlockingClient => builder.connect_blocking(target).map(Some),
        _ => Ok(None),
    })?;
    let client = match &blocking {
        Some(blocking) => blocking.as_async().clone(),
        None => server.connect(way).await?,
    };
    let run = async |duration| match &blocking {
        Some(blocking) => tokio::task::block_in_place(|| repeat_on_threads(blocking, duration)),
        None => Ok(try_join_all((0..IN_FLIGHT).map(|_| repeat(&client, work, duration)))
            .await?
            .iter()
            .sum()),
    };
    run(DURATION / 5).await?;
    let (server_before, own_before) =
        (Vitals::of_server(&client).await?, Vitals::of_this_process()?);
    let calls = run(DURATION).await? as f64;
    let (own, server) = (Vitals::of_this_process()?, Vitals::of_server(&client).await?);
    client.close().await;
    let each = |after: Vitals, before: Vitals| (after.cpu_micros - before.cpu_micros) / calls;
    Ok(format!("{:.0} + {:.0}", each(server, server_before), each(own, own_before)))
}

async fn repeat(client: &Client, work: Work, duration: Duration) -> Result<usize> {
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < duration {
        let text = format!("text-{calls}");
        let expected = if let Work::Resource = work { "readme" } else { &text };
        ensure!(once(client, work, &text).await? == expected, "a wrong reply");
        calls += 1;
    }
    Ok(calls)
}

async fn once(client: &Client, work: Work, text: &str) -> Result<String> {
    Ok(match work {
        Work::Call(tool) => client.call_tool(tool, json!({ "text": text })).await?.text()?,
        Work::Conversation(tool) => {
            client.call_tool(tool, json!({ "count": 1, "text": text })).await?.text()?
        }
        Work::Handle(tool) => {
            let kept = client.call_tool("keep", json!({ "text": text })).await?.text()?;
            client.call_tool(tool, json!({ "kept": kept })).await?.text()?
        }
        Work::Stream(tool) => {
            let call = client.call_tool(tool, json!({ "count": STEPS, "text": text }));
            // Where the wire does not tie a log line to its call, the line goes to `Client::logs`.
            let expected = if tool == "logs" { 0 } else { STEPS };
            let (mut events, mut steps) = (call.stream(), 0);
            loop {
                match events.next().await.transpose()? {
                    Some(CallEvent::Progress(_)) => steps += 1,
                    Some(CallEvent::Log(_)) => {}
                    Some(CallEvent::Done(result)) if steps == expected => break result.text()?,
                    _ => bail!("{steps} steps came before the end"),
                }
            }
        }
        Work::Resource => client.read_resource("notes://readme").await?.text()?,
        Work::Template => client.read_resource(format!("notes://topics/{text}")).await?.text()?,
        Work::Prompt => {
            let prompt = client.get_prompt("review", json!({ "text": text })).await?;
            prompt.messages.iter().filter_map(|message| message.content.as_text()).collect()
        }
        Work::Completion => {
            let request = CompleteRequest::new(
                Reference::prompt("review"),
                PartialArgument::new("text", text),
            );
            client.complete(request).await?.values.concat()
        }
        Work::BlockingClient => unreachable!("it runs on threads"),
    })
}

fn repeat_on_threads(client: &tandem_mcp::blocking::Client, duration: Duration) -> Result<usize> {
    let repeat = || -> Result<usize> {
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < duration {
            ensure!(
                client.call_tool("echo", json!({ "text": calls.to_string() }))?.parse::<usize>()?
                    == calls
            );
            calls += 1;
        }
        Ok(calls)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..IN_FLIGHT).map(|_| scope.spawn(repeat)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a caller panicked")).sum()
    })
}

/// Calls a second and CPU per call, with work that takes the server far longer than its client.
async fn saturate(server: &HttpServer) -> Result<(f64, f64)> {
    let client = server.client().await?;
    let points = Vec::from_iter((0..2000).map(|x| json!({ "x": x, "label": "point" })));
    let arguments = tandem_mcp::RawJson::from(json!({ "points": points }));
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"sum","arguments":{arguments},"_meta":{{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{{}}}}}}}}"#
    );
    let (before, start) = (Vitals::of_server(&client).await?, Instant::now());
    let repeat = async |_| {
        let (mut socket, mut calls) = (server.socket().await?, 0.0);
        while start.elapsed() < 5 * DURATION {
            socket.post("MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: sum\r\n", &body).await?;
            socket.read_until(r#""text":"1999000""#).await?;
            calls += 1.0;
        }
        anyhow::Ok(calls)
    };
    let calls: f64 = try_join_all((0..IN_FLIGHT).map(repeat)).await?.iter().sum();
    let cpu = Vitals::of_server(&client).await?.cpu_micros - before.cpu_micros;
    Ok((calls / start.elapsed().as_secs_f64(), cpu / calls))
}
