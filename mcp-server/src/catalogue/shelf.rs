//! The entries of one kind, in the order of their registration, with their encoded lists.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use tandem_mcp_core::mirror::ParamHeader;
use tandem_mcp_core::protocol::{PromptInfo, ResourceInfo, ResourceTemplateInfo, ToolInfo};
use tandem_mcp_core::{Adapt, RawJson, Revision};

use super::List;
use crate::entry::{Guards, PromptEntry, ResourceEntry, TemplateEntry, ToolEntry};
use crate::middleware::Chain;
use crate::{Access, Caller, Item, Server};

/// An entry that a list shows.
pub(crate) trait Listed: Clone {
    type Info: Adapt + Clone + Serialize;
    /// What is worked out from the entry once, rather than for each call.
    type Prepared: Clone;
    const NOUN: &str;
    /// The member of the list's result that holds the items.
    const MEMBER: &str;
    const LIST: List;

    fn key(&self) -> &str;
    fn info(&self) -> &Self::Info;
    fn item(&self) -> Item<'_>;
    fn guards(&self) -> &Guards;
    fn prepare(&self) -> Self::Prepared;

    fn has_argument(&self, _name: &str) -> bool {
        false
    }

    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Registered<E: Listed> {
    pub(crate) entry: E,
    pub(crate) prepared: E::Prepared,
    /// Its place in the list, which a cursor names. It stays the same as others come and go.
    pub(crate) position: u64,
    /// The middleware of the mounted servers on the way to it, and then its own.
    pub(crate) chain: Chain,
}

impl<E: Listed> Registered<E> {
    pub(crate) fn own(entry: E) -> Self {
        Self { prepared: entry.prepare(), entry, position: 0, chain: Chain::new() }
    }

    /// What the server's guards and the entry's own say of the entry, and of `uri` within it.
    pub(crate) fn access(&self, server: &Server, caller: &Caller, uri: Option<&str>) -> Access {
        let guards = server.0.home.guards.iter().chain(self.entry.guards());
        match uri {
            Some(uri) => Access::of(guards, caller, &[self.entry.item(), Item::Resource(uri)]),
            None => Access::of(guards, caller, &[self.entry.item()]),
        }
    }

    pub(crate) fn is_guarded(&self, server: &Server) -> bool {
        !(server.0.home.guards.is_empty() && self.entry.guards().is_empty())
    }
}

pub(crate) struct Shelf<E: Listed> {
    entries: foldhash::HashMap<String, Arc<Registered<E>>>,
    next_position: u64,
    /// One for each revision, made when first asked for and dropped on any change.
    listings: [OnceLock<Arc<Listing<E>>>; Revision::ALL.len()],
}

/// A shelf as one revision's list shows it.
pub(crate) struct Listing<E: Listed> {
    pub(crate) items: Vec<(Arc<Registered<E>>, RawJson)>,
    /// Whether some entry has guards of its own.
    pub(crate) guarded: bool,
    /// For a list that is the same for every caller.
    pub(crate) first_page: OnceLock<RawJson>,
}

impl<E: Listed> Default for Shelf<E> {
    fn default() -> Self {
        Self { entries: HashMap::default(), next_position: 0, listings: Default::default() }
    }
}

impl<E: Listed> Shelf<E> {
    pub(crate) fn get(&self, key: &str) -> Option<Arc<Registered<E>>> {
        self.entries.get(key).cloned()
    }

    /// In no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Registered<E>>> {
        self.entries.values()
    }

    pub(super) fn in_order(&self) -> impl Iterator<Item = &Arc<Registered<E>>> {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_unstable_by_key(|registered| registered.position);
        entries.into_iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn listing(&self, revision: Revision) -> Arc<Listing<E>> {
        let make = || {
            let encoded = |registered: &Arc<Registered<E>>| {
                (registered.clone(), encode(registered.entry.info().clone(), revision))
            };
            Arc::new(Listing {
                items: self.in_order().map(encoded).collect(),
                guarded: self.iter().any(|registered| !registered.entry.guards().is_empty()),
                first_page: OnceLock::new(),
            })
        };
        self.listings[revision as usize].get_or_init(make).clone()
    }

    /// Checks that `entry` can join, after the `earlier` ones of the same change.
    pub(super) fn check<'a>(
        &self,
        entry: &'a E,
        earlier: &mut HashMap<&'a str, &'a E>,
    ) -> Result<(), String> {
        let (noun, key) = (E::NOUN, entry.key());
        if self.entries.contains_key(key) || earlier.insert(key, entry).is_some() {
            return Err(format!("the {noun} `{key}` is defined twice; rename or remove one"));
        }
        entry.check().map_err(|problem| format!("the {noun} `{key}` is invalid: {problem}"))
    }

    pub(super) fn check_argument(
        &self,
        key: &str,
        argument: &str,
        earlier: &HashMap<&str, &E>,
    ) -> Result<(), String> {
        let known = self.entries.get(key).map(|registered| &registered.entry);
        let problem = match known.or(earlier.get(key).copied()) {
            Some(entry) if entry.has_argument(argument) => return Ok(()),
            Some(_) => "has no such argument",
            None => "is not defined",
        };
        Err(format!("a completer is for `{argument}` of the {} `{key}`, which {problem}", E::NOUN))
    }

    pub(super) fn insert(&mut self, mut registered: Registered<E>) -> List {
        registered.position = self.next_position;
        self.next_position += 1;
        self.listings = Default::default();
        self.entries.insert(registered.entry.key().to_owned(), Arc::new(registered));
        E::LIST
    }

    pub(super) fn get_mut(&mut self, key: &str) -> Option<&mut E> {
        self.entries.get_mut(key).map(|registered| &mut Arc::make_mut(registered).entry)
    }

    pub(super) fn remove(&mut self, key: &str) -> bool {
        self.listings = Default::default();
        self.entries.remove(key).is_some()
    }
}

pub(crate) fn encode(mut info: impl Adapt + Serialize, revision: Revision) -> RawJson {
    info.adapt(revision);
    RawJson::object(|item| _ = item.flatten(&info))
}

#[derive(Clone)]
pub(crate) struct PreparedTool {
    pub(crate) param_headers: Vec<ParamHeader>,
    pub(crate) wraps_output: bool,
}

impl Listed for ToolEntry {
    type Info = ToolInfo;
    type Prepared = PreparedTool;
    const NOUN: &str = "tool";
    const MEMBER: &str = "tools";
    const LIST: List = List::Tools;

    fn key(&self) -> &str {
        &self.info.name
    }

    fn info(&self) -> &ToolInfo {
        &self.info
    }

    fn item(&self) -> Item<'_> {
        Item::Tool(&self.info)
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn prepare(&self) -> PreparedTool {
        let param_headers = ParamHeader::all_in(&self.info.input_schema).unwrap_or_default();
        PreparedTool { param_headers, wraps_output: self.info.wraps_output() }
    }

    /// See [tool names](https://modelcontextprotocol.io/specification/2026-07-28/server/tools#tool-names).
    fn check(&self) -> Result<(), String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        if !(1..=128).contains(&self.key().len()) || !self.key().bytes().all(allowed) {
            return Err("a name has 1 to 128 ASCII letters, digits, `_`, `-` or `.`".to_owned());
        }
        ParamHeader::all_in(&self.info.input_schema).map(drop)
    }
}

impl Listed for PromptEntry {
    type Info = PromptInfo;
    type Prepared = ();
    const NOUN: &str = "prompt";
    const MEMBER: &str = "prompts";
    const LIST: List = List::Prompts;

    fn key(&self) -> &str {
        &self.info.name
    }

    fn info(&self) -> &PromptInfo {
        &self.info
    }

    fn item(&self) -> Item<'_> {
        Item::Prompt(&self.info)
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn prepare(&self) {}

    fn has_argument(&self, name: &str) -> bool {
        self.info.arguments.iter().flatten().any(|argument| argument.name == name)
    }
}

impl Listed for ResourceEntry {
    type Info = ResourceInfo;
    type Prepared = ();
    const NOUN: &str = "resource";
    const MEMBER: &str = "resources";
    const LIST: List = List::Resources;

    fn key(&self) -> &str {
        &self.info.uri
    }

    fn info(&self) -> &ResourceInfo {
        &self.info
    }

    fn item(&self) -> Item<'_> {
        Item::Resource(&self.info.uri)
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn prepare(&self) {}
}

impl Listed for TemplateEntry {
    type Info = ResourceTemplateInfo;
    type Prepared = ();
    const NOUN: &str = "resource template";
    const MEMBER: &str = "resourceTemplates";
    const LIST: List = List::Resources;

    fn key(&self) -> &str {
        &self.info.uri_template
    }

    fn info(&self) -> &ResourceTemplateInfo {
        &self.info
    }

    fn item(&self) -> Item<'_> {
        Item::Template(&self.info)
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn prepare(&self) {}

    fn has_argument(&self, name: &str) -> bool {
        self.template.variables().any(|variable| variable == name)
    }
}
