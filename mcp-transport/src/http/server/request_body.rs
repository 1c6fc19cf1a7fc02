//! The body of a request, which the router lends to a transport and disposes of afterwards.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use http::header::{CONNECTION, EXPECT};
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::response::Response;

/// A body that records whether it has been read to its end. A chunked body cannot tell that itself.
pub(super) struct RequestBody<'a, B> {
    body: Pin<&'a mut B>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    /// The client sends the body only once it is read, which makes hyper send `100 Continue`.
    Withheld,
    Arriving,
    Ended,
    Broken,
}

impl<'a, B: Body> RequestBody<'a, B> {
    pub(super) fn new(headers: &HeaderMap, body: Pin<&'a mut B>) -> Self {
        let state = if headers.contains_key(EXPECT) { State::Withheld } else { State::Arriving };
        Self { body, state }
    }

    /// Reads and drops what an HTTP/1 request has left after it was answered. If that is large, slow,
    /// withheld or broken, this adds `Connection: close` to `response` instead.
    ///
    /// hyper silently closes a connection whose body has not arrived by the time of the response. A
    /// client that sends its request again at once, as after a 401, would then lose it.
    pub(super) async fn discard(mut self, response: &mut Response) {
        const MAX_SIZE: u64 = 64 << 10;
        const MAX_WAIT: Duration = Duration::from_millis(500);
        let reading = async {
            let mut size = 0;
            while self.state == State::Arriving
                && self.size_hint().lower().saturating_add(size) <= MAX_SIZE
            {
                if let Some(Ok(frame)) = self.frame().await {
                    size += frame.data_ref().map_or(0, Buf::remaining) as u64;
                }
            }
        };
        _ = timeout(MAX_WAIT, reading).await;
        if self.state != State::Ended {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

impl<B: Body> Body for RequestBody<'_, B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = ready!(self.body.as_mut().poll_frame(cx));
        self.state = match frame {
            Some(Ok(_)) => State::Arriving,
            Some(Err(_)) => State::Broken,
            None => State::Ended,
        };
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.state == State::Ended || self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
