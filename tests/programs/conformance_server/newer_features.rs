//! What the suite leaves out, and older revisions lack. `conversation` calls these on every
//! revision, so that what the server sends in their place is validated too.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::{ResourceInfo, ToolInfo, ToolMode, ToolResult};

use crate::{PNG, WAV};

pub(crate) const ICON: &str = "data:image/svg+xml,%3Csvg%20xmlns='http://www.w3.org/2000/svg'/%3E";

pub(crate) fn all() -> Handlers {
    handlers![
        structured_object,
        structured_list,
        link,
        titled_choice,
        visit,
        visit_required,
        sample_media,
        sample_with_tools,
        impatient,
        change_resources,
        wait_for_cancellation,
        decorated_resource,
        decorated_prompt,
    ]
}

#[derive(Serialize, JsonSchema)]
struct Point {
    x: f64,
    label: Option<String>,
}

/// Gives structured content.
#[tool(read_only, title = "A point", icon = ICON, meta("example.org/shape", "point"))]
fn structured_object() -> Json<Point> {
    Json(Point { x: 0.5, label: None })
}

/// Gives structured content that is no object.
#[tool]
fn structured_list() -> Json<Vec<u8>> {
    Json(vec![1, 2, 3])
}

/// Gives a link to a resource.
#[tool]
fn link() -> Content {
    Content::link(ResourceInfo::new("test://static-text", "static_text").title("A text"))
}

/// Asks for one of several titled choices.
#[tool]
async fn titled_choice(ctx: AsyncContext) -> HandlerResult<bool> {
    #[derive(Deserialize, JsonSchema)]
    enum Size {
        #[schemars(title = "Small")]
        S,
        #[schemars(title = "Large")]
        L,
    }

    #[derive(Deserialize, JsonSchema)]
    struct Order {
        size: Option<Size>,
    }

    let order = ctx.elicit::<Order>("Which size?").await?.accepted();
    Ok(order.is_some_and(|order| order.size.is_some()))
}

/// Sends the user to a page, and says when they are done there.
#[tool]
async fn visit(ctx: AsyncContext) -> HandlerResult {
    let answer = ctx.elicit_url("Sign in", "https://example.org/login").await?;
    answer.accepted().or_message("The user stayed away")?.complete();
    Ok(())
}

/// Fails until the user has been to a page.
#[tool]
async fn visit_required(ctx: AsyncContext) -> HandlerResult {
    Err(ctx.url_visit("Sign in", "https://example.org/login").required())
}

/// Asks the model with every setting, and with several blocks in one message.
#[tool]
async fn sample_media(ctx: AsyncContext) -> HandlerResult<usize> {
    let blocks = vec!["What is this?".into(), Content::audio(WAV, "audio/wav")];
    let sample = Sample::new(blocks)
        .image(PNG, "image/png")
        .system("Be brief")
        .temperature(0.5)
        .stop_sequence("END")
        .model_hint("small")
        .cost_priority(0.25)
        .metadata("weight", 0.75);
    Ok(ctx.sample(sample).await?.content.len())
}

/// Offers the model a tool, and gives it the results of its calls.
#[tool]
async fn sample_with_tools(ctx: AsyncContext) -> HandlerResult<usize> {
    let clock = ToolInfo::new("clock", json!({"type": "object"}));
    let sample = Sample::new("What time is it?").tool(clock).tool_choice(ToolMode::Auto);
    let reply = ctx.sample(sample.clone()).await?;
    let results: Vec<_> =
        reply.tool_uses().map(|wish| ToolResult::new(&wish.id, ["noon".into()])).collect();
    Ok(ctx.sample(sample.assistant(reply.content).tool_results(results)).await?.content.len())
}

/// Pings, and then withdraws a question that is not answered at once.
#[tool]
async fn impatient(ctx: AsyncContext) -> HandlerResult<String> {
    ctx.ping().await?;
    ctx.progress(Progress::of(0.5, 1).message("Asking")).await;
    Ok(ctx.with_timeout(Duration::from_millis(50)).sample("Take your time").await?.text()?)
}

/// Announces a new list of resources, and an update of the watched one.
#[tool]
fn change_resources(ctx: SyncContext) {
    ctx.server().resources_changed();
    ctx.server().resource_updated("test://watched-resource");
}

/// Reports that it runs, and never ends by itself.
#[tool]
async fn wait_for_cancellation(ctx: AsyncContext) {
    ctx.progress(0).await;
    ctx.cancelled().await;
}

/// A resource with a title and an icon.
#[resource("test://decorated", title = "Decorated", icon = ICON, meta("example.org/rank", 1))]
fn decorated_resource() -> &'static str {
    "Decorated"
}

/// A prompt with a title, an icon, audio and a link.
#[prompt(title = "Decorated", icon = ICON)]
fn decorated_prompt() -> Vec<PromptMessage> {
    vec![PromptMessage::user(Content::audio(WAV, "audio/wav")), PromptMessage::assistant(link())]
}
