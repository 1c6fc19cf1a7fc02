//! Finds the one server that offers a name or a URI.
//!
//! A request is never sent on a guess. If two servers claim its target, it fails with both names.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tandem_mcp_core::UriTemplate;
use tandem_mcp_core::protocol::{ResourceInfo, ResourceTemplateInfo, ToolInfo};
use tandem_mcp_transport::{Error, ErrorKind};

use super::catalogue::{Definition, Lookup, Offer};
use super::kind::DefinitionKind;
use super::server_set::Servers;
use super::startup::wait_for_starts;
use super::supervisor::{HostedServer, ListFetcher, ServerConnection};
use super::{unknown_server, usage};
use crate::ListChange;

/// Chooses among the servers that a host had when the request began.
pub(super) struct Router {
    servers: Servers,
    patience: Duration,
}

/// The destination of a request, with the definition that allows it.
pub(super) struct Route<T> {
    pub(super) server: Arc<HostedServer>,
    pub(super) connection: Arc<ServerConnection>,
    pub(super) found: T,
}

impl Router {
    pub(super) fn new(servers: Servers, patience: Duration) -> Self {
        Self { servers, patience }
    }

    /// Returns the server for a URI, from the lists that have already arrived.
    pub(super) fn server_for_resource(&self, uri: &str) -> Result<&HostedServer, Error> {
        let (server, _) = choose(&self.servers, &ByUri::new(&self.servers, uri))?;
        Ok(server)
    }

    /// Returns the only server that can have one of the host's names for a tool or a prompt.
    pub(super) fn server_for_name(&self, name: &str) -> Option<&Arc<HostedServer>> {
        match &self.servers[..] {
            [only] if only.policy.prefix.is_empty() => Some(only),
            _ => self.owner_of(name),
        }
    }

    /// Looks up a tool or a prompt in the lists that have already arrived.
    pub(super) fn offer<T: Definition>(&self, name: &str) -> Option<Arc<Offer<T>>> {
        let (servers, search) = self.by_name(name);
        choose(servers, &search).ok().map(|(_, offer)| offer)
    }

    /// Finds a tool or a prompt by the host's name for it, or by its own.
    pub(super) async fn route_name<T: Definition>(
        &self,
        name: &str,
    ) -> Result<Route<Arc<Offer<T>>>, Error> {
        let (servers, search) = self.by_name(name);
        route(servers, search, self.patience).await
    }

    /// Like [`route_name`](Self::route_name), and looks at only one server.
    pub(super) async fn route_name_on<T: Definition>(
        &self,
        server: &str,
        name: &str,
    ) -> Result<Route<Arc<Offer<T>>>, Error> {
        let search = ByName { name, is_bare: true, definition: PhantomData };
        route(self.only(server)?, search, self.patience).await
    }

    /// Finds the one server that offers a URI. A `server` limits the search.
    pub(super) async fn route_uri(
        &self,
        server: Option<&str>,
        uri: &str,
    ) -> Result<Route<DefinitionKind>, Error> {
        let servers = match server {
            Some(server) => self.only(server)?,
            None => &self.servers[..],
        };
        route(servers, ByUri::new(servers, uri), self.patience).await
    }

    fn only(&self, name: &str) -> Result<&[Arc<HostedServer>], Error> {
        let server = self.servers.iter().find(|server| server.name() == name);
        server.map(std::slice::from_ref).ok_or_else(|| unknown_server(name))
    }

    fn owner_of(&self, name: &str) -> Option<&Arc<HostedServer>> {
        self.servers.iter().find(|server| server.policy.is_prefix_of(name))
    }

    /// Returns the servers that may have a name, and the search for it.
    fn by_name<'a, T>(&self, name: &'a str) -> (&[Arc<HostedServer>], ByName<'a, T>) {
        let owner = self.owner_of(name);
        let servers = owner.map_or(&self.servers[..], std::slice::from_ref);
        (servers, ByName { name, is_bare: owner.is_none(), definition: PhantomData })
    }
}

/// A search for a tool, a prompt or a resource.
trait Search {
    type Found;

    /// Returns the lists that may have the target.
    fn lists(&self) -> &'static [DefinitionKind];

    /// Returns the name or URI that was asked for.
    fn target(&self) -> &str;

    /// Looks for the target in one server's lists.
    fn find(&self, server: &HostedServer) -> Lookup<Self::Found>;

    /// Whether the request could be meant for this server.
    fn is_claimed_by(&self, server: &HostedServer) -> bool {
        matches!(self.find(server), Some(Ok(_)))
    }

    /// Looks for a target that the server has mentioned outside its lists. Any server can mention
    /// another's, so this counts only where no server claims the target.
    fn find_unlisted(&self, _server: &HostedServer) -> Option<Self::Found> {
        None
    }

    /// Returns the list whose definition allows the request.
    fn list_of(found: &Self::Found) -> DefinitionKind;
}

/// The search for a tool or a prompt.
struct ByName<'a, T> {
    name: &'a str,
    /// Whether the name starts with no server's prefix, and so may be a server's own name.
    is_bare: bool,
    definition: PhantomData<T>,
}

impl<T: Definition> Search for ByName<'_, T> {
    type Found = Arc<Offer<T>>;

    fn lists(&self) -> &'static [DefinitionKind] {
        const { &[T::KIND] }
    }

    fn target(&self) -> &str {
        self.name
    }

    fn find(&self, server: &HostedServer) -> Lookup<Self::Found> {
        let own_name = self.is_bare.then_some(self.name);
        server.list::<T>().find_named(Some(self.name), own_name, |own| {
            server.policy.qualified_name(own) == self.name || own_name == Some(own)
        })
    }

    fn list_of(_: &Self::Found) -> DefinitionKind {
        T::KIND
    }
}

/// The search for a resource, or for a template that matches its URI.
struct ByUri<'a> {
    uri: &'a str,
    /// Whether `uri` is itself one of the servers' templates, as in a request for completions.
    is_template: bool,
    is_only_server: bool,
}

impl<'a> ByUri<'a> {
    fn new(servers: &[Arc<HostedServer>], uri: &'a str) -> Self {
        let has_template = |server: &Arc<HostedServer>| {
            server.list::<ResourceTemplateInfo>().claims(|template| template == uri)
        };
        let is_template = uri.contains('{') && servers.iter().any(has_template);
        Self { uri, is_template, is_only_server: servers.len() == 1 }
    }

    fn matches(&self, template: &str) -> bool {
        let matches = |template: UriTemplate| template.matches(self.uri).is_some();
        let expands = || UriTemplate::parse(&with_wildcard_paths(template)).is_ok_and(matches);
        template == self.uri || !self.is_template && expands()
    }
}

impl Search for ByUri<'_> {
    type Found = DefinitionKind;

    fn lists(&self) -> &'static [DefinitionKind] {
        DefinitionKind::lists_of(ListChange::Resources)
    }

    fn target(&self) -> &str {
        self.uri
    }

    fn find(&self, server: &HostedServer) -> Lookup<DefinitionKind> {
        let listed =
            server.list::<ResourceInfo>().find_named(None, Some(self.uri), |uri| uri == self.uri);
        let templated = || {
            let templates = server.list::<ResourceTemplateInfo>();
            kind_of(templates.find(|offer| self.matches(&offer.own_name), |own| self.matches(own)))
        };
        // A tool may link to a resource that no list has.
        let takes_any_uri = self.is_only_server && !server.policy.is_pinned();
        let unlisted = || self.find_unlisted(server).map(Ok);
        kind_of(listed)
            .or_else(templated)
            .or_else(unlisted)
            .or(takes_any_uri.then_some(Ok(DefinitionKind::Resources)))
    }

    /// A listed URI has no priority over a template, or one server could take another's resource
    /// just by listing it.
    fn is_claimed_by(&self, server: &HostedServer) -> bool {
        self.is_only_server
            || server.list::<ResourceInfo>().claims(|uri| uri == self.uri)
            || server.list::<ResourceTemplateInfo>().claims(|template| self.matches(template))
    }

    /// A view's URI is part of its tool's definition, and so has been reviewed. A link has not.
    fn find_unlisted(&self, server: &HostedServer) -> Option<DefinitionKind> {
        if server.list::<ToolInfo>().has_view(self.uri) {
            return Some(DefinitionKind::Tools);
        }
        let is_linked = !server.policy.is_pinned() && server.links.contains(self.uri);
        is_linked.then_some(DefinitionKind::Resources)
    }

    fn list_of(found: &DefinitionKind) -> DefinitionKind {
        *found
    }
}

/// Rewrites `{path*}` as `{+path}`. FastMCP writes the first for a value that may contain slashes.
fn with_wildcard_paths(template: &str) -> String {
    let rewrite = |piece: &str| match piece.strip_suffix("*}").and_then(|it| it.rsplit_once('{')) {
        Some((literal, name)) if name.chars().all(|c| c.is_alphanumeric() || c == '_') => {
            format!("{literal}{{+{name}}}")
        }
        _ => piece.to_owned(),
    };
    template.split_inclusive('}').map(rewrite).collect()
}

fn kind_of<T: Definition>(found: Lookup<Arc<Offer<T>>>) -> Lookup<DefinitionKind> {
    Some(found?.map(|_| T::KIND))
}

/// Chooses a server, waits for its connection, and checks that it still offers the target.
async fn route<S: Search>(
    servers: &[Arc<HostedServer>],
    search: S,
    patience: Duration,
) -> Result<Route<S::Found>, Error> {
    if let [only] = servers {
        only.connection().await?;
    } else {
        // A server or a list that is on its way may turn out to have the name or the URI too.
        Box::pin(wait_for_starts(servers, patience)).await;
        join_all(servers.iter().map(|server| server.wait_for_lists(search.lists()))).await;
    }
    let mut is_fresh = false;
    let (server, list) = match choose_list(servers, &search) {
        Err(error) if error.kind() == ErrorKind::Refused => {
            Box::pin(fetch_until_found(servers, &search)).await;
            if let [only] = servers {
                // If the server has ended meanwhile, its cause says more than a missing name.
                only.connection().await?;
                is_fresh = true;
            }
            choose_list(servers, &search)?
        }
        chosen => chosen?,
    };
    let connection = server.connection().await?;
    if server.policy.is_pinned() && !is_fresh {
        // A server need not announce a change, so only a fresh list can be compared with the lock.
        Box::pin(ListFetcher::new(server, &connection).refresh(list)).await;
    } else if list == DefinitionKind::Tools {
        // After a restart, the new client must learn the tools' output schemas and headers.
        connection.wait_for_list(list).await;
    }
    let (_, found) = choose(std::slice::from_ref(server), &search)?;
    Ok(Route { server: server.clone(), connection, found })
}

/// Waits for the lists that have not arrived and fetches the others again, since a server may not
/// announce its changes. It returns at the first match, so a list that hangs delays no other.
async fn fetch_until_found(servers: &[Arc<HostedServer>], search: &impl Search) {
    let mut fetches = FuturesUnordered::new();
    for server in servers {
        let Some(connection) = server.current_connection() else { continue };
        for &kind in search.lists() {
            let connection = connection.clone();
            fetches.push(async move {
                if connection.is_pending(kind) {
                    connection.settled(kind).await;
                } else {
                    ListFetcher::new(server, &connection).refresh(kind).await;
                }
            });
        }
    }
    while fetches.next().await.is_some() && choose(servers, search).is_err() {}
}

/// Returns the one server that offers the target, from the lists as they are.
fn choose<'a, S: Search>(
    servers: &'a [Arc<HostedServer>],
    search: &S,
) -> Result<(&'a Arc<HostedServer>, S::Found), Error> {
    let mut claimants: Vec<_> = servers.iter().filter(|it| search.is_claimed_by(it)).collect();
    if claimants.is_empty() {
        claimants.extend(servers.iter().filter(|server| search.find_unlisted(server).is_some()));
    }
    let candidates = match claimants[..] {
        [] => servers,
        [only] => std::slice::from_ref(only),
        _ => return Err(ambiguous(&claimants, search)),
    };
    match candidates.iter().find_map(|server| Some((server, search.find(server)?))) {
        Some((server, Ok(found))) => Ok((server, found)),
        Some((_, Err(difference))) => Err(Error::new(
            ErrorKind::Refused,
            format!("refused until it is pinned again: {difference}"),
        )),
        None => Err(missing(candidates, search)),
    }
}

/// Like [`choose`], but returns the list that has the target instead of its definition.
fn choose_list<'a, S: Search>(
    servers: &'a [Arc<HostedServer>],
    search: &S,
) -> Result<(&'a Arc<HostedServer>, DefinitionKind), Error> {
    choose(servers, search).map(|(server, found)| (server, S::list_of(&found)))
}

fn ambiguous(claimants: &[&Arc<HostedServer>], search: &impl Search) -> Error {
    let kind = search.lists()[0];
    let name = search.target();
    let choice = |server: &&Arc<HostedServer>| match kind {
        DefinitionKind::Resources => format!("{:?}", server.name()),
        _ => server.policy.qualified_name(name),
    };
    let choices = claimants.iter().map(choice).collect::<Vec<_>>().join(", ");
    usage(format!("several servers have the {} {name:?}; name one of {choices}", kind.noun()))
}

/// The error names the servers and lists that have failed, since one of them may have the target.
fn missing(servers: &[Arc<HostedServer>], search: &impl Search) -> Error {
    let failures = servers.iter().flat_map(|server| server.failures());
    let causes: String = failures.map(|failure| format!("\n{failure}")).collect();
    let noun = search.lists()[0].noun();
    let problem = format!("no server offers the {noun} {:?}{causes}", search.target());
    Error::new(ErrorKind::Refused, problem)
}
