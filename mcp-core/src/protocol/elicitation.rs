use super::{Ability, object, open_enum};
use crate::{JsonObject, RawJson};

object! {
    /// The parameters of `elicitation/create`: a form to fill in, or a URL to visit.
    pub struct ElicitRequest {
        required {
            /// Why the server asks.
            message: String,
        }
        optional {
            /// How it asks; a form when absent.
            mode: ElicitMode,
            /// The form, as a flat JSON Schema whose properties are in the order to show them.
            requested_schema: RawJson,
            /// The URL to visit.
            url: String,
            /// The id that the completion notice will name (2025-11-25 only).
            elicitation_id: String,
        }
    }

    /// The result of `elicitation/create`.
    pub struct ElicitResult {
        required {
            /// What the user did.
            action: ElicitAction,
        }
        optional {
            /// The accepted form's values.
            content: JsonObject,
        }
    }
}

open_enum! {
    /// How a server asks the user.
    pub enum ElicitMode {
        Form = "form",
        Url = "url",
    }

    /// What the user did with a question: agreed, said no, or dismissed it.
    #[derive(Default)]
    pub enum ElicitAction {
        Accept = "accept",
        Decline = "decline",
        #[default]
        Cancel = "cancel",
    }
}

impl ElicitRequest {
    /// Asks the user to fill in a form.
    pub fn form(message: impl Into<String>, schema: impl Into<RawJson>) -> Self {
        Self::new(message).mode(ElicitMode::Form).requested_schema(schema)
    }

    /// Asks the user to visit a URL.
    pub fn visit(message: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(message).mode(ElicitMode::Url).url(url)
    }

    /// What a client must have declared to be asked this.
    pub fn needs(&self) -> Ability {
        if self.mode == Some(ElicitMode::Url) { Ability::Url } else { Ability::Form }
    }
}

impl ElicitResult {
    /// The user agreed, with these values. Anything but an object stands for no values.
    pub fn accept(values: impl Into<serde_json::Value>) -> Self {
        match values.into() {
            serde_json::Value::Object(values) => Self::new(ElicitAction::Accept).content(values),
            _ => Self::new(ElicitAction::Accept),
        }
    }

    /// The user said no.
    pub fn decline() -> Self {
        Self::new(ElicitAction::Decline)
    }

    /// The user dismissed the question.
    pub fn cancel() -> Self {
        Self::new(ElicitAction::Cancel)
    }
}
