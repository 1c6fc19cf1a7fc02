use super::{Content, Icon, Role, object};
use crate::RawJson;

object! {
    /// A prompt as a server lists it.
    pub struct PromptInfo {
        required {
            /// The name to get it by.
            name: String,
        }
        optional {
            /// The name for people.
            title: String,
            /// What it is for.
            description: String,
            /// What the user fills in.
            arguments: Vec<PromptArgument>,
            /// Its icons.
            icons: Vec<Icon>,
        }
    }

    /// One argument of a prompt.
    pub struct PromptArgument {
        required {
            /// The name for programs.
            name: String,
        }
        optional {
            /// The name for people.
            title: String,
            /// What it means.
            description: String,
            /// Whether it must be given.
            required: bool,
        }
    }

    /// One page of `prompts/list`.
    pub struct ListPromptsResult {
        defaulted {
            /// The prompts on this page.
            prompts: Vec<PromptInfo>,
        }
        optional {
            /// Where the next page starts.
            next_cursor: String,
        }
    }

    /// The parameters of `prompts/get`.
    pub struct GetPromptRequest {
        required {
            /// The prompt's name.
            name: String,
        }
        optional {
            /// An object of strings.
            arguments: RawJson,
        }
    }

    /// The result of `prompts/get`.
    pub struct GetPromptResult {
        defaulted {
            /// The conversation to start from.
            messages: Vec<PromptMessage>,
        }
        optional {
            /// What it is for.
            description: String,
        }
    }

    /// One message of a prompt.
    pub struct PromptMessage {
        required {
            /// Who says it.
            role: Role,
            /// What is said.
            content: Content,
        }
    }
}

impl PromptMessage {
    /// A message from the user.
    pub fn user(content: impl Into<Content>) -> Self {
        Self::new(Role::User, content)
    }

    /// A message from the model.
    pub fn assistant(content: impl Into<Content>) -> Self {
        Self::new(Role::Assistant, content)
    }
}
