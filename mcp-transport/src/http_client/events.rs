//! Reading a stream of server-sent events in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use mediatype::{MediaType, names};
use sse_stream::{Sse, SseByteStream};
use tandem_mcp_core::rpc::{BadFrame, Frame};

use super::pool::{Body, too_large};
use super::remote::{JSON, discard};
use crate::{Error, ErrorKind, Limits};

pub(super) struct Events {
    events: SseByteStream<BoxStream<'static, Result<Bytes, Error>>>,
    /// The bytes read since the last event.
    unparsed: Arc<AtomicUsize>,
    limits: Limits,
}

/// Where to take a stream up again, and when.
#[derive(Default)]
pub(super) struct Bookmark {
    pub(super) last_id: Option<HeaderValue>,
    pub(super) retry: Option<Duration>,
}

pub(super) fn is_event_stream(response: &Response<Body>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).filter(|&kind| kind != JSON);
    let kind = kind.and_then(|kind| MediaType::parse(kind.to_str().ok()?).ok());
    let wanted = MediaType::new(names::TEXT, names::EVENT_STREAM);
    response.status().is_success() && kind.is_some_and(|kind| kind.essence() == wanted)
}

impl Events {
    pub(super) fn new(body: Body, limits: &Limits) -> Self {
        /// Room for an event's other fields.
        const SLACK: usize = 64 << 10;
        let unparsed = Arc::new(AtomicUsize::new(0));
        let (count, limit) = (unparsed.clone(), limits.message_size);
        let mut is_at_line_start = true;
        let bounded = body.into_data_stream().map(move |chunk| {
            let chunk = chunk?;
            // The parser keeps no comments, and a quiet stream has any number of them.
            if is_at_line_start && is_only_comments(&chunk) {
                return Ok(chunk);
            }
            is_at_line_start = chunk.ends_with(b"\n");
            let before = count.fetch_add(chunk.len(), Ordering::Relaxed);
            if before > limit.saturating_add(SLACK) { Err(too_large(limit)) } else { Ok(chunk) }
        });
        Self { events: SseByteStream::new(bounded.boxed()), unparsed, limits: limits.clone() }
    }

    pub(super) async fn next_event(&mut self) -> Result<Option<Sse>, Error> {
        let event = self.events.try_next().await.map_err(unreadable)?;
        self.unparsed.store(0, Ordering::Relaxed);
        Ok(event)
    }

    /// The next message, passing over events that hold none.
    pub(super) async fn next_frame(
        &mut self,
        bookmark: &mut Bookmark,
    ) -> Result<Option<Result<Frame, BadFrame>>, Error> {
        while let Some(Sse { event, data, id, retry }) = self.next_event().await? {
            if let Some(id) = id {
                bookmark.last_id = HeaderValue::try_from(id).ok().filter(|id| !id.is_empty());
            }
            bookmark.retry = retry.map(Duration::from_millis).or(bookmark.retry);
            let is_message = matches!(event.as_deref(), None | Some("" | "message"));
            let Some(data) = data.filter(|data| is_message && !data.trim().is_empty()) else {
                continue;
            };
            if data.len() > self.limits.message_size {
                return Err(too_large(self.limits.message_size));
            }
            return Ok(Some(Frame::decode(data.into(), self.limits.json_depth)));
        }
        Ok(None)
    }

    pub(super) fn finish(self) {
        discard(self.events.map_err(unreadable));
    }
}

fn is_only_comments(chunk: &[u8]) -> bool {
    let mut lines = chunk.split(|byte| matches!(byte, b'\n' | b'\r'));
    chunk.starts_with(b":")
        && chunk.ends_with(b"\n")
        && lines.all(|line| matches!(line, [] | [b':', ..]))
}

fn unreadable(cause: sse_stream::Error) -> Error {
    match &cause {
        sse_stream::Error::Body(inner) if let Some(error) = inner.downcast_ref::<Error>() => {
            error.clone()
        }
        _ => {
            let problem = format!("the server's event stream cannot be read: {cause}");
            Error::new(ErrorKind::Protocol, problem)
        }
    }
}
