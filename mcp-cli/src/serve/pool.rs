//! The connections that are one caller's own.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tandem_mcp::{ClientSession, Error, ErrorKind, RpcError};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval, sleep, timeout};

use super::abilities::Abilities;
use super::upstreams::{Connector, Upstream};

const MOST_PRIVATE: usize = 64;
const LONGEST_IDLE: Duration = Duration::from_secs(30 * 60);
const LONGEST_QUEUE: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    connector: Arc<Connector>,
    slots: Mutex<HashMap<Key, Slot>>,
    places: Arc<Semaphore>,
}

/// A handshake fixes a connection's abilities, so a caller that changes them needs another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) owner: Owner,
    pub(super) server: String,
    pub(super) abilities: Abilities,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Session(ClientSession),
    /// The values of the header that tells callers apart.
    Named(Vec<Vec<u8>>),
    /// Nothing tells whether it has called before, so its connection serves one request. Its slot
    /// holds one that nobody has used, started ahead.
    Stranger,
}

struct Slot {
    upstream: Arc<OnceCell<Arc<Upstream>>>,
    last_used: Instant,
}

/// One of the pool's places, which is free only once its child has ended.
pub(super) type Place = OwnedSemaphorePermit;

impl Pool {
    pub(super) fn new(connector: Arc<Connector>) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(MOST_PRIVATE));
        let pool = Arc::new(Self { connector, slots: Mutex::default(), places });
        tokio::spawn(Self::sweep(Arc::downgrade(&pool)));
        pool
    }

    pub(super) async fn lend(&self, key: Key) -> Result<Arc<Upstream>, Error> {
        let is_stranger = key.owner == Owner::Stranger;
        let cell = match is_stranger {
            true => self.slots.lock().remove(&key).unwrap_or_default().upstream,
            false => self.slots.lock().entry(key.clone()).or_default().used(),
        };
        let upstream = cell.get_or_try_init(|| self.connect(key.clone())).await?.clone();
        if is_stranger {
            self.start_ahead(key);
        }
        Ok(upstream)
    }

    /// Starts in a task of its own, so that a child keeps its place if its caller hangs up.
    async fn connect(&self, key: Key) -> Result<Arc<Upstream>, Error> {
        let (place, connector) = (self.take_place().await?, self.connector.clone());
        let start = tokio::spawn(async move { connector.connect(&key, place).await }).await;
        start.map_err(|cause| {
            Error::caused_by(ErrorKind::Cancelled, "a start was cut short", cause)
        })?
    }

    /// Spares the next stranger the wait for a start, if a place is free.
    fn start_ahead(&self, key: Key) {
        let mut slots = self.slots.lock();
        if !slots.contains_key(&key)
            && let Ok(place) = self.places.clone().try_acquire_owned()
        {
            let (cell, connector) =
                (slots.entry(key.clone()).or_default().used(), self.connector.clone());
            // After a failure the stranger tries for itself, and learns the cause.
            tokio::spawn(async move {
                _ = cell.get_or_try_init(|| connector.connect(&key, place)).await;
            });
        }
    }

    /// Many clients never end their sessions, so an idle connection gives way.
    async fn take_place(&self) -> Result<Place, RpcError> {
        let mut free = pin!(self.places.clone().acquire_owned());
        let mut looks = interval(Duration::from_millis(100));
        let taking = async {
            loop {
                tokio::select! {
                    biased;
                    place = &mut free => return place.ok(),
                    _ = looks.tick() => if let Some(closing) = self.close_idlest() {
                        return closing.await.ok();
                    },
                }
            }
        };
        timeout(LONGEST_QUEUE, taking).await.ok().flatten().ok_or_else(|| {
            RpcError::overloaded(format!(
                "All {MOST_PRIVATE} of the gateway's connections are busy"
            ))
        })
    }

    /// One that was started ahead goes first, since it holds nobody's state.
    fn close_idlest(&self) -> Option<JoinHandle<Place>> {
        let mut slots = self.slots.lock();
        let idle = slots.iter().filter(|(_, slot)| slot.upstream.initialized() && !slot.is_busy());
        let idlest = idle.min_by_key(|(key, slot)| (key.owner != Owner::Stranger, slot.last_used));
        let key = idlest?.0.clone();
        slots.remove(&key)?.upstream.get()?.close()
    }

    /// Closes the connections of callers that have left or gone quiet.
    async fn sweep(this: Weak<Self>) {
        while let Some(pool) = this.upgrade() {
            pool.slots.lock().retain(|key, slot| {
                if slot.is_busy() {
                    slot.last_used = Instant::now();
                } else if !slot.upstream.initialized() {
                    return false;
                }
                let has_left = matches!(&key.owner, Owner::Session(it) if it.has_ended());
                !has_left && slot.last_used.elapsed() < LONGEST_IDLE
            });
            drop(pool);
            sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Slot {
    fn used(&mut self) -> Arc<OnceCell<Arc<Upstream>>> {
        self.last_used = Instant::now();
        self.upstream.clone()
    }

    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.upstream) > 1
            || self.upstream.get().is_some_and(|upstream| Arc::strong_count(upstream) > 1)
    }
}

impl Default for Slot {
    fn default() -> Self {
        Self { upstream: Arc::default(), last_used: Instant::now() }
    }
}

impl Upstream {
    /// Closes a caller's own connection in the background, which gives its place.
    fn close(&self) -> Option<JoinHandle<Place>> {
        let (place, host) = (self.place.lock().take()?, self.host.clone());
        Some(Handle::try_current().ok()?.spawn(async move {
            host.close().await;
            place
        }))
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.close();
    }
}
