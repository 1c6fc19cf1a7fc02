//! `tandem call`, `read` and `prompt`.

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Value, json};
use tandem_mcp::host::{HostCall, Offer};
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::ResourceContents;

use crate::arguments;
use crate::servers::Servers;
use crate::terminal::{self, Output};

#[derive(Args)]
pub(crate) struct Named {
    /// Its name in the list, or its own where only one server has it
    name: String,
    /// NAME=VALUE, typed by the schema, or NAME:=JSON
    #[arg(value_name = "NAME=VALUE")]
    arguments: Vec<String>,
}

pub(crate) async fn call(tool: Named, servers: &Servers, output: Output) -> Result<()> {
    let host = connect(servers, Some(&tool.name), output).await?;
    let tools = host.catalogue().tools;
    let offer = find(&tools, &tool.name, |info| &info.name);
    let schema = offer.map_or(Ok(Value::Null), |offer| offer.input_schema.decode())?;
    let arguments = arguments::typed(&tool.arguments, &schema)?;
    let mut result = follow(host.call_tool(&tool.name, arguments), offer).await?;

    if output.json {
        terminal::print_json(&result)?;
    } else if let (true, Some(json)) = (result.content.is_empty(), &result.structured_content) {
        result.content.push(json.get().into());
    }
    match (result.failed(), output.json) {
        (true, true) => bail!("the tool failed"),
        (true, false) => bail!("the tool failed: {}", described(&result.content)),
        (false, true) => Ok(()),
        (false, false) => show(&result.content, output),
    }
}

pub(crate) async fn read(uri: String, servers: &Servers, output: Output) -> Result<()> {
    let host = connect(servers, None, output).await?;
    let result = follow(host.read_resource(uri), None::<&Offer<()>>).await?;
    if output.json {
        return terminal::print_json(&result);
    }
    show(&Vec::from_iter(result.contents.into_iter().map(Content::resource)), output)
}

pub(crate) async fn prompt(prompt: Named, servers: &Servers, output: Output) -> Result<()> {
    let host = connect(servers, Some(&prompt.name), output).await?;
    let prompts = host.catalogue().prompts;
    let offer = find(&prompts, &prompt.name, |info| &info.name);
    let mut schema = json!({"additionalProperties": {"type": "string"}});
    if let Some(declared) = offer.and_then(|offer| offer.arguments.as_ref()) {
        let properties = declared.iter().map(|it| (it.name.clone(), json!({"type": "string"})));
        schema = json!({"properties": properties.collect::<Value>()});
    }
    let arguments = arguments::typed(&prompt.arguments, &schema)?;
    let result = follow(host.get_prompt(&prompt.name, arguments), offer).await?;
    if output.json {
        return terminal::print_json(&result);
    }
    let said = |it: &PromptMessage| format!("{}: {}", it.role, describe(&it.content)).into();
    show(&Vec::from_iter(result.messages.iter().map(said)), output)
}

async fn connect(servers: &Servers, name: Option<&str>, output: Output) -> Result<Host> {
    output.check()?;
    let host = servers.connect(name).await?;
    for failure in host.catalogue().failures {
        terminal::note(format_args!("tandem: going on without {failure}"));
    }
    Ok(host)
}

fn find<'a, T>(all: &'a [Offer<T>], name: &str, key: fn(&T) -> &String) -> Option<&'a Offer<T>> {
    let by_own_name = || all.iter().find(|offer| offer.own_name == name);
    all.iter().find(|offer| key(offer) == name).or_else(by_own_name)
}

async fn follow<T: Send + 'static, Info>(
    call: HostCall<T>,
    offer: Option<&Offer<Info>>,
) -> Result<T> {
    let mut events = call.stream();
    while let Some(event) = events.next().await {
        match event? {
            CallEvent::Progress(progress) => terminal::progress(&progress),
            CallEvent::Log(line) => terminal::log(offer.map_or("server", |it| &it.server), &line),
            CallEvent::Done(result) => return Ok(result),
        }
    }
    bail!("the call ended without a result")
}

fn show(blocks: &[Content], output: Output) -> Result<()> {
    if !output.raw {
        return terminal::print(&described(blocks));
    }
    let bytes = blocks.iter().map(|block| match block {
        Content::Image(media) | Content::Audio(media) => media.bytes(),
        Content::Resource(embedded) => embedded.resource.bytes(),
        other => Ok(describe(other).into_bytes()),
    });
    terminal::write(&bytes.collect::<Result<Vec<_>, _>>()?.join(&b'\n'))
}

fn described(blocks: &[Content]) -> String {
    blocks.iter().map(describe).collect::<Vec<_>>().join("\n")
}

fn describe(block: &Content) -> String {
    const HINT: &str = "--raw gives its bytes";
    match block {
        Content::Text(block) => block.text.clone(),
        Content::Image(media) | Content::Audio(media) => format!("[{}; {HINT}]", media.mime_type),
        Content::ResourceLink(link) => format!("[link to {}]", link.uri),
        Content::Resource(embedded) => match &embedded.resource {
            ResourceContents { text: Some(text), .. } => text.clone(),
            ResourceContents { uri, .. } => format!("[{uri}; {HINT}]"),
        },
        other => format!("[{}; --json shows it]", other.kind()),
    }
}
