//! Tools that ask the client nothing.

use std::time::Duration;

use tandem_mcp::prelude::*;
use tandem_mcp::protocol::ResourceContents;
use tandem_mcp::serde_json::Value;
use tokio::time::sleep;

use crate::{PNG, WAV};

const PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn all() -> Handlers {
    handlers![
        test_simple_text,
        test_image_content,
        test_audio_content,
        test_embedded_resource,
        test_multiple_content_types,
        test_error_handling,
        test_tool_with_logging,
        test_logging_tool,
        test_tool_with_progress,
        test_reconnection,
        test_custom_header,
        test_trigger_tool_change,
        test_trigger_prompt_change,
        json_schema_2020_12_tool,
    ]
}

/// Gives text.
#[tool]
fn test_simple_text() -> &'static str {
    "This is a simple text response for testing."
}

/// Gives an image.
#[tool]
fn test_image_content() -> Content {
    Content::image(PNG, "image/png")
}

/// Gives audio.
#[tool]
fn test_audio_content() -> Content {
    Content::audio(WAV, "audio/wav")
}

/// Gives an embedded resource.
#[tool]
fn test_embedded_resource() -> Content {
    let contents = ResourceContents::new("test://embedded-resource").mime_type("text/plain");
    Content::resource(contents.text("This is an embedded resource content."))
}

/// Gives text, an image and a resource.
#[tool]
fn test_multiple_content_types() -> Vec<Content> {
    let contents = ResourceContents::new("test://mixed-content-resource")
        .mime_type("application/json")
        .text(json!({"test": "data", "value": 123}).to_string());
    vec!["Multiple content types test:".into(), test_image_content(), Content::resource(contents)]
}

/// Always fails.
#[tool]
fn test_error_handling() -> HandlerResult {
    Err(HandlerError::message("This tool intentionally returns an error for testing"))
}

/// Logs three lines.
#[tool]
async fn test_tool_with_logging(ctx: AsyncContext) -> &'static str {
    ctx.info("Tool execution started").await;
    sleep(PAUSE).await;
    ctx.info("Tool processing data").await;
    sleep(PAUSE).await;
    ctx.info("Tool execution completed").await;
    "Logged three lines"
}

/// Logs one line, from a blocking handler.
#[tool]
fn test_logging_tool(ctx: SyncContext) -> &'static str {
    ctx.error("Only for callers that ask for logs");
    "Logged one line"
}

/// Reports progress three times.
#[tool]
async fn test_tool_with_progress(ctx: AsyncContext) -> &'static str {
    ctx.progress(0).await;
    for percent in [50, 100] {
        sleep(PAUSE).await;
        ctx.progress(percent).await;
    }
    "Reported progress"
}

/// Closes the connection, so that the client must come back for the result.
#[tool]
async fn test_reconnection(exchange: Exchange) -> &'static str {
    exchange.disconnect(PAUSE);
    sleep(PAUSE).await;
    "Reconnected"
}

/// Gives back an argument that also travels in a header.
#[tool]
fn test_custom_header(#[arg(mcp_header = "Region")] region: String) -> String {
    region
}

/// Adds a tool, or takes it away again.
#[tool]
fn test_trigger_tool_change(ctx: SyncContext) -> HandlerResult {
    if !ctx.server().remove_tool("passing")? {
        ctx.server().add(Tool::new("passing").description("Comes and goes.").blocking(|| ()))?;
    }
    Ok(())
}

/// Adds a prompt, or takes it away again.
#[tool]
fn test_trigger_prompt_change(ctx: SyncContext) -> HandlerResult {
    if !ctx.server().remove_prompt("passing")? {
        let prompt = Prompt::new("passing").description("Comes and goes.");
        ctx.server().add(prompt.blocking(|| "Hello"))?;
    }
    Ok(())
}

/// Has a hand-written schema with the keywords of JSON Schema 2020-12.
#[tool(input_schema = contact_schema())]
fn json_schema_2020_12_tool(request: CallToolRequest) -> String {
    request.arguments.unwrap_or_default().to_string()
}

fn contact_schema() -> Value {
    let text = json!({"type": "string"});
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": text, "city": text},
            },
        },
        "properties": {
            "name": text,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": text,
            "email": text,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": false,
    })
}
