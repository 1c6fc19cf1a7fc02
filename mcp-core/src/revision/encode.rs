//! Encodes a server's result for the caller's revision.
//!
//! Tool results, resource contents and questions are written by hand, although their types derive
//! `Serialize`. Their text and Base64 can be megabytes long. [`ObjectWriter`] escapes such strings
//! with SIMD and copies structured content and forms as they are, where serde_json looks at each
//! byte and parses raw JSON again. `tests/core/replies.rs` checks that both ways give the same JSON,
//! and the patterns here name every field, so that a new field does not compile until it is written.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::json::ObjectWriter;
use crate::protocol::{
    CacheHint, CallToolResult, Content, ElicitMode, ElicitRequest, GetPromptResult, InputRequest,
    InputRequired, Media, ReadResourceResult, ResourceContents, TextContent, meta_key, round_key,
};
use crate::rpc::Message;
use crate::{Adapt, JsonObject, Method, RawJson, RequestId, Revision, RpcError};

/// A server's result, before it is encoded for the caller's revision.
///
/// Middleware receives this from the rest of the chain, and may inspect, change or replace it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reply {
    /// The result of `tools/call`.
    Tool(CallToolResult),
    /// The result of `resources/read`.
    Resource(ReadResourceResult),
    /// The result of `prompts/get`.
    Prompt(GetPromptResult),
    /// The handler needs answers, with which the client will send the request again.
    InputRequired(InputRequired),
    /// An object that is already encoded for the caller's revision, such as a page of a list.
    Encoded(RawJson),
    /// Any other result. It may name its own `resultType`.
    Object(JsonObject),
}

/// What the encoder needs to know about the request and the server.
#[derive(Clone, Copy, Debug)]
pub struct ResultMetadata<'a> {
    /// The caller's revision.
    pub revision: Revision,
    /// The method that is being answered.
    pub method: &'a Method,
    /// The server's name and version.
    pub server_info: &'a RawJson,
    /// The hint for a cacheable result that has none of its own.
    pub cache: &'a CacheHint,
}

impl Reply {
    /// Returns a result with no members.
    pub fn empty() -> Self {
        Self::Object(JsonObject::new())
    }

    /// Creates a result from a value that serializes as an object. `null` gives an empty result.
    ///
    /// ```
    /// use tandem_mcp::{Reply, json};
    ///
    /// let reply = Reply::object(&json!({"uptime": 42}))?;
    /// # Ok::<(), tandem_mcp::RpcError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails with an internal error if serializing fails, or gives any other kind of value.
    pub fn object(result: &impl Serialize) -> Result<Self, RpcError> {
        match serde_json::to_value(result) {
            Ok(Value::Object(members)) => Ok(Self::Object(members)),
            Ok(Value::Null) => Ok(Self::empty()),
            _ => Err(RpcError::internal("The result does not serialize as a JSON object")),
        }
    }

    /// Encodes the response to the request `id`.
    #[doc(hidden)]
    pub fn encode(self, id: &RequestId, metadata: ResultMetadata<'_>) -> Message {
        Message::result(id, |out| self.write(out, metadata))
    }

    /// Encodes the result object alone, without the JSON-RPC envelope.
    #[doc(hidden)]
    pub fn to_json(self, metadata: ResultMetadata<'_>) -> RawJson {
        RawJson::object(|out| self.write(out, metadata))
    }

    #[inline]
    fn write(self, out: &mut ObjectWriter<'_>, metadata: ResultMetadata<'_>) {
        let revision = metadata.revision;
        match self {
            Self::Tool(mut result) => {
                result.adapt(revision);
                let CallToolResult { content, structured_content, is_error, meta, extra } = result;
                out.objects("content", &content, write_content);
                out.optional_raw("structuredContent", &structured_content);
                out.optional("isError", &is_error);
                metadata.finish(out, round_key::COMPLETE, meta, extra);
            }
            Self::Resource(mut result) => {
                result.adapt(revision);
                let ReadResourceResult { contents, ttl_ms, cache_scope, meta, extra } = result;
                out.objects("contents", &contents, write_resource);
                let mut cache = metadata.cache.clone();
                if let Some(ttl) = ttl_ms {
                    cache.ttl = std::time::Duration::from_millis(ttl.try_into().unwrap_or(0));
                }
                cache.scope = cache_scope.unwrap_or(cache.scope);
                let metadata = ResultMetadata { cache: &cache, ..metadata };
                metadata.finish(out, round_key::COMPLETE, meta, extra);
            }
            Self::Prompt(mut result) => {
                result.adapt(revision);
                let GetPromptResult { messages, description, meta, extra } = result;
                out.optional("description", &description).value("messages", &messages);
                metadata.finish(out, round_key::COMPLETE, meta, extra);
            }
            Self::InputRequired(InputRequired { input_requests, request_state, meta, extra }) => {
                if let Some(questions) = &input_requests {
                    out.object("inputRequests", |out| write_questions(out, questions));
                }
                out.optional_text(round_key::REQUEST_STATE, request_state.as_deref());
                metadata.finish(out, round_key::INPUT_REQUIRED, meta, extra);
            }
            Self::Encoded(members) => {
                metadata.finish(out.splice(&members), round_key::COMPLETE, None, JsonObject::new());
            }
            Self::Object(mut members) => {
                let kind = members.remove(round_key::RESULT_TYPE);
                let kind = kind.as_ref().and_then(Value::as_str).unwrap_or(round_key::COMPLETE);
                let meta =
                    members.remove("_meta").and_then(|meta| serde_json::from_value(meta).ok());
                metadata.finish(out, kind, meta, members);
            }
        }
    }
}

impl ResultMetadata<'_> {
    /// Writes the members that all results share: unknown fields, `resultType`, cache hints and `_meta`.
    ///
    /// A result that is passed on from another server has that server's `resultType` and name. This
    /// server's replace them.
    fn finish(
        self,
        out: &mut ObjectWriter<'_>,
        kind: &str,
        mut meta: Option<JsonObject>,
        mut extra: JsonObject,
    ) {
        extra.remove(round_key::RESULT_TYPE);
        if let Some(meta) = &mut meta {
            meta.remove(meta_key::SERVER_INFO);
        }
        out.extend(&extra);
        if self.revision.has_handshake() {
            out.optional("_meta", &meta.filter(|meta| !meta.is_empty()));
            return;
        }
        out.text(round_key::RESULT_TYPE, kind);
        if kind == round_key::COMPLETE && self.method.is_cacheable() && !extra.contains_key("ttlMs")
        {
            out.value("ttlMs", &self.cache.ttl_ms()).text("cacheScope", self.cache.scope.as_str());
        }
        out.object("_meta", |out| {
            out.raw(meta_key::SERVER_INFO, self.server_info).extend(&meta.unwrap_or_default());
        });
    }
}

/// Writes text, images and audio by hand, and the other blocks through serde.
fn write_content(out: &mut ObjectWriter<'_>, content: &Content) {
    match content {
        Content::Text(TextContent { text, annotations, meta, extra }) => {
            out.text("type", "text").text("text", text);
            out.optional("annotations", annotations).optional("_meta", meta).extend(extra)
        }
        Content::Image(media) | Content::Audio(media) => {
            let Media { data, mime_type, annotations, meta, extra } = media;
            out.text("type", content.kind()).text("data", data).text("mimeType", mime_type);
            out.optional("annotations", annotations).optional("_meta", meta).extend(extra)
        }
        other => out.flatten(other),
    };
}

fn write_questions(out: &mut ObjectWriter<'_>, questions: &BTreeMap<String, InputRequest>) {
    for (key, InputRequest { method, params, extra }) in questions {
        out.object(key, |out| {
            out.text("method", method.as_str()).optional_raw("params", params).extend(extra);
        });
    }
}

impl ElicitRequest {
    /// Encodes the request as the parameters of `elicitation/create`.
    #[doc(hidden)]
    pub fn to_params(&self) -> RawJson {
        let Self { message, mode, requested_schema, url, elicitation_id, meta, extra } = self;
        RawJson::object(|out| {
            out.text("message", message)
                .optional_text("mode", mode.as_ref().map(ElicitMode::as_str))
                .optional_raw("requestedSchema", requested_schema)
                .optional_text("url", url.as_deref())
                .optional_text("elicitationId", elicitation_id.as_deref())
                .optional("_meta", meta)
                .extend(extra);
        })
    }
}

fn write_resource(out: &mut ObjectWriter<'_>, contents: &ResourceContents) {
    let ResourceContents { uri, mime_type, text, blob, meta, extra } = contents;
    out.text("uri", uri).optional("mimeType", mime_type);
    match blob {
        Some(blob) => out.text("blob", blob).optional("text", text),
        // The protocol requires one of the two.
        None => out.text("text", text.as_deref().unwrap_or_default()),
    };
    out.optional("_meta", meta).extend(extra);
}
