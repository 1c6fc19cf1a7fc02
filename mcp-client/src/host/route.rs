//! From a name or a URI to the one server that offers it.

use std::sync::Arc;

use futures_util::future::join_all;
use tandem_mcp_core::UriTemplate;
use tandem_mcp_core::protocol::{ResourceInfo, ResourceTemplateInfo};
use tandem_mcp_transport::{Error, ErrorKind};

use super::catalogue::{Listed, Offer, Shelf};
use super::lock::Kind;
use super::member::{Connection, Member};
use super::{Difference, Host, names, usage};
use crate::ListChange;

/// Where a request goes, and the definition that lets it.
pub(super) struct Route<T> {
    pub(super) member: Arc<Member>,
    pub(super) connection: Arc<Connection>,
    pub(super) found: T,
}

/// What one server has for a request: something to use, something withheld, or nothing.
type Finding<T> = Option<Result<T, Difference>>;

impl Host {
    /// Finds a tool or a prompt by the host's name for it, or by its own.
    pub(super) async fn route_name<T: Listed>(
        &self,
        name: &str,
    ) -> Result<Route<Arc<Offer<T>>>, Error> {
        let is_owner =
            |member: &&Arc<Member>| !member.prefix.is_empty() && name.starts_with(&member.prefix);
        let owner = self.members().iter().find(is_owner);
        let look = |member: &Member| {
            let is_bare = |own: &str| owner.is_none() && own == name;
            member.shelf::<T>().look(
                |offer| offer.key() == name || is_bare(&offer.own_name),
                |own| names::qualified(&member.prefix, own) == name || is_bare(own),
            )
        };
        let members = owner.map_or(self.members(), std::slice::from_ref);
        route(members, T::KIND, name, look).await
    }

    /// Finds the server that lists a URI, or else has a template for it.
    pub(super) async fn route_uri(
        &self,
        server: Option<&str>,
        uri: &str,
    ) -> Result<Route<()>, Error> {
        let members = match server {
            Some(server) => std::slice::from_ref(self.member(server)?),
            None => self.members(),
        };
        let listed = |member: &Member| member.shelf::<ResourceInfo>().look_by_own(|own| own == uri);
        let fits = |own: &str| {
            own == uri || UriTemplate::parse(own).is_ok_and(|it| it.matches(uri).is_some())
        };
        let look = |member: &Member| {
            if members.iter().any(|member| listed(member).is_some()) {
                return listed(member).map(|found| found.map(drop));
            }
            let templated = member.shelf::<ResourceTemplateInfo>().look_by_own(fits);
            // A tool may link to a resource that no list has.
            let is_only_choice = members.len() == 1 && member.settings.lock.is_none();
            templated.map(|found| found.map(drop)).or(is_only_choice.then_some(Ok(())))
        };
        route(members, Kind::Resources, uri, look).await
    }
}

impl<T: Listed> Shelf<T> {
    /// What is withheld has only the server's own name.
    fn look(
        &self,
        is_offer: impl Fn(&Offer<T>) -> bool,
        is_withheld: impl Fn(&str) -> bool,
    ) -> Finding<Arc<Offer<T>>> {
        let offer = self.offers.iter().find(|offer| is_offer(offer)).cloned().map(Ok);
        offer.or_else(|| self.withheld.iter().find(|it| is_withheld(it.name())).cloned().map(Err))
    }

    fn look_by_own(&self, is_it: impl Fn(&str) -> bool) -> Finding<Arc<Offer<T>>> {
        self.look(|offer| is_it(&offer.own_name), &is_it)
    }
}

async fn route<T>(
    members: &[Arc<Member>],
    kind: Kind,
    name: &str,
    look: impl Fn(&Member) -> Finding<T>,
) -> Result<Route<T>, Error> {
    let list = match kind {
        Kind::Tools => ListChange::Tools,
        Kind::Prompts => ListChange::Prompts,
        _ => ListChange::Resources,
    };
    let choose = || choose(members, kind, name, &look);
    if let [only] = members {
        only.connection().await?;
    }
    let (member, is_fresh) = match choose().map(|(member, _)| member) {
        Ok(member) => (member, false),
        // The news of a change may be on its way, or the server may never send any.
        Err(_) => {
            join_all(members.iter().map(|member| member.refresh(Some(list)))).await;
            (choose()?.0, true)
        }
    };
    let connection = member.connection().await?;
    if member.settings.lock.is_some() && !is_fresh {
        Box::pin(member.relist(&connection.client, list)).await;
    }
    let (_, found) = self::choose(std::slice::from_ref(member), kind, name, &look)?;
    Ok(Route { member: member.clone(), connection, found })
}

fn choose<'a, T>(
    members: &'a [Arc<Member>],
    kind: Kind,
    name: &str,
    look: impl Fn(&Member) -> Finding<T>,
) -> Result<(&'a Arc<Member>, T), Error> {
    let (mut offered, mut withheld) = (Vec::new(), None);
    for member in members {
        match look(member) {
            Some(Ok(found)) => offered.push((member, found)),
            Some(Err(difference)) => withheld = Some(difference),
            None => {}
        }
    }
    let noun = kind.noun();
    if offered.len() > 1 {
        let choice = |(member, _): &(&Arc<Member>, T)| match kind {
            Kind::Resources => format!("{:?}", member.name),
            _ => names::qualified(&member.prefix, name),
        };
        let choices = offered.iter().map(choice).collect::<Vec<_>>().join(", ");
        return Err(usage(format!(
            "several servers have the {noun} {name:?}; name one of {choices}"
        )));
    }
    offered.pop().ok_or_else(|| match withheld {
        Some(difference) => Error::new(
            ErrorKind::Refused,
            format!("refused until it is pinned again: {difference}"),
        ),
        None => missing(members, kind, name),
    })
}

fn missing(members: &[Arc<Member>], kind: Kind, name: &str) -> Error {
    let mut catalogue = super::Catalogue::default();
    members.iter().for_each(|member| member.add_to(&mut catalogue));
    let causes: String = catalogue.failures.iter().map(|failure| format!("\n{failure}")).collect();
    let problem = format!("no server offers the {} {name:?}{causes}", kind.noun());
    Error::new(ErrorKind::Refused, problem)
}
