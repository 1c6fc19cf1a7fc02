use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::content::only_text;
use super::{Content, Icon, UnexpectedResult, object};
use crate::{JsonObject, RawJson, WRAPPED_OUTPUT_KEY};

object! {
    /// A tool as a server lists it.
    pub struct ToolInfo {
        required {
            /// The name to call it by.
            name: String,
        }
        defaulted {
            /// The JSON Schema of its arguments.
            input_schema: RawJson,
        }
        optional {
            /// The name for people.
            title: String,
            /// What it does, for the model.
            description: String,
            /// The JSON Schema of its structured content.
            output_schema: RawJson,
            /// How it behaves, by the server's word.
            annotations: ToolAnnotations,
            /// Its icons.
            icons: Vec<Icon>,
        }
    }

    /// How a tool behaves. A client must not trust these from a server that it does not trust.
    pub struct ToolAnnotations {
        optional {
            /// The name for people.
            title: String,
            /// It changes nothing.
            read_only_hint: bool,
            /// It may destroy something.
            destructive_hint: bool,
            /// Calling it again with the same arguments changes nothing more.
            idempotent_hint: bool,
            /// It reaches outside a closed domain.
            open_world_hint: bool,
        }
    }

    /// One page of `tools/list`.
    pub struct ListToolsResult {
        defaulted {
            /// The tools on this page.
            tools: Vec<ToolInfo>,
        }
        optional {
            /// Where the next page starts.
            next_cursor: String,
        }
    }

    /// The parameters of `tools/call`.
    pub struct CallToolRequest {
        required {
            /// The tool's name.
            name: String,
        }
        optional {
            /// An object of arguments.
            arguments: RawJson,
        }
    }

    /// The result of `tools/call`.
    pub struct CallToolResult {
        defaulted {
            /// What the model reads.
            content: Vec<Content>,
        }
        optional {
            /// The result for programs.
            structured_content: RawJson,
            /// Whether the tool failed.
            is_error: bool,
        }
    }
}

impl CallToolResult {
    /// A failure that the model can read and act on.
    pub fn error(message: impl Into<String>) -> Self {
        Self::new([Content::text(message)]).is_error(true)
    }

    /// Structured content, with its copy as text.
    pub fn structured(json: RawJson) -> Self {
        Self::new([Content::text(json.get())]).structured_content(json)
    }

    /// Whether the tool said that it failed.
    pub fn failed(&self) -> bool {
        self.is_error == Some(true)
    }

    /// The text, a line for each block. Fails on a tool error, and on content that is not text.
    pub fn text(&self) -> Result<String, UnexpectedResult> {
        self.check_success()?;
        only_text(&self.content)
    }

    /// The structured content as a `T`, or else the text read as JSON or as a plain string.
    ///
    /// Before 2026-07-28, servers wrap a value that is no object as `{"result": value}`. That is
    /// unwrapped where `T` does not fit the wrapper.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, UnexpectedResult> {
        self.check_success()?;
        let parsed = match &self.structured_content {
            Some(json) => json.decode().or_else(|error| unwrap(json).ok_or(error)),
            None => {
                let text = only_text(&self.content)?;
                serde_json::from_str(&text)
                    .or_else(|error| serde_json::from_value(Value::String(text)).or(Err(error)))
            }
        };
        let wanted = std::any::type_name::<T>();
        parsed
            .map_err(|error| UnexpectedResult::shape(format!("the result is no {wanted}: {error}")))
    }

    fn check_success(&self) -> Result<(), UnexpectedResult> {
        if !self.failed() {
            return Ok(());
        }
        let texts: Vec<_> = self.content.iter().filter_map(Content::as_text).collect();
        Err(UnexpectedResult::tool_error(&texts.join("\n")))
    }
}

fn unwrap<T: DeserializeOwned>(json: &RawJson) -> Option<T> {
    let mut members: HashMap<String, T> = json.decode().ok()?;
    members.remove(WRAPPED_OUTPUT_KEY).filter(|_| members.is_empty())
}

impl ToolInfo {
    /// Whether the tool says that it changes nothing.
    pub fn is_read_only(&self) -> bool {
        self.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true))
    }

    /// Whether revisions before 2026-07-28 get its output wrapped, since it may be no object.
    pub fn wraps_output(&self) -> bool {
        let is_object =
            |schema: JsonObject| schema.get("type").is_some_and(|kind| kind == "object");
        self.output_schema.as_ref().is_some_and(|schema| !schema.decode().is_ok_and(is_object))
    }
}
