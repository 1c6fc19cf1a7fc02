//! Keeps the gateway's lists the same as the host's catalogue.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Duration;

use tandem_mcp::Relayed;
use tandem_mcp::client::Subscription;
use tandem_mcp::host::{Catalogue, Offer};
use tandem_mcp::prelude::*;
use tokio::time::sleep;

use super::forward::Forward;
use super::upstreams::Upstreams;
use crate::servers::complaints;
use crate::terminal;

/// How often all lists are fetched, for the servers that announce no changes.
const REFRESH: Duration = Duration::from_secs(60);

struct Mirror {
    server: Server,
    upstreams: Arc<Upstreams>,
    shown: HashMap<Key, Item>,
    /// What has been said of the present catalogue, so that nothing is said twice.
    said: HashSet<String>,
}

type Key = (Discriminant<Relayed>, String);

#[derive(Clone, PartialEq)]
struct Item {
    upstream: String,
    key: String,
    definition: Relayed,
}

/// Fills the lists at once, and follows the host from then on.
pub(super) fn start(host: &Host, server: &Server, upstreams: Arc<Upstreams>) {
    let (mut changes, host) = (host.changes(), host.clone());
    let (shown, said) = Default::default();
    let mut mirror = Mirror { server: server.clone(), upstreams, shown, said };
    mirror.show(host.catalogue());
    tokio::spawn(async move {
        while let Some(catalogue) = changes.next().await {
            mirror.show(catalogue);
        }
    });
    tokio::spawn(async move {
        loop {
            sleep(REFRESH).await;
            host.refresh().await;
        }
    });
}

/// Passes on a resource's updates, also after its server has restarted.
pub(super) async fn updates(
    mut updates: Subscription<String>,
    host: Host,
    server: Server,
    uri: String,
) {
    loop {
        while let Some(Ok(updated)) = updates.next().await {
            server.resource_updated(&updated);
        }
        sleep(Duration::from_secs(1)).await;
        match host.resource_updates(&uri).await {
            Ok(again) => {
                updates = again;
                server.resource_updated(&uri);
            }
            Err(_) => sleep(REFRESH).await,
        }
    }
}

impl Mirror {
    fn show(&mut self, catalogue: Catalogue) {
        let mut remarks: Vec<_> = complaints(&catalogue).collect();
        let Catalogue { tools, prompts, resources, resource_templates, .. } = catalogue;
        let all = items(tools, |it| &it.name, Relayed::Tool)
            .chain(items(prompts, |it| &it.name, Relayed::Prompt))
            .chain(items(resources, |it| &it.uri, Relayed::Resource))
            .chain(items(resource_templates, |it| &it.uri_template, Relayed::Template));

        let (mut stale, mut fresh) = (std::mem::take(&mut self.shown), Vec::new());
        for item in all {
            let key = (discriminant(&item.definition), item.key.clone());
            if let Some(first) = self.shown.get(&key) {
                let (uri, first, other) = (&item.key, &first.upstream, &item.upstream);
                remarks.push(format!("tandem: {uri} is served from {first:?}, not from {other:?}"));
                continue;
            }
            match stale.get(&key) == Some(&item) {
                true => _ = stale.remove(&key),
                false => fresh.push(item.clone()),
            }
            self.shown.insert(key, item);
        }
        for Item { key, definition, .. } in stale.values() {
            _ = match definition {
                Relayed::Tool(_) => self.server.remove_tool(key),
                Relayed::Prompt(_) => self.server.remove_prompt(key),
                _ => self.server.remove_resource(key),
            };
        }
        // All at once, so that callers hear of one change, unless one of them is invalid.
        if self.server.add(Handlers::from_iter(fresh.iter().map(|it| self.handlers(it)))).is_err() {
            let refusals =
                fresh.iter().filter_map(|item| self.server.add(self.handlers(item)).err());
            remarks.extend(refusals.map(|error| format!("tandem: not served: {error}")));
        }
        remarks.iter().filter(|remark| !self.said.contains(*remark)).for_each(terminal::note);
        self.said = remarks.into_iter().collect();
    }

    fn handlers(&self, item: &Item) -> Handlers {
        let forward =
            Forward { upstreams: self.upstreams.clone(), server: item.upstream.as_str().into() };
        item.definition.clone().by(Arc::new(forward))
    }
}

fn items<T>(
    offers: Vec<Offer<T>>,
    key: fn(&T) -> &String,
    relayed: fn(T) -> Relayed,
) -> impl Iterator<Item = Item> {
    offers.into_iter().map(move |Offer { server, info, .. }| Item {
        upstream: server,
        key: key(&info).clone(),
        definition: relayed(info),
    })
}
