//! The encoder writes some protocol types by hand. These tests tie it to their `Serialize`.

use serde::Serialize;
use serde_json::{Value, json};
use tandem_mcp_core::protocol::{
    Annotations, CacheHint, CallToolResult, Content, ElicitRequest, GetPromptResult, InputRequest,
    InputRequired, Media, PromptMessage, ReadResourceResult, ResourceContents, ResourceInfo,
    TextContent,
};
use tandem_mcp_core::{Method, RawJson, Reply, ResultMetadata, Revision};

/// 2025-11-25 has every field of these types, and adds none to a result.
fn assert_encodes_as_serde_does<T: Serialize>(result: T, reply: fn(T) -> Reply) {
    let expected = json!(result);
    let reply = reply(result);
    let metadata = ResultMetadata {
        revision: Revision::V2025_11_25,
        method: &Method::CallTool,
        server_info: &RawJson::EMPTY_OBJECT,
        cache: &CacheHint::default(),
    };
    assert_eq!(reply.clone().to_json(metadata).decode::<Value>().unwrap(), expected);
    let message: Value = serde_json::from_slice(&reply.encode(&1.into(), metadata)).unwrap();
    assert_eq!(message["result"], expected);
}

#[test]
fn a_tool_result_is_encoded_as_serde_encodes_it() {
    let annotations = Annotations::new().priority(0.5);
    let mut text = TextContent::new("a \"b\"\n").annotations(annotations.clone()).meta("k", 1);
    text.extra.insert("unknown".into(), true.into());
    let mut media = Media::new("AAAA", "image/png").annotations(annotations).meta("k", 2);
    media.extra.insert("unknown".into(), true.into());
    let content = [
        Content::text("plain"),
        Content::Text(text),
        Content::image([1, 2], "image/png"),
        Content::Image(media.clone()),
        Content::Audio(media),
        Content::link(ResourceInfo::new("notes://a", "a")),
    ];
    let mut result = CallToolResult::new(content)
        .structured_content(json!({"a": 1}))
        .is_error(false)
        .meta("k", 3);
    result.extra.insert("unknown".into(), true.into());
    assert_encodes_as_serde_does(result, Reply::Tool);
}

#[test]
fn resource_contents_are_encoded_as_serde_encodes_them() {
    let mut text =
        ResourceContents::new("notes://a").mime_type("text/plain").text("a").meta("k", 1);
    text.extra.insert("unknown".into(), true.into());
    let bytes = ResourceContents::from_bytes("notes://b", [1, 2]);
    let both = bytes.clone().text("b");
    assert_encodes_as_serde_does(ReadResourceResult::new([text, bytes, both]), Reply::Resource);
}

#[test]
fn a_prompt_is_encoded_as_serde_encodes_it() {
    let result = GetPromptResult::new([PromptMessage::user("Hi")]).description("A greeting");
    assert_encodes_as_serde_does(result.meta("k", 1), Reply::Prompt);
}

#[test]
fn questions_are_encoded_as_serde_encodes_them() {
    let mut elicitation = ElicitRequest::form("Who?", json!({"type": "object"}))
        .url("https://example.com")
        .elicitation_id("1")
        .meta("k", 1);
    elicitation.extra.insert("unknown".into(), true.into());
    assert_eq!(elicitation.to_params(), RawJson::encode(&elicitation).unwrap());

    let mut question = InputRequest::new(Method::Elicit, elicitation.to_params());
    question.extra.insert("unknown".into(), true.into());
    let mut without_params = question.clone();
    without_params.params = None;
    let questions = [("a".to_owned(), question), ("b".to_owned(), without_params)];
    let result = InputRequired::new().input_requests(questions).request_state("state");
    assert_encodes_as_serde_does(result, Reply::InputRequired);
}
