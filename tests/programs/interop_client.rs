//! `interop_client PLAN`: drives another SDK's server. `interop/README.md` has the contract.

use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tandem_mcp::client::{CallStream, Target};
use tandem_mcp::prelude::*;
use tandem_mcp::serde_json::{self, Value};

#[derive(Deserialize)]
struct Plan {
    command: Vec<String>,
    url: String,
    handshake: bool,
    answer: Value,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Step {
    Tool { name: String, arguments: Value },
    Prompt { name: String, arguments: Value },
    Resource { name: String },
}

#[tokio::main]
async fn main() -> Result<()> {
    let plan = std::env::args().nth(1).context("usage: interop_client PLAN")?;
    let Plan { command, url, handshake, answer, steps } = serde_json::from_str(&plan)?;

    // The plan's `transport` goes unread: the client has to find that out from the URL.
    let target: Target = match &command[..] {
        [] => url.into(),
        [program, arguments @ ..] => {
            let mut command = Command::new(program);
            command.args(arguments);
            command.into()
        }
    };
    let client = Client::builder("interop_client", "1.0.0")
        .revisions(Revision::ALL.iter().copied().filter(|each| !handshake || each.has_handshake()))
        .on_elicit(move |_| ElicitResult::accept(answer.clone()))
        .on_sample(|question| {
            let prompt = question.messages[0].content[0].as_text().unwrap_or_default();
            SampleResult::answer("scripted", prompt.to_uppercase())
        })
        .connect(target)
        .await?;

    let tools: Vec<_> = client.list_tools().await?.into_iter().map(|tool| tool.name).collect();
    let mut seen = Vec::new();
    for step in steps {
        seen.push(match step {
            Step::Tool { name, arguments } => {
                follow(client.call_tool(name, arguments).stream()).await?
            }
            Step::Prompt { name, arguments } => {
                follow(client.get_prompt(name, arguments).stream()).await?
            }
            Step::Resource { name } => follow(client.read_resource(name).stream()).await?,
        });
    }
    client.close().await;
    println!("{}", json!({"revision": client.revision().as_str(), "tools": tools, "steps": seen}));
    Ok(())
}

async fn follow(mut call: CallStream<impl Serialize>) -> Result<Value> {
    let mut progress = Vec::new();
    while let Some(event) = call.next().await {
        match event? {
            CallEvent::Progress(report) => progress.push((report.progress, report.total)),
            CallEvent::Log(_) => {}
            CallEvent::Done(result) => return Ok(json!({"result": result, "progress": progress})),
        }
    }
    bail!("the call ended without a result")
}
