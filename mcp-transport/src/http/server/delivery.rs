//! Hands a response's body to the HTTP server, charged to the memory budget until it is written.
//!
//! An HTTP server takes whatever a body yields and keeps it for as long as the client does not read.
//! Nothing can take that back. So a large chunk stays here, and the server gets copies of it piece by
//! piece. Each piece reports when the server drops it, which is the sign that the client reads.
//!
//! While anything is unwritten, the budget can give the delivery up: when others need the room, or
//! after the `write_timeout`. That frees the chunk, ends the body early, and drops the source of a
//! stream as a broken connection would. Tandem's own listener also resets the stream or closes the
//! connection, which frees the pieces. Inside another server they stay charged until it does so.
//!
//! A delivery's lock is taken before those of its source. No piece is dropped under it.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use super::events::EventStream;
use crate::budget::Charge;

const PIECE_SIZE: usize = 64 << 10;
/// A chunk of up to this size is handed over as it is, since the HTTP server would take all of its
/// pieces at once anyway.
const MAX_UNDIVIDED: usize = 2 * PIECE_SIZE;
/// The memory of a piece beside its bytes.
const PIECE_OVERHEAD: usize = 256;
/// What the HTTP server keeps for a response that it has not finished writing.
const RESPONSE_OVERHEAD: usize = 2 << 10;

/// Makes the HTTP server drop what it holds of a response.
pub(super) struct Abort {
    pub(super) action: Box<dyn FnOnce() + Send>,
    /// Whether nothing else applies the `write_timeout` to the response.
    pub(super) needs_deadline: bool,
}

/// The body of one response.
pub(super) struct Delivery(Arc<Mutex<State>>);

struct State {
    /// The rest of the current chunk.
    unsent: Bytes,
    /// The size of that whole chunk, which stays in memory until all of it has been handed over.
    chunk_size: usize,
    /// Supplies further chunks, until the stream ends.
    source: Option<Box<EventStream>>,
    /// The size of the pieces that the HTTP server holds.
    in_transit: usize,
    charge: Charge,
    write_timeout: Duration,
    is_given_up: bool,
    waker: Option<Waker>,
    abort: Option<Abort>,
    this: Weak<Mutex<State>>,
}

impl Delivery {
    /// Delivers `first`, followed by the chunks of `source`.
    pub(super) fn new(
        first: Bytes,
        source: Option<Box<EventStream>>,
        charge: Charge,
        write_timeout: Duration,
    ) -> Self {
        let delivery = Self(Arc::new_cyclic(|this| {
            Mutex::new(State {
                chunk_size: first.len(),
                unsent: first,
                source,
                in_transit: 0,
                charge,
                write_timeout,
                is_given_up: false,
                waker: None,
                abort: None,
                this: this.clone(),
            })
        }));
        delivery.0.lock().update_charge();
        delivery
    }

    pub(super) fn set_abort(&self, abort: Abort) {
        let mut state = self.0.lock();
        state.abort = Some(abort);
        state.update_charge();
    }

    /// Returns the number of bytes that are left, unless more may come from a stream.
    pub(super) fn remaining(&self) -> Option<usize> {
        let state = self.0.lock();
        (state.source.is_none() && !state.is_given_up).then_some(state.unsent.len())
    }

    /// Polls for the next bytes of the body. `None` is its end.
    pub(super) fn poll_piece(&self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let mut state = self.0.lock();
        if state.unsent.is_empty() {
            state.waker = Some(cx.waker().clone());
            let Some(source) = &mut state.source else { return Poll::Ready(None) };
            let Some(chunk) = ready!(source.poll_next(cx)) else { return Poll::Ready(None) };
            state.chunk_size = chunk.len();
            state.unsent = chunk;
        } else {
            state.charge.touch();
        }

        let bytes = if state.chunk_size <= MAX_UNDIVIDED {
            std::mem::take(&mut state.unsent)
        } else {
            let length = state.unsent.len().min(PIECE_SIZE);
            let copy = Bytes::copy_from_slice(&state.unsent[..length]);
            state.unsent.advance(length);
            copy
        };
        if state.unsent.is_empty() {
            state.discard_chunk();
        }
        state.in_transit += bytes.len() + PIECE_OVERHEAD;
        state.update_charge();
        drop(state);
        Poll::Ready(Some(Bytes::from_owner(Piece { bytes, delivery: self.0.clone() })))
    }
}

impl Drop for Delivery {
    /// The pieces may outlive the body, but must not keep its chunk or its source.
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.discard_chunk();
        state.update_charge();
        let source = state.source.take();
        drop(state);
        drop(source);
    }
}

impl State {
    fn discard_chunk(&mut self) {
        self.unsent = Bytes::new();
        self.chunk_size = 0;
    }

    fn update_charge(&mut self) {
        let unwritten = self.chunk_size + self.in_transit;
        self.charge.force_resize(if unwritten == 0 { 0 } else { unwritten + RESPONSE_OVERHEAD });
        if unwritten == 0 || self.is_given_up {
            return self.charge.clear_reclaimable();
        }
        // On HTTP/2 only this deadline ends an unread response, so even a small one gets it.
        let needs_deadline = self.abort.as_ref().is_some_and(|abort| abort.needs_deadline);
        let lacks_deadline = needs_deadline && !self.charge.is_reclaimable();
        if lacks_deadline || self.charge.should_be_reclaimable() {
            let this = self.this.clone();
            let timeout = Some(self.write_timeout);
            self.charge.set_reclaimable_with(timeout, None, move || give_up(&this));
        }
    }
}

fn give_up(delivery: &Weak<Mutex<State>>) {
    let Some(delivery) = delivery.upgrade() else { return };
    let mut state = delivery.lock();
    // The client may have caught up since the budget chose this.
    if !state.charge.is_reclaimed() {
        return;
    }
    state.is_given_up = true;
    state.discard_chunk();
    state.update_charge();
    let source = state.source.take();
    let waker = state.waker.take();
    let abort = state.abort.take();
    drop(state);

    tracing::debug!("a response is given up, because its client does not read it");
    drop(source);
    abort.into_iter().for_each(|abort| (abort.action)());
    waker.into_iter().for_each(Waker::wake);
}

/// Bytes that the HTTP server has taken.
struct Piece {
    bytes: Bytes,
    delivery: Arc<Mutex<State>>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let mut state = self.delivery.lock();
        state.in_transit -= self.bytes.len() + PIECE_OVERHEAD;
        state.update_charge();
        state.charge.touch();
    }
}
