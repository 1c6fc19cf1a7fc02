//! One server of a host, and its connection, kept alive.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tandem_mcp_transport::client::Backoff;
use tandem_mcp_transport::{Error, ErrorKind};
use tokio::sync::{Mutex, watch};
use tokio::time::{Duration, Instant, sleep};

use super::builder::Settings;
use super::catalogue::{Catalogue, Failure, Listed, Shelf, Shelves};
use super::inject::Injected;
use super::logs::Logs;
use super::{ServerConfig, usage};
use crate::Client;

/// A server that has run for this long gets the shortest pause after its next crash.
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
    Up(Arc<Connection>),
    /// Its connection has ended. Its lists stay, and calls wait for the next attempt.
    Restarting,
    Down(Error),
}

pub(super) struct Connection {
    pub(super) client: Client,
    logs: Option<Logs>,
}

/// Tells that the host was closed or dropped. The host waits for each of these to be dropped.
pub(super) struct Stop(pub(super) watch::Receiver<bool>);

impl Member {
    /// Connects, and connects again, until `stop`.
    pub(super) async fn supervise(self: Arc<Self>, mut stop: Stop) {
        let mut backoff = Backoff::default();
        loop {
            let (since, mut client) = (Instant::now(), None);
            let attending = AssertUnwindSafe(self.attend(&mut client, &mut stop)).catch_unwind();
            let cause = attending.await.unwrap_or_else(|_| usage("a hook panicked"));
            let is_stopped = stop.is_raised();
            if !is_stopped {
                tracing::warn!(server = self.name, %cause, "a server cannot be used");
            }
            let is_final =
                is_stopped || matches!(cause.kind(), ErrorKind::Usage | ErrorKind::Unauthorized);
            if self.current().is_some() && !is_final {
                self.state.send_modify(|state| state.phase = Phase::Restarting);
                if since.elapsed() > STEADY {
                    backoff = Backoff::default();
                }
            } else {
                self.go_down(cause);
            }
            if let Some(client) = client {
                client.close().await;
            }
            if is_final {
                return;
            }
            tokio::select! {
                () = sleep(backoff.pause()) => {}
                cause = stop.raised() => return self.go_down(cause),
            }
        }
    }

    /// Whether the first attempt to connect worked.
    pub(super) async fn started(&self) -> bool {
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| !matches!(state.phase, Phase::Starting)).await;
        state.is_ok_and(|state| !matches!(state.phase, Phase::Down(_)))
    }

    /// The connection, after waiting for a start or a restart that is under way.
    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Error> {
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
    pub(super) fn current(&self) -> Option<Arc<Connection>> {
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

    fn failure(&self, error: Error) -> Failure {
        Failure { server: self.name.clone(), error }
    }

    /// One connection, from its start to the reason for its end. The caller closes what `slot` gets.
    async fn attend(&self, slot: &mut Option<Client>, stop: &mut Stop) -> Error {
        let client = match self.connect(stop).await {
            Ok(client) => &*slot.insert(client),
            Err(cause) => return cause,
        };
        tokio::select! {
            biased;
            cause = stop.raised() => cause,
            cause = self.serve(client) => cause,
        }
    }

    async fn connect(&self, stop: &mut Stop) -> Result<Client, Error> {
        let config = self.config.as_ref().map_err(Error::clone)?;
        let target = config.to_target(&self.name, &self.settings);
        Client::open((self.settings.client)(&self.name).0, target, stop.raised()).await
    }

    async fn serve(&self, client: &Client) -> Error {
        // A server that refuses to announce changes can still be used.
        let changes = client.list_changes().await.ok();
        let logs = self.settings.on_log.clone().map(|hook| Logs::open(client, &self.name, hook));
        let logs = OptionFuture::from(logs).await.flatten();
        self.put(Ok(Vec::from_iter(client.instructions())));
        self.relist_all(client).await;
        if client.is_closed() {
            return client.closed().await;
        }
        let up = Arc::new(Connection { client: client.clone(), logs });
        self.state.send_modify(|state| state.phase = Phase::Up(up.clone()));
        self.changes.send_replace(());

        let follow = async {
            tokio::join!(
                OptionFuture::from(up.logs.as_ref().map(Logs::follow)),
                self.follow_lists(client, changes),
                self.mend_lists(client)
            )
        };
        let cause = tokio::select! {
            _ = follow => unreachable!("the lists are followed for ever"),
            cause = client.closed() => cause,
        };
        up.flush_logs();
        cause
    }

    fn go_down(&self, cause: Error) {
        let down = State { phase: Phase::Down(cause), shelves: Shelves::default() };
        if !matches!(self.state.send_replace(down).phase, Phase::Down(_)) {
            self.changes.send_replace(());
        }
    }
}

impl Connection {
    pub(super) fn flush_logs(&self) {
        self.logs.iter().for_each(Logs::flush);
    }
}

impl Stop {
    fn is_raised(&self) -> bool {
        *self.0.borrow() || self.0.has_changed().is_err()
    }

    async fn raised(&mut self) -> Error {
        _ = self.0.wait_for(|&is_stopped| is_stopped).await;
        Error::new(ErrorKind::Closed, "the host was closed")
    }
}
