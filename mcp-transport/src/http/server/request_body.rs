//! The body of a request, which the router lends to a transport and disposes of afterwards.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::HeaderValue;
use http::header::CONNECTION;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::response::Response;

/// A body that knows when it has ended, which one of unknown length does not.
pub(super) struct RequestBody<'a, B> {
    body: Pin<&'a mut B>,
    has_ended: bool,
}

impl<'a, B: Body> RequestBody<'a, B> {
    pub(super) fn new(body: Pin<&'a mut B>) -> Self {
        Self { body, has_ended: false }
    }

    /// Reads and drops what an HTTP/1 request has left after it was answered. If that is large, slow
    /// or of unknown size, this adds `Connection: close` to `response` instead.
    ///
    /// hyper silently closes a connection whose body has not arrived by the time of the response. A
    /// client that sends its request again at once, as after a 401, would then lose it.
    pub(super) async fn discard(mut self, response: &mut Response) {
        const MAX_SIZE: u64 = 64 << 10;
        const MAX_WAIT: Duration = Duration::from_millis(500);
        let is_small = self.size_hint().upper().is_some_and(|size| size <= MAX_SIZE);
        let reading = async { while self.frame().await.is_some_and(|frame| frame.is_ok()) {} };
        if !is_small || timeout(MAX_WAIT, reading).await.is_err() {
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
        self.has_ended = !matches!(frame, Some(Ok(_)));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended || self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
