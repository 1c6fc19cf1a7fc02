//! Server-Sent Events: how messages are framed, and the body of a streamed response.

use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tandem_mcp_core::rpc::Message;
use tokio::time::{Instant, Sleep, sleep};

use super::event_id::EventId;
use crate::budget::Charge;
use crate::engine::queue::DrainedBatch;
use crate::{Direction, Observer, Principal, Queue};

const COMMENT: Bytes = Bytes::from_static(b":\n\n");
/// How long a client waits before it reconnects, unless a handler asks for another time.
const DEFAULT_RETRY_MILLIS: u32 = 1000;

/// Supplies the events of an [`EventStream`]. It is dropped when the connection goes.
pub(super) trait EventSource: Send + Sync + 'static {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk>;
}

/// A run of framed events.
pub(super) struct Chunk {
    pub(super) events: Bytes,
    /// Whether the response ends after these events.
    pub(super) is_last: bool,
}

impl Chunk {
    /// Frames a queue's messages without event ids.
    pub(super) fn plain(batch: &DrainedBatch) -> Self {
        Self { events: frame(&batch.messages, |_| None), is_last: batch.closed }
    }
}

/// A queue supplies its messages without event ids, so they cannot be resumed.
impl EventSource for Arc<Queue> {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        self.poll_take(cx).map(|batch| Chunk::plain(&batch))
    }
}

/// A source with a value that is dropped after it, when the connection goes.
pub(super) struct Guarded<S, G> {
    source: S,
    _guard: G,
}

impl<S, G> Guarded<S, G> {
    pub(super) fn new(source: S, guard: G) -> Self {
        Self { source, _guard: guard }
    }
}

impl<S: EventSource, G: Send + Sync + 'static> EventSource for Guarded<S, G> {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        self.source.poll_chunk(cx)
    }
}

/// The body of a `text/event-stream` response: the events of a source, and comments while it is
/// quiet.
pub(super) struct EventStream {
    source: Box<dyn EventSource>,
    /// Events that have been framed, but not yet handed to the connection.
    unsent: Bytes,
    has_ended: bool,
    keep_alive: Duration,
    /// Made when the source is first found empty, so a stream that never waits has no timer.
    keep_alive_timer: Option<Pin<Box<Sleep>>>,
    expiry: Option<Pin<Box<Sleep>>>,
    /// The charge for the request that opened the stream, unless a call holds that.
    _charge: Option<Charge>,
    /// Sees the messages as they leave. The box keeps the streams that have none small.
    pub(super) observer: Option<Box<Observer>>,
}

impl EventStream {
    /// Returns a stream of `opening`, followed by whatever `source` supplies.
    pub(super) fn new(
        source: impl EventSource,
        opening: impl Into<Bytes>,
        keep_alive: Duration,
    ) -> Self {
        Self {
            source: Box::new(source),
            unsent: opening.into(),
            has_ended: false,
            keep_alive,
            keep_alive_timer: None,
            expiry: None,
            _charge: None,
            observer: None,
        }
    }

    /// Ends the stream when the credentials of `reader` expire, as if its connection had broken.
    pub(super) fn expiring_with(self, reader: Option<&Principal>) -> Self {
        let expiry = reader.and_then(Principal::time_left).map(|left| Box::pin(sleep(left)));
        Self { expiry, ..self }
    }

    /// Holds `charge` for as long as the stream is open.
    pub(super) fn holding(self, charge: Charge) -> Self {
        Self { _charge: Some(charge), ..self }
    }

    /// Adds what a call sent before it was known that its reply would be a stream.
    pub(super) fn starting_with(mut self, Chunk { events, is_last }: Chunk) -> Self {
        self.has_ended = is_last;
        self.unsent =
            if self.unsent.is_empty() { events } else { [self.unsent, events].concat().into() };
        self
    }

    /// Returns the whole body if the stream has ended already, and else the stream.
    pub(super) fn into_whole(mut self) -> Result<Bytes, Box<Self>> {
        if self.has_ended {
            return Ok(self.unsent);
        }
        // Some clients and proxies show no response until its first byte.
        if self.unsent.is_empty() {
            self.unsent = COMMENT;
        }
        Err(Box::new(self))
    }

    /// Polls for the next bytes of the body. `None` is its end.
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        self.has_ended |= self.expiry.as_mut().is_some_and(|at| at.as_mut().poll(cx).is_ready());
        while self.unsent.is_empty() && !self.has_ended {
            if let Poll::Ready(chunk) = self.source.poll_chunk(cx) {
                self.unsent = chunk.events;
                self.has_ended = chunk.is_last;
            } else {
                let timer =
                    self.keep_alive_timer.get_or_insert_with(|| Box::pin(sleep(self.keep_alive)));
                ready!(timer.as_mut().poll(cx));
                self.unsent = COMMENT;
            }
        }
        if let Some(timer) = &mut self.keep_alive_timer {
            timer.as_mut().reset(Instant::now() + self.keep_alive);
        }
        if let Some(observer) = &self.observer {
            report_messages(observer, &self.unsent);
        }
        Poll::Ready(Some(std::mem::take(&mut self.unsent)).filter(|bytes| !bytes.is_empty()))
    }
}

/// Reports the messages in a JSON body, or in a run of whole events.
///
/// Every [`Message`] is one line and starts alike, which tells it from all else that is sent.
pub(super) fn report_messages(observer: &Observer, body: &[u8]) {
    for line in body.split(|&byte| byte == b'\n') {
        let text = line.strip_prefix(b"data: ").unwrap_or(line);
        if text.strip_prefix(b"[").unwrap_or(text).starts_with(br#"{"jsonrpc":"#) {
            observer.report(Direction::Sent, text);
        }
    }
}

/// Returns an event without data, which gives the client an id to resume from.
pub(super) fn priming(id: EventId) -> String {
    format!("id: {id}\nretry: {DEFAULT_RETRY_MILLIS}\ndata: \n\n")
}

/// Returns an event that tells the client how long to wait before it reconnects.
pub(super) fn retry_after(pause: Duration) -> String {
    format!("retry: {}\n\n", pause.as_millis())
}

/// Frames messages as events with consecutive ids, starting at `first`.
pub(super) fn numbered(first: EventId, messages: &[Message]) -> Bytes {
    frame(messages, |index| Some(first.stream.event(first.number + index)))
}

/// Frames messages as events. `id_of` gives the id, if any, of the message at each index.
pub(super) fn frame(messages: &[Message], id_of: impl Fn(u64) -> Option<EventId>) -> Bytes {
    const FRAMING: usize = 48;
    let mut out = Vec::with_capacity(messages.iter().map(|message| message.len() + FRAMING).sum());
    for (index, message) in (0..).zip(messages) {
        if let Some(id) = id_of(index) {
            _ = writeln!(out, "id: {id}");
        }
        out.extend_from_slice(b"event: message\ndata: ");
        out.extend_from_slice(message);
        out.extend_from_slice(b"\n\n");
    }
    out.into()
}
