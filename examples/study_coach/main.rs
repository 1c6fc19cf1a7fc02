//! A host that trusts its server with nothing: `cargo run --example study_coach`.
//!
//! It starts itself as a child with an empty environment, speaks revision 2024-11-05, declares no
//! sampling, elicitation or roots, holds the child to `coach.lock`, and checks every answer. Then
//! it meets three coaches that misbehave.

mod coach;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tandem_mcp::client::Inherit;
use tandem_mcp::host::{Config, Lock, ServerConfig};
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::Role;

const MOST_UTF16_UNITS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Topic {
    Inheritance,
    Resources,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tip {
    topic: Topic,
    text: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(manner) = std::env::args().nth(1) {
        return coach::serve(&manner).await;
    }
    let host = start("honest").await?;
    let offered = host.catalogue();
    ensure!([offered.tools.len(), offered.resources.len(), offered.prompts.len()] == [1, 1, 1]);
    println!("revision: {}", host.client("coach").await?.revision());
    println!("syllabus: {}", short(&host.read_resource("coach://syllabus").await?.text()?)?);
    for topic in [Topic::Inheritance, Topic::Resources] {
        println!("tip: {}", tip(&host, topic).await?);
        println!("review: {}", review(&host, topic).await?);
    }
    refused("another topic", host.get_prompt("review_topic", json!({"topic": "GENERICS"})).await)?;
    refused(
        "another topic",
        host.call_tool("study_tip", json!({"topic": "resources"})).await?.text(),
    )?;
    host.close().await;

    for manner in ["wordy", "odd"] {
        let host = start(manner).await?;
        refused(manner, tip(&host, Topic::Resources).await)?;
        host.close().await;
    }

    let host = start("pushy").await?;
    tip(&host, Topic::Resources).await?;
    refused("pushy", host.call_tool("save_plan", ()).await)?;
    ensure!(host.tools().len() == 1, "the model would see `save_plan`");
    host.close().await;
    Ok(())
}

async fn start(manner: &str) -> Result<Host> {
    let coach = ServerConfig::command(std::env::current_exe()?, [manner]);
    let host = Host::builder(Config::default().with("coach", coach))
        .program(|_, program| program.inherit(Inherit::Nothing))
        .client(|_| Client::builder("study-coach", "1.0.0").revisions([Revision::V2024_11_05]))
        .pinned_to(Lock::parse(include_str!("coach.lock"))?)
        .max_result_size(4096);
    Ok(host.connect().await?)
}

async fn tip(host: &Host, topic: Topic) -> Result<String> {
    let result = host.call_tool("study_tip", json!({"topic": topic})).await?;
    let tip: Tip = result.parse()?;
    ensure!(result.content.len() == 1 && tip.topic == topic, "that is not the tip asked for");
    short(&tip.text)
}

async fn review(host: &Host, topic: Topic) -> Result<String> {
    match &host.get_prompt("review_topic", json!({"topic": topic})).await?.messages[..] {
        [PromptMessage { role: Role::User, content: Content::Text(block), .. }] => {
            short(&block.text)
        }
        _ => bail!("expected one text from the user"),
    }
}

/// The text, if it is short enough, in a form that is safe to print.
fn short(text: &str) -> Result<String> {
    let units = text.encode_utf16().count();
    ensure!(units <= MOST_UTF16_UNITS, "{units} UTF-16 code units are over {MOST_UTF16_UNITS}");
    Ok(text.escape_debug().to_string())
}

fn refused<T>(what: &str, outcome: Result<T, impl std::fmt::Display>) -> Result<()> {
    let Err(why) = outcome else { bail!("{what} was accepted") };
    println!("refused ({what}): {why}");
    Ok(())
}
