//! `spec_examples FOLDER`: decodes and encodes each of the specification's examples.
//!
//! The folder has one subfolder for each type of the schema. Prints one JSON row for `interop/run`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tandem_mcp_core::protocol::*;
use tandem_mcp_core::rpc::{Frame, Message, Response};
use tandem_mcp_core::{RawJson, RawObject, Revision, RpcError};

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("usage: spec_examples FOLDER")?;
    let (mut count, mut faults) = (0, Vec::new());
    for kind in entries(folder.as_ref())? {
        let name = kind.file_name().unwrap_or_default().to_string_lossy();
        for file in entries(&kind)? {
            count += 1;
            if let Err(fault) = check(&name, &file) {
                faults.push(format!("{}: {fault:#}", file.display()));
            }
        }
    }
    ensure!(count > 0, "the folder has no examples");
    println!("{}", json!({"detail": format!("{count} examples"), "faults": faults}));
    Ok(())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}

fn check(name: &str, file: &Path) -> Result<()> {
    let example = RawJson::parse(&std::fs::read_to_string(file)?)?;
    let before: Value = example.decode()?;
    let after = match before.get("jsonrpc") {
        Some(_) => serde_json::from_slice(&message(name, &example)?)?,
        None => part(name, &example)?.decode()?,
    };
    ensure!(same(&before, &after), "became {after}");
    Ok(())
}

/// A whole message, through the frame decoder, its payload's type and the message writer.
fn message(name: &str, example: &RawJson) -> Result<Message> {
    let params = |params: &RawObject| part(&format!("{name}Params"), &params.to_json());
    let frame = Frame::decode(example.get().to_owned().into(), 128);
    Ok(match frame.map_err(|bad| anyhow::anyhow!("{bad:?}"))? {
        Frame::Request(request) => {
            let params = params(&request.params)?;
            Message::request(&request.id, &request.method, |out| _ = out.splice(&params))
        }
        Frame::Notification(notification) => {
            let params = params(&notification.params)?;
            Message::notification(&notification.method, |out| _ = out.splice(&params))
        }
        Frame::Response(Response { id: Some(id), outcome: Ok(result), .. }) => {
            let result = part(name.trim_end_matches("Response"), &result.to_json())?;
            Message::result(&id, |out| _ = out.splice(&result))
        }
        Frame::Response(Response { id, outcome: Err(error), .. }) => {
            Message::error(id.as_ref(), &error)
        }
        other => bail!("read as {other:?}"),
    })
}

/// A part of a message, through the type that the SDK has for the schema's type `name`.
fn part(name: &str, json: &RawJson) -> Result<RawJson> {
    let through = match name {
        "CallToolRequestParams" => typed::<CallToolRequest>,
        "CallToolResult" => typed::<CallToolResult>,
        "ClientCapabilities" => typed::<ClientCapabilities>,
        "CompleteRequestParams" => typed::<CompleteRequest>,
        "CompleteResult" => typed::<CompleteResult>,
        "CreateMessageRequestParams" => typed::<SampleRequest>,
        "CreateMessageResult" => typed::<SampleResult>,
        "DiscoverResult" => typed::<DiscoverResult>,
        "ElicitRequestFormParams" | "ElicitRequestURLParams" => typed::<ElicitRequest>,
        "ElicitResult" => typed::<ElicitResult>,
        "GetPromptRequestParams" => typed::<GetPromptRequest>,
        "GetPromptResult" => typed::<GetPromptResult>,
        "InputRequests" => typed::<BTreeMap<String, InputRequest>>,
        "InputRequiredResult" => typed::<InputRequired>,
        "InputResponses" => typed::<BTreeMap<String, Answer>>,
        "CreateMessageRequest" | "ElicitRequest" | "ListRootsRequest" => typed::<InputRequest>,
        "ListPromptsResult" => typed::<ListPromptsResult>,
        "ListResourceTemplatesResult" => typed::<ListResourceTemplatesResult>,
        "ListResourcesResult" => typed::<ListResourcesResult>,
        "ListRootsResult" => typed::<ListRootsResult>,
        "ListToolsResult" => typed::<ListToolsResult>,
        "LoggingMessageNotificationParams" => typed::<LogMessage>,
        "ModelPreferences" => typed::<ModelPreferences>,
        "ProgressNotificationParams" => progress,
        "ReadResourceRequestParams" => typed::<ReadResourceRequest>,
        "ReadResourceResult" => typed::<ReadResourceResult>,
        "Resource" => typed::<ResourceInfo>,
        "ResourceLink" | "EmbeddedResource" => content,
        "Root" => typed::<Root>,
        "SamplingMessage" => typed::<SampleMessage>,
        "ServerCapabilities" => typed::<ServerCapabilities>,
        "SubscriptionsListenRequestParams" => typed::<ListenRequest>,
        "SubscriptionsAcknowledgedNotificationParams" => typed::<ListenRequest>,
        "Tool" => typed::<ToolInfo>,
        "PaginatedRequestParams" => typed::<ListRequest>,
        _ if name.starts_with("List") && name.ends_with("Params") => typed::<ListRequest>,
        _ if name.ends_with("ResourceContents") => typed::<ResourceContents>,
        _ if name.ends_with("Content") => content,
        _ if name.ends_with("Error") => typed::<RpcError>,
        "DiscoverRequestParams"
        | "SubscriptionsListenResult"
        | "CancelledNotificationParams"
        | "ResourceUpdatedNotificationParams" => untyped,
        _ if name.ends_with("ListChangedNotificationParams") || name.ends_with("Schema") => untyped,
        _ => bail!("no type is known for {name}"),
    };
    through(json)
}

fn typed<T: Serialize + DeserializeOwned>(json: &RawJson) -> Result<RawJson> {
    Ok(RawJson::encode(&json.decode::<T>()?)?)
}

/// What the SDK reads member by member, or carries as it came: it has no struct for these.
fn untyped(json: &RawJson) -> Result<RawJson> {
    Ok(RawObject::split(json.clone())?.to_json())
}

fn content(json: &RawJson) -> Result<RawJson> {
    let block: Content = json.decode()?;
    ensure!(!matches!(block, Content::Other(_)), "read as content of an unknown type");
    Ok(RawJson::encode(&block)?)
}

fn progress(json: &RawJson) -> Result<RawJson> {
    let params = RawObject::split(json.clone())?;
    let token = params.field(meta_key::PROGRESS_TOKEN)?.context("no token")?;
    let message = params.decode::<Progress>()?.to_message(&token, Revision::LATEST);
    Ok(serde_json::from_slice::<Value>(&message)?["params"].take().into())
}

/// On the wire an answer's type is known from its question, which an example does not have.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Answer {
    Elicit(ElicitResult),
    Sample(SampleResult),
    Roots(ListRootsResult),
}

/// Equality as JSON means it, where `1` is `1.0`.
fn same(before: &Value, after: &Value) -> bool {
    match (before, after) {
        (Value::Number(before), Value::Number(after)) => before.as_f64() == after.as_f64(),
        (Value::Array(before), Value::Array(after)) => {
            before.len() == after.len() && before.iter().zip(after).all(|(a, b)| same(a, b))
        }
        (Value::Object(before), Value::Object(after)) => {
            before.len() == after.len()
                && before.iter().all(|(key, a)| after.get(key).is_some_and(|b| same(a, b)))
        }
        _ => before == after,
    }
}
