use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, from_value};

use super::{
    Annotations, ResourceContents, ResourceInfo, ToolResult, ToolUse, UnexpectedResult, object,
};
use crate::JsonObject;

/// One block of a tool's result, a prompt's message or a sampled message.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Content {
    /// Text.
    Text(TextContent),
    /// An image.
    Image(Media),
    /// Audio.
    Audio(Media),
    /// A resource that the client may read.
    ResourceLink(Box<ResourceInfo>),
    /// A resource with its contents.
    Resource(Box<EmbeddedResource>),
    /// A model's wish to call a tool, in sampling only.
    ToolUse(Box<ToolUse>),
    /// What such a call gave, in sampling only.
    ToolResult(Box<ToolResult>),
    /// A type that this crate does not know, with its `type`.
    #[serde(untagged)]
    Other(JsonObject),
}

object! {
    /// A block of text.
    pub struct TextContent {
        required {
            /// The text.
            text: String,
        }
        optional {
            /// How to use or show it.
            annotations: Box<Annotations>,
        }
    }

    /// An image or audio.
    pub struct Media {
        required {
            /// The bytes, in Base64.
            data: String,
            /// Their media type.
            mime_type: String,
        }
        optional {
            /// How to use or show it.
            annotations: Box<Annotations>,
        }
    }

    /// A resource with its contents.
    pub struct EmbeddedResource {
        required {
            /// The contents.
            resource: ResourceContents,
        }
        optional {
            /// How to use or show it.
            annotations: Box<Annotations>,
        }
    }
}

impl Content {
    /// A block of text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(TextContent::new(text))
    }

    /// An image from its bytes.
    pub fn image(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::Image(Media::new(to_base64(bytes.as_ref()), mime_type))
    }

    /// Audio from its bytes.
    pub fn audio(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::Audio(Media::new(to_base64(bytes.as_ref()), mime_type))
    }

    /// A resource with its contents.
    pub fn resource(contents: ResourceContents) -> Self {
        Self::Resource(Box::new(EmbeddedResource::new(contents)))
    }

    /// A link to a resource.
    pub fn link(resource: ResourceInfo) -> Self {
        Self::ResourceLink(Box::new(resource))
    }

    /// The text, if this is a block of text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(block) => Some(&block.text),
            _ => None,
        }
    }

    /// The block's `type` on the wire.
    pub fn kind(&self) -> &str {
        match self {
            Self::Text(_) => "text",
            Self::Image(_) => "image",
            Self::Audio(_) => "audio",
            Self::ResourceLink(_) => "resource_link",
            Self::Resource(_) => "resource",
            Self::ToolUse(_) => "tool_use",
            Self::ToolResult(_) => "tool_result",
            Self::Other(block) => block.get("type").and_then(Value::as_str).unwrap_or_default(),
        }
    }
}

impl Media {
    /// The decoded bytes.
    pub fn bytes(&self) -> Result<Vec<u8>, UnexpectedResult> {
        from_base64(&self.data)
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::text("")
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut block = JsonObject::deserialize(from)?;
        let kind = block.remove("type").ok_or_else(|| D::Error::missing_field("type"))?;
        let content = match kind.as_str() {
            Some("text") => from_value(block.into()).map(Self::Text),
            Some("image") => from_value(block.into()).map(Self::Image),
            Some("audio") => from_value(block.into()).map(Self::Audio),
            Some("resource_link") => from_value(block.into()).map(Self::ResourceLink),
            Some("resource") => from_value(block.into()).map(Self::Resource),
            Some("tool_use") => from_value(block.into()).map(Self::ToolUse),
            Some("tool_result") => from_value(block.into()).map(Self::ToolResult),
            _ => {
                block.insert("type".into(), kind);
                Ok(Self::Other(block))
            }
        };
        content.map_err(D::Error::custom)
    }
}

/// The blocks' text, a line each. Any other kind of block is an error, so that none is lost.
pub(super) fn only_text(blocks: &[Content]) -> Result<String, UnexpectedResult> {
    let texts = blocks.iter().map(|block| {
        let other = || UnexpectedResult::shape(format!("expected text, found {}", block.kind()));
        block.as_text().ok_or_else(other)
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

pub(super) fn to_base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(super) fn from_base64(text: &str) -> Result<Vec<u8>, UnexpectedResult> {
    let not_base64 = |error| UnexpectedResult::shape(format!("expected Base64: {error}"));
    STANDARD_PAD_INDIFFERENT.decode(text).map_err(not_base64)
}
