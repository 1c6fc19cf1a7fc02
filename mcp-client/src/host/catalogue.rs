//! What the servers offer, after filters and the lock have had their say.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_mcp_core::protocol::{PromptInfo, ResourceInfo, ResourceTemplateInfo, ToolInfo};
use tandem_mcp_transport::Error;

use super::lock::{Definitions, Difference, Kind};
use super::member::Member;
use super::{ServerConfig, names};

/// What a host's servers offer at one moment, in the order of the config.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Catalogue {
    /// The tools, under the host's names and without injected arguments.
    pub tools: Vec<Offer<ToolInfo>>,
    /// The prompts, under the host's names.
    pub prompts: Vec<Offer<PromptInfo>>,
    /// The resources.
    pub resources: Vec<Offer<ResourceInfo>>,
    /// The resource templates.
    pub resource_templates: Vec<Offer<ResourceTemplateInfo>>,
    /// The servers' advice for the model.
    pub instructions: Vec<Offer<String>>,
    /// What is not offered because it differs from the lock.
    pub withheld: Vec<Difference>,
    /// Why servers, or some of their lists, are missing.
    pub failures: Vec<Failure>,
}

/// A definition as the model should see it, which this dereferences to, and where it is from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Offer<T> {
    /// The server's name in the config.
    pub server: String,
    /// The name, URI or URI template that the server gives it.
    pub own_name: String,
    /// The definition.
    pub info: T,
}

/// Why a server cannot be used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The server's name in the config.
    pub server: String,
    /// The cause.
    pub error: Error,
}

/// One server's lists.
#[derive(Clone, Default)]
pub(super) struct Shelves {
    pub(super) tools: Arc<Shelf<ToolInfo>>,
    pub(super) prompts: Arc<Shelf<PromptInfo>>,
    pub(super) resources: Arc<Shelf<ResourceInfo>>,
    pub(super) templates: Arc<Shelf<ResourceTemplateInfo>>,
    pub(super) instructions: Arc<Shelf<String>>,
}

#[derive(Default)]
pub(super) struct Shelf<T> {
    /// What it was stocked from.
    listed: Vec<T>,
    pub(super) offers: Vec<Arc<Offer<T>>>,
    pub(super) withheld: Vec<Difference>,
    /// As the server gave them, for the lock.
    pub(super) definitions: BTreeMap<String, Value>,
    pub(super) failure: Option<Error>,
}

/// Something that a server lists.
pub(super) trait Listed: Clone + Default + PartialEq + Serialize + DeserializeOwned {
    const KIND: Kind;

    fn key(&self) -> &str;

    fn shelf(shelves: &Shelves) -> &Arc<Shelf<Self>>;

    fn shelf_mut(shelves: &mut Shelves) -> &mut Arc<Shelf<Self>>;

    fn is_wanted(&self, _: &ServerConfig) -> bool {
        true
    }

    /// Drops what changes with the content, which no review could keep up with.
    fn steady(&mut self) {}

    /// Makes it what the model should see.
    fn present(&mut self, _: &Member) {}
}

impl<T: Listed> Shelf<T> {
    pub(super) fn stock(member: &Member, listed: Result<Vec<T>, Error>) -> Self {
        let mut shelf = match listed {
            Ok(listed) => Self { listed, ..Self::default() },
            Err(failure) => return Self { failure: Some(failure), ..Self::default() },
        };
        let (server, mut taken) = (&member.name, HashSet::new());
        let is_wanted = |info: &&T| member.config.as_ref().is_ok_and(|it| info.is_wanted(it));
        for mut info in shelf.listed.iter().filter(is_wanted).cloned() {
            let own_name = info.key().to_owned();
            let Ok((definition, steady)) = canonical(info.clone()) else {
                tracing::warn!(server, name = own_name, "a definition cannot be read");
                continue;
            };
            let lock = member.settings.lock.as_ref();
            let difference =
                lock.and_then(|lock| lock.compare(server, T::KIND, &own_name, Some(&definition)));
            shelf.definitions.insert(own_name.clone(), definition);
            if let Some(difference) = difference {
                shelf.withheld.push(difference);
                continue;
            }
            if lock.is_some() {
                // The server's own text could hold more than was compared, under a repeated key.
                info = steady;
            }
            info.present(member);
            if taken.insert(info.key().to_owned()) {
                shelf.offers.push(Arc::new(Offer { server: server.clone(), own_name, info }));
            }
        }
        shelf
    }

    pub(super) fn is_stocked_from(&self, listed: &[T]) -> bool {
        self.failure.is_none() && self.listed == listed
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.definitions == other.definitions && self.failure.is_some() == other.failure.is_some()
    }

    fn add_to(&self, server: &str, catalogue: &mut Catalogue) -> Vec<Offer<T>> {
        catalogue.withheld.extend_from_slice(&self.withheld);
        let failure = self.failure.clone().map(|error| Failure { server: server.into(), error });
        catalogue.failures.extend(failure);
        self.offers.iter().map(|offer| Offer::clone(offer)).collect()
    }

    fn pinned(&self) -> Option<(Kind, BTreeMap<String, Value>)> {
        (!self.definitions.is_empty()).then(|| (T::KIND, self.definitions.clone()))
    }
}

fn canonical<T: Listed>(mut info: T) -> serde_json::Result<(Value, T)> {
    info.steady();
    let mut definition = serde_json::to_value(info)?;
    definition.sort_all_objects();
    let info = serde_json::from_str(&definition.to_string())?;
    Ok((definition, info))
}

impl Shelves {
    pub(super) fn add_to(&self, server: &str, all: &mut Catalogue) {
        let tools = self.tools.add_to(server, all);
        let prompts = self.prompts.add_to(server, all);
        let resources = self.resources.add_to(server, all);
        let templates = self.templates.add_to(server, all);
        let instructions = self.instructions.add_to(server, all);
        all.tools.extend(tools);
        all.prompts.extend(prompts);
        all.resources.extend(resources);
        all.resource_templates.extend(templates);
        all.instructions.extend(instructions);
    }

    pub(super) fn has_failure(&self) -> bool {
        let Self { tools, prompts, resources, templates, .. } = self;
        [&tools.failure, &prompts.failure, &resources.failure, &templates.failure]
            .into_iter()
            .any(Option::is_some)
    }

    pub(super) fn definitions(&self) -> Definitions {
        let Self { tools, prompts, resources, templates, instructions } = self;
        let lists = [tools.pinned(), prompts.pinned(), resources.pinned(), templates.pinned()];
        lists.into_iter().chain([instructions.pinned()]).flatten().collect()
    }
}

/// The items of [`Listed`] that say where a type is kept and what names it.
macro_rules! kept {
    ($kind:ident in $shelf:ident by $key:ident) => {
        const KIND: Kind = Kind::$kind;

        fn key(&self) -> &str {
            &self.$key
        }

        fn shelf(shelves: &Shelves) -> &Arc<Shelf<Self>> {
            &shelves.$shelf
        }

        fn shelf_mut(shelves: &mut Shelves) -> &mut Arc<Shelf<Self>> {
            &mut shelves.$shelf
        }
    };
}

impl Listed for ToolInfo {
    kept!(Tools in tools by name);

    fn is_wanted(&self, config: &ServerConfig) -> bool {
        config.allows(&self.name)
    }

    fn present(&mut self, member: &Member) {
        self.name = names::qualified(&member.prefix, &self.name);
        self.input_schema = member.injected.hide_in(&self.input_schema);
    }
}

impl Listed for PromptInfo {
    kept!(Prompts in prompts by name);

    fn present(&mut self, member: &Member) {
        self.name = names::qualified(&member.prefix, &self.name);
    }
}

impl Listed for ResourceInfo {
    kept!(Resources in resources by uri);

    fn steady(&mut self) {
        self.size = None;
        self.annotations.iter_mut().for_each(|hints| hints.last_modified = None);
    }
}

impl Listed for ResourceTemplateInfo {
    kept!(ResourceTemplates in templates by uri_template);
}

impl Listed for String {
    const KIND: Kind = Kind::Texts;

    fn key(&self) -> &str {
        "instructions"
    }

    fn shelf(shelves: &Shelves) -> &Arc<Shelf<Self>> {
        &shelves.instructions
    }

    fn shelf_mut(shelves: &mut Shelves) -> &mut Arc<Shelf<Self>> {
        &mut shelves.instructions
    }
}

impl<T> Deref for Offer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.info
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "server {:?}: {}", self.server, self.error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.error.kind(), failure.to_string())
    }
}
