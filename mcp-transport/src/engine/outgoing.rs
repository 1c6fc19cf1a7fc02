//! The requests that this side has sent, and the matching of responses to them.
//!
//! A [`PendingRequest`] is entered in the table before its request is sent, so that no response can
//! arrive too early. It leaves the table in one of three ways: its response arrives, the session
//! closes, or it is dropped, which cancels the request at the peer.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::{Context, Poll, ready};

use foldhash::HashMap;
use parking_lot::Mutex;
use tandem_mcp_core::{RawObject, RequestId};
use tokio::sync::oneshot;

use crate::{CallTarget, Error, ErrorKind, Outbox, RpcService, Session};

/// The table of requests that wait for a response from the peer. Both roles use it.
#[derive(Default)]
pub struct Pending {
    last_id: AtomicI64,
    table: Mutex<PendingTable>,
}

/// The map exists only while a request waits, so that an idle session allocates nothing.
#[derive(Default)]
enum PendingTable {
    #[default]
    Empty,
    Open(Box<Waiters>),
    /// The session has ended with this error. This state is final.
    Closed(Error),
}

#[derive(Default)]
struct Waiters(HashMap<i64, Waiter>);

struct Waiter {
    outcome: oneshot::Sender<Result<RawObject, Error>>,
    /// The listener receives the notifications and questions that belong to a client's request.
    listener: Option<Arc<dyn RpcService>>,
    /// The target of the call that a server asks this question for.
    #[cfg_attr(not(feature = "http-server"), expect(dead_code))]
    target: Option<Arc<CallTarget>>,
}

impl Pending {
    /// Completes a request with its outcome. An unknown id is ignored, since its request may have
    /// been cancelled.
    pub(crate) fn settle(&self, id: &RequestId, outcome: Result<RawObject, Error>) {
        if let Some(waiter) = id.as_i64().and_then(|id| self.remove(id)) {
            if let (Some(listener), Ok(result)) = (&waiter.listener, &outcome) {
                listener.result_arrived(result);
            }
            _ = waiter.outcome.send(outcome);
        }
    }

    /// Returns the service that receives the notifications of a request that still waits.
    pub fn listener(&self, id: &RequestId) -> Option<Arc<dyn RpcService>> {
        let PendingTable::Open(waiters) = &*self.table.lock() else { return None };
        waiters.0.get(&id.as_i64()?)?.listener.clone()
    }

    /// Returns the listeners of the requests that still wait, from the oldest up to the id `last`.
    pub fn listeners(&self, last: i64) -> Vec<Arc<dyn RpcService>> {
        let PendingTable::Open(waiters) = &*self.table.lock() else { return Vec::new() };
        let mut waiters: Vec<_> = waiters.0.iter().filter(|(id, _)| **id <= last).collect();
        waiters.sort_unstable_by_key(|(id, _)| **id);
        waiters.into_iter().filter_map(|(_, waiter)| waiter.listener.clone()).collect()
    }

    /// Returns the target of the call that waits for the answer to this question.
    #[cfg(feature = "http-server")]
    pub(crate) fn target(&self, id: &RequestId) -> Option<Arc<CallTarget>> {
        let PendingTable::Open(waiters) = &*self.table.lock() else { return None };
        waiters.0.get(&id.as_i64()?)?.target.clone()
    }

    /// Returns the ids of the requests that still wait.
    #[cfg(feature = "child")]
    pub(crate) fn ids(&self) -> Vec<RequestId> {
        let PendingTable::Open(waiters) = &*self.table.lock() else { return Vec::new() };
        waiters.0.keys().map(|&id| id.into()).collect()
    }

    /// Fails every waiting request, and every later one, with `cause`. Only the first cause counts.
    pub(crate) fn close(&self, cause: Error) {
        let mut table = self.table.lock();
        if matches!(*table, PendingTable::Closed(_)) {
            return;
        }
        if let PendingTable::Open(waiters) =
            std::mem::replace(&mut *table, PendingTable::Closed(cause.clone()))
        {
            for waiter in waiters.0.into_values() {
                _ = waiter.outcome.send(Err(cause.clone()));
            }
        }
    }

    /// Returns the id of the latest request.
    pub fn last_number(&self) -> i64 {
        self.last_id.load(Ordering::Relaxed)
    }

    fn next_number(&self) -> i64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn insert(&self, id: i64, waiter: Waiter) {
        match &mut *self.table.lock() {
            PendingTable::Open(waiters) => _ = waiters.0.insert(id, waiter),
            PendingTable::Closed(cause) => _ = waiter.outcome.send(Err(cause.clone())),
            empty => {
                *empty = PendingTable::Open(Box::new(Waiters(HashMap::from_iter([(id, waiter)]))))
            }
        }
    }

    fn remove(&self, id: i64) -> Option<Waiter> {
        let mut table = self.table.lock();
        let PendingTable::Open(waiters) = &mut *table else { return None };
        let waiter = waiters.0.remove(&id);
        if waiters.0.is_empty() {
            *table = PendingTable::Empty;
        }
        waiter
    }
}

/// One request's entry in a session's [`Pending`] table. Awaiting it gives the peer's response.
pub(crate) struct PendingRequest {
    session: Arc<Session>,
    id: i64,
    outcome: oneshot::Receiver<Result<RawObject, Error>>,
    settled: bool,
    cancel: Option<Box<dyn FnOnce(RequestId) + Send + Sync>>,
}

impl PendingRequest {
    /// Reserves an id for a request that is about to be sent.
    #[cfg(feature = "child")]
    pub(crate) fn new(session: Arc<Session>, listener: Option<Arc<dyn RpcService>>) -> Self {
        Self::reserve(session, listener, None)
    }

    /// Reserves an id for a question that is about to be sent on the stream of `call`.
    pub(crate) fn for_question(session: Arc<Session>, call: &Outbox) -> Self {
        Self::reserve(session, None, call.target().cloned())
    }

    fn reserve(
        session: Arc<Session>,
        listener: Option<Arc<dyn RpcService>>,
        target: Option<Arc<CallTarget>>,
    ) -> Self {
        let id = session.pending().next_number();
        let (sender, outcome) = oneshot::channel();
        session.pending().insert(id, Waiter { outcome: sender, listener, target });
        Self { session, id, outcome, settled: false, cancel: None }
    }

    /// Returns the id that the request must be sent with.
    pub(crate) fn id(&self) -> RequestId {
        self.id.into()
    }

    /// Sets the function that cancels the request at the peer if this is dropped before the
    /// response arrives.
    pub(crate) fn on_abandon(&mut self, cancel: impl FnOnce(RequestId) + Send + Sync + 'static) {
        self.cancel = Some(Box::new(cancel));
    }

    /// Removes the entry without cancelling the request, because its outcome arrived another way.
    #[cfg(feature = "child")]
    pub(crate) fn withdraw(mut self) {
        self.cancel = None;
    }
}

impl Future for PendingRequest {
    type Output = Result<RawObject, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(cx));
        self.settled = true;
        Poll::Ready(
            outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Closed, "the session ended"))),
        )
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        if !self.settled
            && self.session.pending().remove(self.id).is_some()
            && let Some(cancel) = self.cancel.take()
        {
            cancel(self.id());
        }
    }
}
