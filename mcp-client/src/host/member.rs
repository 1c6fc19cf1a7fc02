//! One server of a host: its connection, kept alive, and its lists, kept current.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tandem_mcp_core::RpcError;
use tandem_mcp_core::protocol::LogMessage;
use tandem_mcp_transport::client::Backoff;
use tandem_mcp_transport::{Error, ErrorKind, Signal};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::builder::Settings;
use super::catalogue::{Catalogue, Failure, Listed, Shelf, Shelves};
use super::inject::Injected;
use super::{ServerConfig, usage};
use crate::{Client, List, ListChange, Subscription};

/// A server that has run for this long gets the shortest pause after its next crash. It is also the
/// pause before asking again to hear of changes.
const STEADY: Duration = Duration::from_secs(30);

pub(super) struct Member {
    pub(super) name: String,
    pub(super) prefix: String,
    pub(super) config: Result<ServerConfig, Error>,
    pub(super) injected: Injected,
    pub(super) settings: Arc<Settings>,
    pub(super) state: watch::Sender<State>,
    /// For each list, the moment before it was last fetched. Locked while it is.
    pub(super) fetched: [Mutex<Option<Instant>>; 3],
    /// The host's signal that the catalogue has changed.
    pub(super) changes: watch::Sender<()>,
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) shelves: Shelves,
}

#[derive(Clone, Default)]
pub(super) enum Phase {
    #[default]
    Starting,
    Up(Connection),
    /// Its connection has ended. Its lists stay, and calls wait for the next attempt.
    Restarting,
    Down(Error),
}

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) client: Client,
    /// Asks to be told when the log lines that have come so far are handed over.
    flushes: Option<mpsc::Sender<oneshot::Sender<()>>>,
}

impl Member {
    /// Connects, and connects again, until `stop`.
    pub(super) async fn supervise(self: Arc<Self>, stop: Arc<Signal>) {
        let (mut client, mut backoff) = (None, Backoff::default());
        let keep_up = async {
            loop {
                let since = Instant::now();
                let attending = AssertUnwindSafe(self.attend(&mut client)).catch_unwind();
                let Err(cause) = attending.await.unwrap_or_else(|_| Err(usage("a hook panicked")));
                tracing::warn!(server = self.name, %cause, "a server cannot be used");
                let is_final = matches!(cause.kind(), ErrorKind::Usage | ErrorKind::Unauthorized);
                if matches!(self.state.borrow().phase, Phase::Up(_)) && !is_final {
                    self.state.send_modify(|state| state.phase = Phase::Restarting);
                    if since.elapsed() > STEADY {
                        backoff = Backoff::default();
                    }
                } else {
                    self.go_down(cause);
                }
                if let Some(client) = &client {
                    client.close().await;
                }
                if is_final {
                    return;
                }
                sleep(backoff.pause()).await;
            }
        };
        tokio::select! {
            () = keep_up => {}
            () = stop.raised() => self.go_down(Error::new(ErrorKind::Closed, "the host was closed")),
        }
        if let Some(client) = client {
            client.close().await;
        }
    }

    /// The connection, after waiting for a start or a restart that is under way.
    pub(super) async fn connection(&self) -> Result<Connection, Error> {
        let mut states = self.state.subscribe();
        loop {
            match &states.borrow_and_update().phase {
                Phase::Up(up) if !up.client.is_closed() => return Ok(up.clone()),
                Phase::Down(cause) => return Err(self.failure(cause.clone()).into()),
                _ => {}
            }
            _ = states.changed().await;
        }
    }

    /// The connection, if the server is up now.
    pub(super) fn current(&self) -> Option<Connection> {
        if let Phase::Up(up) = &self.state.borrow().phase { Some(up.clone()) } else { None }
    }

    pub(super) fn shelf<T: Listed>(&self) -> Arc<Shelf<T>> {
        T::shelf(&self.state.borrow().shelves).clone()
    }

    pub(super) fn add_to(&self, catalogue: &mut Catalogue) {
        let State { phase, shelves } = self.state.borrow().clone();
        shelves.add_to(&self.name, catalogue);
        catalogue.failures.extend(match phase {
            Phase::Starting => Some(self.failure(Error::new(ErrorKind::Timeout, "still starting"))),
            Phase::Down(cause) => Some(self.failure(cause)),
            Phase::Up(_) | Phase::Restarting => None,
        });
    }

    pub(super) fn failure(&self, error: Error) -> Failure {
        Failure { server: self.name.clone(), error }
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
        let (started, offered) = (Instant::now(), client.server_capabilities());
        match list {
            ListChange::Tools => {
                let tools = offered.tools.map(|_| client.list_tools());
                self.fetch(client, tools, |all| &mut all.tools).await;
            }
            ListChange::Prompts => {
                let prompts = offered.prompts.map(|_| client.list_prompts());
                self.fetch(client, prompts, |all| &mut all.prompts).await;
            }
            ListChange::Resources => {
                let resources = offered.resources.as_ref().map(|_| client.list_resources());
                self.fetch(client, resources, |all| &mut all.resources).await;
                let templates = offered.resources.map(|_| client.list_resource_templates());
                self.fetch(client, templates, |all| &mut all.templates).await;
            }
        }
        *fetched = (!client.is_closed()).then_some(started);
    }

    /// One connection, from its start to the reason for its end.
    async fn attend(&self, slot: &mut Option<Client>) -> Result<std::convert::Infallible, Error> {
        let target =
            self.config.as_ref().map_err(Error::clone)?.to_target(&self.name, &self.settings);
        let client = &*slot.insert((self.settings.client)(&self.name).connect(target).await?);
        // A server that refuses to announce changes can still be used.
        let changes = client.list_changes().await.ok();
        let logs = if self.settings.on_log.is_some() { client.logs().await.ok() } else { None };
        let (flushes, flush_requests) = mpsc::channel(64);
        let connection =
            Connection { client: client.clone(), flushes: logs.is_some().then_some(flushes) };

        self.put(Ok(Vec::from_iter(client.instructions())), |all| &mut all.instructions);
        self.relist_all(client).await;
        if client.is_closed() {
            return Err(client.closed().await);
        }
        self.state.send_modify(|state| state.phase = Phase::Up(connection));
        self.changes.send_replace(());

        let follow = async {
            tokio::join!(
                self.hand_over(logs, flush_requests),
                self.follow_lists(client, changes),
                self.mend_lists(client)
            )
        };
        tokio::select! {
            biased;
            _ = follow => unreachable!("none of them ends"),
            cause = client.closed() => Err(cause),
        }
    }

    /// The loss of the stream is no reason to end the calls in flight.
    async fn follow_lists(&self, client: &Client, mut changes: Option<Subscription<ListChange>>) {
        loop {
            while let Some(stream) = &mut changes
                && let Some(Ok(list)) = stream.next().await
            {
                self.relist(client, list).await;
            }
            sleep(STEADY).await;
            changes = client.list_changes().await.ok();
            self.relist_all(client).await;
        }
    }

    /// An outage over HTTP ends no connection, and nothing announces that it is over.
    async fn mend_lists(&self, client: &Client) {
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

    async fn hand_over(
        &self,
        mut logs: Option<Subscription<LogMessage>>,
        mut flushes: mpsc::Receiver<oneshot::Sender<()>>,
    ) {
        loop {
            tokio::select! {
                biased;
                line = next(&mut logs) => match (line, &self.settings.on_log) {
                    (Some(Ok(line)), Some(on_log)) => on_log(&self.name, line),
                    (Some(_), _) => {}
                    (None, _) => logs = None,
                },
                Some(flushed) = flushes.recv() => flushed.send(()).unwrap_or_default(),
            }
        }
    }

    async fn fetch<T: Listed + Send + 'static>(
        &self,
        client: &Client,
        list: Option<List<T>>,
        to: Place<T>,
    ) {
        let Some(list) = list else { return self.put(Ok(Vec::new()), to) };
        match list.fresh().await {
            // The restart lists again.
            Err(_) if client.is_closed() => {}
            // Many servers with resources do not know the method for templates.
            Err(error) if error.rpc().is_some_and(|rpc| rpc.code == RpcError::METHOD_NOT_FOUND) => {
                self.put(Ok(Vec::new()), to);
            }
            listed => self.put(listed, to),
        }
    }

    fn put<T: Listed>(&self, listed: Result<Vec<T>, Error>, place: Place<T>) {
        let shelf = Arc::new(Shelf::stock(self, listed));
        let has_changed = self.state.send_if_modified(|state| {
            !std::mem::replace(place(&mut state.shelves), shelf.clone()).is_like(&shelf)
        });
        if has_changed {
            self.changes.send_replace(());
        }
    }

    fn go_down(&self, cause: Error) {
        let down = State { phase: Phase::Down(cause), shelves: Shelves::default() };
        if !matches!(self.state.send_replace(down).phase, Phase::Down(_)) {
            self.changes.send_replace(());
        }
    }
}

type Place<T> = fn(&mut Shelves) -> &mut Arc<Shelf<T>>;

impl Connection {
    pub(super) async fn flush_logs(&self) {
        let (flushed, done) = oneshot::channel();
        if let Some(flushes) = &self.flushes
            && flushes.send(flushed).await.is_ok()
        {
            _ = done.await;
        }
    }
}

async fn next<T>(subscription: &mut Option<Subscription<T>>) -> Option<Result<T, Error>> {
    match subscription {
        Some(subscription) => subscription.next().await,
        None => std::future::pending().await,
    }
}
