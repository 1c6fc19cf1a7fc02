//! One server's lists, as the host offers them.
//!
//! A list is immutable. A change builds a new one, so readers hold an `Arc` rather than a lock.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use tandem_mcp_core::protocol::{PromptInfo, ResourceInfo, ResourceTemplateInfo, ToolInfo};
use tandem_mcp_transport::Error;

use super::definition::Definition;
use super::policy::Policy;
use super::{Catalogue, Failure, Offer, Warning};
use crate::Listing;
use crate::host::kind::DefinitionKind;
use crate::host::lock::{Difference, ServerDefinitions};

/// The outcome of a search in a list: something to use, something withheld, or nothing.
pub(in crate::host) type Lookup<T> = Option<Result<T, Difference>>;

/// One list of one server, after its [`Policy`] has been applied.
#[derive(Default)]
pub(in crate::host) struct ServerList<T> {
    /// The server's answer, or `None` if it has given none.
    listing: Option<Listing<T>>,
    /// The names or URIs that belong to this server.
    ///
    /// They outlast a failure, so that no other server can take over a resource during an outage.
    /// With a lock, only what was reviewed counts.
    claims: Vec<String>,
    offers: Vec<Arc<Offer<T>>>,
    /// The position of each offer, by the host's name for it and by its server's.
    by_key: HashMap<String, usize>,
    by_own_name: HashMap<String, usize>,
    withheld: Vec<Difference>,
    /// The definitions in the form that a lock records, by the server's own names.
    definitions: BTreeMap<String, Value>,
    warnings: Vec<String>,
    failure: Option<Error>,
}

impl<T: Definition> ServerList<T> {
    /// Applies the filters, the lock and the naming rules to a server's answer.
    pub(in crate::host) fn new(policy: &Policy, listing: Listing<T>) -> Self {
        let mut list = Self::default();
        list.warnings.extend(listing.omissions.iter().map(ToString::to_string));
        if !policy.is_pinned() {
            list.claims.extend(listing.omissions.iter().filter_map(|it| it.name.clone()));
        }
        let Ok(config) = &policy.config else { return list };
        list.warnings.extend(T::filter_warnings(&listing.items, config));
        for item in listing.items.iter().filter(|item| item.is_allowed_by(config)) {
            let Some(mut info) = list.admit(policy, item) else { continue };
            info.apply(policy);
            if !list.by_key.contains_key(info.key()) {
                let own_name = item.key().to_owned();
                list.by_key.insert(info.key().to_owned(), list.offers.len());
                list.by_own_name.entry(own_name.clone()).or_insert(list.offers.len());
                list.offers.push(Arc::new(Offer { server: policy.server.clone(), own_name, info }));
            } else {
                list.leave_out(item, format!("another has the name {:?}", info.key()));
            }
        }
        list.listing = Some(listing);
        list
    }

    /// Returns a list that offers nothing and keeps this one's claims.
    pub(in crate::host) fn emptied(&self, failure: Option<Error>) -> Self {
        Self { claims: self.claims.clone(), failure, ..Self::default() }
    }

    /// Returns the first offer that `is_offer` accepts, or else the first withheld definition whose
    /// own name `is_withheld` accepts.
    pub(in crate::host) fn find(
        &self,
        is_offer: impl Fn(&Offer<T>) -> bool,
        is_withheld: impl Fn(&str) -> bool,
    ) -> Lookup<Arc<Offer<T>>> {
        self.or_withheld(self.offers.iter().find(|offer| is_offer(offer)), is_withheld)
    }

    /// Does the same as [`find`](Self::find) for the first offer that the host calls `key`, or that
    /// its server calls `own_name`. It takes no longer in a long list.
    pub(in crate::host) fn find_named(
        &self,
        key: Option<&str>,
        own_name: Option<&str>,
        is_withheld: impl Fn(&str) -> bool,
    ) -> Lookup<Arc<Offer<T>>> {
        let by_key = key.and_then(|key| self.by_key.get(key));
        let by_own_name = own_name.and_then(|name| self.by_own_name.get(name));
        let position = by_key.into_iter().chain(by_own_name).min();
        self.or_withheld(position.map(|&position| &self.offers[position]), is_withheld)
    }

    fn or_withheld(
        &self,
        offer: Option<&Arc<Offer<T>>>,
        is_withheld: impl Fn(&str) -> bool,
    ) -> Lookup<Arc<Offer<T>>> {
        let withheld = || self.withheld.iter().find(|it| is_withheld(it.name())).cloned().map(Err);
        offer.cloned().map(Ok).or_else(withheld)
    }

    /// Whether one of the offered tools has a view with this URI.
    pub(in crate::host) fn has_view(&self, uri: &str) -> bool {
        self.offers.iter().any(|offer| offer.view_uri() == Some(uri))
    }

    /// Whether the server claims a name or URI that `matches` accepts.
    pub(in crate::host) fn claims(&self, matches: impl Fn(&str) -> bool) -> bool {
        self.claims.iter().any(|claim| matches(claim))
    }

    /// Returns a definition as the server gave it.
    pub(in crate::host) fn definition(&self, own_name: &str) -> Option<&Value> {
        self.definitions.get(own_name)
    }

    /// Returns the server's answer before filters and the lock, or `None` if it has given none.
    pub(in crate::host) fn listing(&self) -> Option<&Listing<T>> {
        self.listing.as_ref()
    }

    pub(in crate::host) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether replacing one list with the other is no change to the catalogue.
    pub(in crate::host) fn is_equivalent_to(&self, other: &Self) -> bool {
        self.definitions == other.definitions
            && self.warnings == other.warnings
            && self.failure.is_some() == other.failure.is_some()
    }

    /// Records a definition and compares it with the lock. Returns what may be offered of it.
    fn admit(&mut self, policy: &Policy, item: &T) -> Option<T> {
        let (definition, decoded) = match canonical(item.clone()) {
            Ok(canonical) => canonical,
            Err(cause) => {
                self.leave_out(item, cause);
                return None;
            }
        };
        let own_name = item.key();
        let difference = policy.difference(T::KIND, own_name, &definition);
        self.definitions.insert(own_name.to_owned(), definition);
        if !difference.as_ref().is_some_and(Difference::is_new) {
            self.claims.push(own_name.to_owned());
        }
        if let Some(difference) = difference {
            self.withheld.push(difference);
            return None;
        }
        // A pinned host offers exactly what it has compared. The server's own text could hold more,
        // under a repeated key.
        Some(if policy.is_pinned() { decoded } else { item.clone() })
    }

    fn leave_out(&mut self, item: &T, cause: impl fmt::Display) {
        self.warnings.push(format!("the {} {:?} is left out: {cause}", T::KIND.noun(), item.key()));
    }
}

/// Returns a definition as the JSON that a lock records, and that JSON decoded again.
fn canonical<T: Definition>(mut info: T) -> serde_json::Result<(Value, T)> {
    info.remove_volatile_fields();
    let mut definition = serde_json::to_value(info)?;
    definition.sort_all_objects();
    let info = serde_json::from_str(&definition.to_string())?;
    Ok((definition, info))
}

/// All lists of one server, in the order of [`DefinitionKind::index`].
#[derive(Clone)]
pub(in crate::host) struct ServerLists([Arc<dyn AnyList>; 5]);

impl Default for ServerLists {
    fn default() -> Self {
        Self([
            Arc::new(ServerList::<ToolInfo>::default()),
            Arc::new(ServerList::<PromptInfo>::default()),
            Arc::new(ServerList::<ResourceInfo>::default()),
            Arc::new(ServerList::<ResourceTemplateInfo>::default()),
            Arc::new(ServerList::<String>::default()),
        ])
    }
}

impl ServerLists {
    pub(in crate::host) fn get<T: Definition>(&self) -> Arc<ServerList<T>> {
        let list: Arc<dyn Any + Send + Sync> = self.0[T::KIND.index()].clone();
        list.downcast().expect("each list is stored at the index of its kind")
    }

    /// Stores a list, and returns the one that it replaces.
    pub(in crate::host) fn replace<T: Definition>(
        &mut self,
        list: Arc<ServerList<T>>,
    ) -> Arc<ServerList<T>> {
        let previous = self.get();
        self.0[T::KIND.index()] = list;
        previous
    }

    /// Returns the lists of a server that is down: they offer nothing, and keep their claims.
    pub(in crate::host) fn emptied(&self) -> Self {
        Self(self.0.each_ref().map(|list| list.only_claims()))
    }

    pub(in crate::host) fn add_to(&self, server: &str, catalogue: &mut Catalogue) {
        for list in &self.0 {
            list.add_to(server, catalogue);
        }
    }

    /// Whether there is anything to call, get or read. Instructions do not count.
    pub(in crate::host) fn offers_anything(&self) -> bool {
        self.offers_any_of(&DefinitionKind::LISTS)
    }

    pub(in crate::host) fn offers_any_of(&self, kinds: &[DefinitionKind]) -> bool {
        kinds.iter().any(|kind| self.0[kind.index()].has_offers())
    }

    /// Returns a failure for each list that the server has failed to give.
    pub(in crate::host) fn failures(&self, server: &str) -> Vec<Failure> {
        let failure = |list: &Arc<dyn AnyList>| {
            let error = list.failure()?.clone();
            Some(Failure { server: server.into(), error, list: Some(list.kind()) })
        };
        self.0.iter().filter_map(failure).collect()
    }

    /// Returns the server's entry for a lock, which has no empty sections.
    pub(in crate::host) fn definitions(&self) -> ServerDefinitions {
        let lists = self.0.iter().filter(|list| !list.definitions().is_empty());
        lists.map(|list| (list.kind(), list.definitions().clone())).collect()
    }
}

/// A [`ServerList`] of any type of definition.
trait AnyList: Any + Send + Sync {
    fn kind(&self) -> DefinitionKind;

    fn has_offers(&self) -> bool;

    fn failure(&self) -> Option<&Error>;

    fn definitions(&self) -> &BTreeMap<String, Value>;

    fn only_claims(&self) -> Arc<dyn AnyList>;

    fn add_to(&self, server: &str, catalogue: &mut Catalogue);
}

impl<T: Definition> AnyList for ServerList<T> {
    fn kind(&self) -> DefinitionKind {
        T::KIND
    }

    fn has_offers(&self) -> bool {
        !self.offers.is_empty()
    }

    fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    fn definitions(&self) -> &BTreeMap<String, Value> {
        &self.definitions
    }

    fn only_claims(&self) -> Arc<dyn AnyList> {
        Arc::new(self.emptied(None))
    }

    fn add_to(&self, server: &str, catalogue: &mut Catalogue) {
        T::offers_in(catalogue).extend(self.offers.iter().map(|offer| Offer::clone(offer)));
        catalogue.withheld.extend_from_slice(&self.withheld);
        let warning = |message| Warning { server: Some(server.into()), message };
        catalogue.warnings.extend(self.warnings.iter().cloned().map(warning));
    }
}
