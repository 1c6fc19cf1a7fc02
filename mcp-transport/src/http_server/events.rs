//! A queue's messages as Server-Sent Events.

use std::fmt::Display;
use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tandem_mcp_core::rpc::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep};

use super::resumable::Log;
use super::sessions::InUse;
use crate::Queue;
use crate::queue::Taken;

const COMMENT: Bytes = Bytes::from_static(b":\n\n");
/// What a client that may be told to poll waits before it reconnects, unless a handler says more.
const DEFAULT_RETRY: Duration = Duration::from_secs(1);

pub(super) struct EventStream {
    source: Source,
    /// Framed, and not yet handed out.
    ready: Bytes,
    ended: bool,
    keep_alive: Duration,
    quiet: Option<Pin<Box<Sleep>>>,
    /// Dropped when the connection goes.
    _guard: Option<Box<dyn Send + Sync>>,
}

enum Source {
    /// It ends with its connection.
    Plain(Arc<Queue>),
    Resumable(Reader),
    /// Events that are framed already.
    Fed(mpsc::Receiver<Bytes>),
}

/// One connection's turn at reading a session's stream.
struct Reader {
    log: Arc<Log>,
    turn: u64,
    session: InUse,
}

impl EventStream {
    /// A stream without event ids, which opens with `opening` and drops `guard` at its end.
    pub(super) fn plain(
        queue: Arc<Queue>,
        opening: Bytes,
        guard: impl Send + Sync + 'static,
        keep_alive: Duration,
    ) -> Self {
        Self {
            _guard: Some(Box::new(guard)),
            ..Self::new(Source::Plain(queue), opening, keep_alive)
        }
    }

    /// A stream of whatever `chunks` brings, after `opening`.
    pub(super) fn fed(
        chunks: mpsc::Receiver<Bytes>,
        opening: Bytes,
        guard: impl Send + Sync + 'static,
        keep_alive: Duration,
    ) -> Self {
        Self {
            _guard: Some(Box::new(guard)),
            ..Self::new(Source::Fed(chunks), opening, keep_alive)
        }
    }

    /// A new stream of a session.
    pub(super) fn resumable(session: InUse, log: Arc<Log>, keep_alive: Duration) -> Self {
        let revision = session.session.handshake().map(|handshake| handshake.revision);
        // Earlier revisions' clients choke on an event without data.
        let priming = revision.is_some_and(|revision| revision.has_stream_polling()).then(|| {
            log.state.lock().next_event = 1;
            priming(format_args!("{}-0", log.number))
        });
        Self::resumed(session, log, (0, priming.unwrap_or_default().into()), keep_alive)
    }

    /// A session's stream, from the events that its new reader has missed.
    pub(super) fn resumed(
        session: InUse,
        log: Arc<Log>,
        (turn, missed): (u64, Vec<u8>),
        keep_alive: Duration,
    ) -> Self {
        Self::new(Source::Resumable(Reader { log, turn, session }), missed.into(), keep_alive)
    }

    fn new(source: Source, ready: Bytes, keep_alive: Duration) -> Self {
        Self { source, ready, ended: false, keep_alive, quiet: None, _guard: None }
    }

    /// Adds what was taken from the queue before it was known that the reply would be a stream.
    pub(super) fn starting_with(mut self, taken: Taken) -> Self {
        let chunk = match &self.source {
            Source::Plain(_) | Source::Fed(_) => frame(&taken.messages, |_| {}),
            Source::Resumable(reader) => reader.frame(&mut reader.log.state.lock(), &taken),
        };
        let chunk = self.conclude(chunk, &taken);
        self.ready =
            if self.ready.is_empty() { chunk } else { [self.ready.clone(), chunk].concat().into() };
        self
    }

    /// The whole body, if the stream has ended before it began.
    pub(super) fn into_whole(mut self) -> Result<Bytes, Box<Self>> {
        if self.ended {
            return Ok(self.ready);
        }
        // Some clients and proxies show no response until its first byte.
        if self.ready.is_empty() {
            self.ready = COMMENT;
        }
        Err(Box::new(self))
    }

    pub(super) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        while self.ready.is_empty() && !self.ended {
            self.ready = match self.poll_source(cx) {
                Poll::Ready(chunk) => chunk,
                Poll::Pending => {
                    let quiet = self
                        .quiet
                        .get_or_insert_with(|| Box::pin(tokio::time::sleep(self.keep_alive)));
                    ready!(quiet.as_mut().poll(cx));
                    COMMENT
                }
            };
        }
        if let Some(quiet) = &mut self.quiet {
            quiet.as_mut().reset(Instant::now() + self.keep_alive);
        }
        Poll::Ready(Some(std::mem::take(&mut self.ready)).filter(|chunk| !chunk.is_empty()))
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        let (chunk, taken) = match &mut self.source {
            Source::Fed(chunks) => {
                let chunk = ready!(chunks.poll_recv(cx));
                self.ended = chunk.is_none();
                return Poll::Ready(chunk.unwrap_or_default());
            }
            Source::Plain(queue) => {
                let taken = ready!(queue.poll_take(cx));
                (frame(&taken.messages, |_| {}), taken)
            }
            Source::Resumable(reader) => {
                let mut state = reader.log.state.lock();
                if state.reader != reader.turn {
                    self.ended = true;
                    return Poll::Ready(Bytes::new());
                }
                state.reader_waker = Some(cx.waker().clone());
                let taken = ready!(reader.log.queue.poll_take(cx));
                (reader.frame(&mut state, &taken), taken)
            }
        };
        Poll::Ready(self.conclude(chunk, &taken))
    }

    fn conclude(&mut self, chunk: Bytes, taken: &Taken) -> Bytes {
        self.ended = taken.closed;
        let Source::Resumable(reader) = &self.source else { return chunk };
        if taken.closed {
            reader.session.streams.lock().finish(&reader.log);
        } else if let Some(retry) = taken.hang_up {
            self.ended = true;
            return [&chunk, retry_after(retry).as_bytes()].concat().into();
        }
        chunk
    }
}

impl Reader {
    fn frame(&self, state: &mut super::resumable::LogState, taken: &Taken) -> Bytes {
        let first = state.next_event;
        let chunk = frame(&taken.messages, |out| {
            _ = writeln!(out, "id: {}-{}", self.log.number, state.next_event);
            state.next_event += 1;
        });
        if !chunk.is_empty() {
            self.log.record(state, first, chunk.clone());
        }
        chunk
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.log.state.lock();
        if state.reader == self.turn {
            (state.unread_since, state.reader_waker) = (Some(Instant::now()), None);
        }
    }
}

/// An event without data, which gives the client an id to resume from.
pub(super) fn priming(id: impl Display) -> String {
    format!("id: {id}\nretry: {}\ndata: \n\n", DEFAULT_RETRY.as_millis())
}

pub(super) fn retry_after(pause: Duration) -> String {
    format!("retry: {}\n\n", pause.as_millis())
}

pub(super) fn frame(messages: &[Message], mut write_id: impl FnMut(&mut Vec<u8>)) -> Bytes {
    const FRAMING: usize = 48;
    let mut out = Vec::with_capacity(messages.iter().map(|message| message.len() + FRAMING).sum());
    for message in messages {
        write_id(&mut out);
        out.extend_from_slice(b"event: message\ndata: ");
        out.extend_from_slice(message);
        out.extend_from_slice(b"\n\n");
    }
    out.into()
}
