//! Resources, prompts and completion.

use tandem_mcp::prelude::*;
use tandem_mcp::protocol::ResourceContents;
use tandem_mcp::serde_json::Value;

use crate::PNG;

pub(crate) fn all() -> Handlers {
    handlers![
        static_text,
        static_binary,
        watched,
        data_by_id,
        test_simple_prompt,
        test_prompt_with_arguments,
        test_prompt_with_embedded_resource,
        test_prompt_with_image,
        complete_arg1,
    ]
}

/// A text.
#[resource("test://static-text")]
fn static_text() -> &'static str {
    "This is the content of the static text resource."
}

/// An image.
#[resource("test://static-binary", mime_type = "image/png")]
fn static_binary() -> &'static [u8] {
    PNG
}

/// Something to subscribe to.
#[resource("test://watched-resource")]
fn watched() -> &'static str {
    "Watched"
}

/// The data for an id.
#[resource("test://template/{id}/data")]
fn data_by_id(id: String) -> Json<Value> {
    Json(json!({"id": id, "templateTest": true, "data": format!("Data for ID: {id}")}))
}

/// A prompt without arguments.
#[prompt]
fn test_simple_prompt() -> &'static str {
    "This is a simple prompt for testing."
}

/// A prompt that repeats its arguments.
#[prompt]
fn test_prompt_with_arguments(arg1: String, arg2: String) -> String {
    format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")
}

/// A prompt that embeds a resource.
#[prompt]
fn test_prompt_with_embedded_resource(
    #[arg(name = "resourceUri")] uri: String,
) -> Vec<PromptMessage> {
    let contents = ResourceContents::new(uri)
        .mime_type("text/plain")
        .text("Embedded resource content for testing.");
    vec![
        PromptMessage::user(Content::resource(contents)),
        PromptMessage::user("Please process the embedded resource above."),
    ]
}

/// A prompt with an image.
#[prompt]
fn test_prompt_with_image() -> Vec<PromptMessage> {
    vec![
        PromptMessage::user(Content::image(PNG, "image/png")),
        PromptMessage::user("Please analyze the image above."),
    ]
}

#[complete(prompt = "test_prompt_with_arguments", argument = "arg1")]
fn complete_arg1(typed: String) -> Vec<&'static str> {
    ["paris", "park", "party", "test"].into_iter().filter(|word| word.starts_with(&typed)).collect()
}
