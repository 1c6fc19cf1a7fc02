use std::collections::BTreeMap;

use super::{object, open_enum};

object! {
    /// The parameters of `completion/complete`.
    pub struct CompleteRequest {
        required {
            /// The prompt or template whose argument is being typed.
            #[serde(rename = "ref")]
            reference: Reference,
            /// That argument.
            argument: PartialArgument,
        }
        optional {
            /// What the user has filled in already.
            context: CompletionContext,
        }
    }

    /// A prompt or a resource template.
    pub struct Reference {
        required {
            /// Which of the two.
            #[serde(rename = "type")]
            kind: ReferenceKind,
        }
        optional {
            /// The prompt's name.
            name: String,
            /// The URI template.
            uri: String,
        }
    }

    /// An argument that the user is typing.
    pub struct PartialArgument {
        required {
            /// Its name.
            name: String,
        }
        defaulted {
            /// What has been typed so far.
            value: String,
        }
    }

    /// The arguments that the user has filled in already.
    pub struct CompletionContext {
        optional {
            /// Their values by name.
            arguments: BTreeMap<String, String>,
        }
    }

    /// The result of `completion/complete`.
    pub struct CompleteResult {
        defaulted {
            /// The suggestions.
            completion: Completion,
        }
    }

    /// Suggestions for an argument. The encoder keeps the first 100, as the protocol demands.
    pub struct Completion {
        defaulted {
            /// The suggestions, best first.
            values: Vec<String>,
        }
        optional {
            /// How many there are in all.
            #[serde(deserialize_with = "crate::json::lenient::optional_integer")]
            total: i64,
            /// Whether there are more than these.
            has_more: bool,
        }
    }
}

open_enum! {
    /// What a [`Reference`] refers to.
    #[derive(Default)]
    pub enum ReferenceKind {
        #[default]
        Prompt = "ref/prompt",
        Resource = "ref/resource",
    }
}

impl Reference {
    /// A prompt, by its name.
    pub fn prompt(name: impl Into<String>) -> Self {
        Self::new(ReferenceKind::Prompt).name(name)
    }

    /// A resource template, by its URI template.
    pub fn resource(uri_template: impl Into<String>) -> Self {
        Self::new(ReferenceKind::Resource).uri(uri_template)
    }
}
