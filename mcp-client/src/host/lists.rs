//! Keeps a member's shelves the same as its server's lists.

use std::sync::Arc;

use tandem_mcp_core::RpcError;
use tandem_mcp_transport::Error;
use tandem_mcp_transport::client::Backoff;
use tokio::time::{Duration, Instant, sleep};

use super::catalogue::{Listed, Shelf};
use super::member::Member;
use crate::{Client, List, ListChange, Subscription};

/// The pause before asking again to hear of changes.
const RESUBSCRIBE: Duration = Duration::from_secs(30);

impl Member {
    /// Fetches one list, or all, if the server is up.
    pub(super) async fn refresh(&self, list: Option<ListChange>) {
        match (self.current(), list) {
            (Some(up), Some(list)) => self.relist(&up.client, list).await,
            (Some(up), None) => self.relist_all(&up.client).await,
            (None, _) => {}
        }
    }

    pub(super) async fn relist_all(&self, client: &Client) {
        tokio::join!(
            self.relist(client, ListChange::Tools),
            self.relist(client, ListChange::Prompts),
            self.relist(client, ListChange::Resources),
        );
    }

    /// Fetches a list, once for all who ask at the same time.
    pub(super) async fn relist(&self, client: &Client, list: ListChange) {
        let asked = Instant::now();
        let mut fetched = self.fetched[list as usize].lock().await;
        if fetched.is_some_and(|started| started > asked) {
            return;
        }
        let (started, live) = (Instant::now(), client.live());
        let offered = &live.server.capabilities;
        match list {
            ListChange::Tools => {
                self.fetch(client, offered.tools.is_some(), Client::list_tools).await;
            }
            ListChange::Prompts => {
                self.fetch(client, offered.prompts.is_some(), Client::list_prompts).await;
            }
            ListChange::Resources => {
                let is_offered = offered.resources.is_some();
                self.fetch(client, is_offered, Client::list_resources).await;
                self.fetch(client, is_offered, Client::list_resource_templates).await;
            }
        }
        *fetched = (!client.is_closed()).then_some(started);
    }

    /// Never ends: the loss of the stream is no reason to end the calls in flight.
    pub(super) async fn follow_lists(
        &self,
        client: &Client,
        mut changes: Option<Subscription<ListChange>>,
    ) {
        loop {
            while let Some(stream) = &mut changes
                && let Some(Ok(list)) = stream.next().await
            {
                self.relist(client, list).await;
            }
            sleep(RESUBSCRIBE).await;
            changes = client.list_changes().await.ok();
            self.relist_all(client).await;
        }
    }

    /// Never ends. An outage over HTTP ends no connection, and nothing announces that it is over.
    pub(super) async fn mend_lists(&self, client: &Client) {
        let (mut states, mut backoff) = (self.state.subscribe(), Backoff::default());
        loop {
            if !states.borrow_and_update().shelves.has_failure() {
                backoff = Backoff::default();
                _ = states.changed().await;
                continue;
            }
            sleep(backoff.pause()).await;
            self.relist_all(client).await;
        }
    }

    pub(super) fn put<T: Listed>(&self, listed: Result<Vec<T>, Error>) {
        // A pinned host lists before each request, and nearly always gets the same.
        if listed.as_ref().is_ok_and(|listed| self.shelf().is_stocked_from(listed)) {
            return;
        }
        let shelf = Arc::new(Shelf::stock(self, listed));
        let has_changed = self.state.send_if_modified(|state| {
            !std::mem::replace(T::shelf_mut(&mut state.shelves), shelf.clone()).is_like(&shelf)
        });
        if has_changed {
            self.changes.send_replace(());
        }
    }

    async fn fetch<T: Listed + Send + 'static>(
        &self,
        client: &Client,
        is_offered: bool,
        list: fn(&Client) -> List<T>,
    ) {
        match if is_offered { list(client).fresh().await } else { Ok(Vec::new()) } {
            // The restart lists again.
            Err(_) if client.is_closed() => {}
            // Many servers with resources do not know the method for templates.
            Err(error) if error.rpc().is_some_and(|rpc| rpc.code == RpcError::METHOD_NOT_FOUND) => {
                self.put::<T>(Ok(Vec::new()));
            }
            listed => self.put(listed),
        }
    }
}
