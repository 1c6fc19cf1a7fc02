use std::ops::{Deref, DerefMut};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::content::only_text;
use super::{Ability, Content, Role, ToolInfo, UnexpectedResult, object, open_enum};
use crate::{JsonObject, RawJson};

object! {
    /// The parameters of `sampling/createMessage`.
    pub struct SampleRequest {
        required {
            /// The conversation so far.
            messages: Vec<SampleMessage>,
            /// The most tokens to generate.
            #[serde(deserialize_with = "crate::json::lenient::integer")]
            max_tokens: i64,
        }
        optional {
            /// The system prompt.
            system_prompt: String,
            /// Which model would suit.
            model_preferences: ModelPreferences,
            /// Which servers' context to add: `none`, `thisServer` or `allServers`.
            include_context: String,
            /// The sampling temperature.
            temperature: f64,
            /// Texts that end the generation.
            stop_sequences: Vec<String>,
            /// Settings for the model's provider.
            metadata: JsonObject,
            /// Tools that the model may ask to call.
            tools: Vec<ToolInfo>,
            /// Whether it may, must or must not.
            tool_choice: ToolChoice,
        }
    }

    /// The result of `sampling/createMessage`.
    pub struct SampleResult {
        required {
            /// Who speaks.
            role: Role,
            /// What the model generated.
            content: Blocks,
        }
        defaulted {
            /// The model's name.
            model: String,
        }
        optional {
            /// Why it stopped.
            stop_reason: StopReason,
        }
    }

    /// One message of a sampled conversation.
    pub struct SampleMessage {
        required {
            /// Who says it.
            role: Role,
            /// What is said.
            content: Blocks,
        }
    }

    /// Which model would suit. Priorities run from 0 to 1.
    pub struct ModelPreferences {
        optional {
            /// Names to match, best first.
            hints: Vec<ModelHint>,
            /// How much a low cost matters.
            cost_priority: f64,
            /// How much speed matters.
            speed_priority: f64,
            /// How much capability matters.
            intelligence_priority: f64,
        }
    }

    /// A hint at a model.
    pub struct ModelHint {
        optional {
            /// Part of its name.
            name: String,
        }
    }

    /// Whether a model may, must or must not use tools.
    pub struct ToolChoice {
        optional {
            /// Which of those.
            mode: ToolMode,
        }
    }

    /// A model's wish to call a tool.
    pub struct ToolUse {
        required {
            /// The id that its result must name.
            id: String,
            /// The tool's name.
            name: String,
        }
        defaulted {
            /// The arguments.
            input: JsonObject,
        }
    }

    /// What a call that the model wished for gave.
    pub struct ToolResult {
        required {
            /// The id of the wish.
            tool_use_id: String,
        }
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

open_enum! {
    /// Why a model stopped.
    pub enum StopReason {
        EndTurn = "endTurn",
        StopSequence = "stopSequence",
        MaxTokens = "maxTokens",
        ToolUse = "toolUse",
    }

    /// Whether a model may, must or must not use tools.
    pub enum ToolMode {
        Auto = "auto",
        Required = "required",
        None = "none",
    }
}

impl SampleRequest {
    /// What a client must have declared to be asked this.
    pub fn needs(&self) -> Ability {
        let about_tools = |block| matches!(block, &Content::ToolUse(_) | &Content::ToolResult(_));
        let mut blocks = self.messages.iter().flat_map(|message| message.content.iter());
        if self.tools.is_some() || self.tool_choice.is_some() || blocks.any(about_tools) {
            Ability::SamplingWithTools
        } else {
            Ability::Sampling
        }
    }
}

impl SampleResult {
    /// What `model` answered.
    pub fn answer(model: impl Into<String>, content: impl Into<Blocks>) -> Self {
        Self::new(Role::Assistant, content, model)
    }

    /// The text, a line for each block. Fails on content that is not text.
    pub fn text(&self) -> Result<String, UnexpectedResult> {
        only_text(&self.content)
    }

    /// The calls that the model wishes for.
    pub fn tool_uses(&self) -> impl Iterator<Item = &ToolUse> {
        self.content.iter().filter_map(|block| match block {
            Content::ToolUse(wish) => Some(&**wish),
            _ => None,
        })
    }
}

/// The content of a sampled message, which the wire writes as one block or as a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blocks {
    blocks: Vec<Content>,
    listed: bool,
}

impl<T: Into<Content>> From<T> for Blocks {
    fn from(block: T) -> Self {
        Self { blocks: vec![block.into()], listed: false }
    }
}

impl From<Vec<Content>> for Blocks {
    fn from(blocks: Vec<Content>) -> Self {
        Self { blocks, listed: true }
    }
}

impl Deref for Blocks {
    type Target = Vec<Content>;

    fn deref(&self) -> &Vec<Content> {
        &self.blocks
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut Vec<Content> {
        &mut self.blocks
    }
}

impl Serialize for Blocks {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.blocks[..] {
            [block] if !self.listed => block.serialize(to),
            blocks => blocks.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Blocks {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let blocks = match Value::deserialize(from)? {
            list @ Value::Array(_) => serde_json::from_value::<Vec<Content>>(list).map(Self::from),
            block => serde_json::from_value::<Content>(block).map(Self::from),
        };
        blocks.map_err(D::Error::custom)
    }
}
