use super::object;
use crate::{JsonObject, Revision};

object! {
    /// What a client can do for a server.
    pub struct ClientCapabilities {
        optional {
            /// It can ask its user.
            elicitation: ElicitationCapability,
            /// It can ask a model.
            sampling: SamplingCapability,
            /// It can list roots.
            roots: ListCapability,
            /// Settings by extension id.
            extensions: JsonObject,
            /// Settings of features outside the specification.
            experimental: JsonObject,
        }
    }

    /// The ways in which a client can ask its user. With neither set, it can show forms.
    pub struct ElicitationCapability {
        optional {
            /// It can show forms.
            form: JsonObject,
            /// It can send the user to a URL.
            url: JsonObject,
        }
    }

    /// What a client's sampling can do beyond plain messages.
    pub struct SamplingCapability {
        optional {
            /// It honours `includeContext`.
            context: JsonObject,
            /// Its model can use tools.
            tools: JsonObject,
        }
    }

    /// What a server offers.
    pub struct ServerCapabilities {
        optional {
            /// It has tools.
            tools: ListCapability,
            /// It has resources.
            resources: ResourcesCapability,
            /// It has prompts.
            prompts: ListCapability,
            /// It completes arguments.
            completions: JsonObject,
            /// It sends log messages.
            logging: JsonObject,
            /// Settings by extension id.
            extensions: JsonObject,
            /// Settings of features outside the specification.
            experimental: JsonObject,
        }
    }

    /// A list that a peer offers.
    pub struct ListCapability {
        optional {
            /// Whether changes of the list are announced.
            list_changed: bool,
        }
    }

    /// A server's resources.
    pub struct ResourcesCapability {
        optional {
            /// Whether changes of the list are announced.
            list_changed: bool,
            /// Whether a client can follow one resource.
            subscribe: bool,
        }
    }
}

/// One thing that a server may ask of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Showing a form to the user.
    Form,
    /// Sending the user to a URL.
    Url,
    /// Asking a model.
    Sampling,
    /// Asking a model that may use tools.
    SamplingWithTools,
    /// Listing roots.
    Roots,
}

impl Ability {
    /// The first revision that has it.
    pub fn since(self) -> Revision {
        match self {
            Self::Sampling | Self::Roots => Revision::V2024_11_05,
            Self::Form => Revision::V2025_06_18,
            Self::Url | Self::SamplingWithTools => Revision::V2025_11_25,
        }
    }

    /// Its path among the capabilities.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Form => "elicitation",
            Self::Url => "elicitation.url",
            Self::Sampling => "sampling",
            Self::SamplingWithTools => "sampling.tools",
            Self::Roots => "roots",
        }
    }
}

impl ClientCapabilities {
    /// Whether these declare `ability`.
    pub fn has(&self, ability: Ability) -> bool {
        let (elicitation, sampling) = (self.elicitation.as_ref(), self.sampling.as_ref());
        match ability {
            Ability::Form => elicitation.is_some_and(|by| by.form.is_some() || by.url.is_none()),
            Ability::Url => elicitation.is_some_and(|by| by.url.is_some()),
            Ability::Sampling => sampling.is_some(),
            Ability::SamplingWithTools => sampling.is_some_and(|with| with.tools.is_some()),
            Ability::Roots => self.roots.is_some(),
        }
    }

    /// Declares `ability` as well.
    pub fn with(mut self, ability: Ability) -> Self {
        let declared = Some(JsonObject::new());
        match ability {
            Ability::Form => self.elicitation.get_or_insert_default().form = declared,
            Ability::Url => self.elicitation.get_or_insert_default().url = declared,
            Ability::Sampling => _ = self.sampling.get_or_insert_default(),
            Ability::SamplingWithTools => self.sampling.get_or_insert_default().tools = declared,
            Ability::Roots => _ = self.roots.get_or_insert_default(),
        }
        self
    }
}
