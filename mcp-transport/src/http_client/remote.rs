//! What every request to an endpoint goes through: its headers, credentials and redirects.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::timeout;
use url::Position;

use super::pool::{Body, Place, Pool};
use super::{Authorizer, Challenge};
use crate::client::{Activity, Refusal};
use crate::{Error, ErrorKind};

pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub(super) const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

const MOST_REDIRECTS: u32 = 5;
const MOST_RETRIES: u32 = 3;

pub(super) struct Remote {
    pub(super) pool: Arc<Pool>,
    pub(super) home: Place,
    pub(super) headers: HeaderMap,
    pub(super) authorizer: Option<Arc<dyn Authorizer>>,
    pub(super) activity: Arc<Activity>,
}

impl Remote {
    /// Sends a request whose own headers `fill` sets. A body is JSON.
    pub(super) async fn send(
        &self,
        method: Method,
        place: &Place,
        body: Bytes,
        fill: impl Fn(&mut HeaderMap),
    ) -> Result<Response<Body>, Error> {
        const USUAL_HEADERS: usize = 8;
        let (mut moved, mut redirects, mut retries) = (None::<Box<Place>>, 0, 0);
        loop {
            let place = moved.as_deref().unwrap_or(place);
            let mut headers = HeaderMap::with_capacity(USUAL_HEADERS + self.headers.len());
            for (name, value) in &self.headers {
                headers.append(name, value.clone());
            }
            if !body.is_empty() {
                headers.insert(CONTENT_TYPE, JSON);
            }
            fill(&mut headers);
            let mut authorized = None;
            if let Some(authorizer) = &self.authorizer {
                authorizer.authorize(&method, place.url.as_str(), &mut headers).await?;
                authorized = Some((authorizer, Box::new(headers.clone())));
            }
            let response = self.pool.send(method.clone(), place, headers, body.clone()).await?;
            match (response.status(), authorized) {
                (StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT, _)
                    if redirects < MOST_REDIRECTS =>
                {
                    let location = response.headers().get(LOCATION).map(HeaderValue::as_bytes);
                    let location = String::from_utf8_lossy(location.unwrap_or_default());
                    moved = Some(Box::new(self.resolve(place, &location)?));
                    redirects += 1;
                }
                (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some((authorizer, sent)))
                    if retries < MOST_RETRIES =>
                {
                    let _logging_in = self.activity.busy();
                    let again = authorizer.challenged(Challenge {
                        method: &method,
                        url: place.url.as_str(),
                        sent: &sent,
                        status: response.status(),
                        headers: response.headers(),
                        peer: response.body().peer(),
                        retries,
                    });
                    if !again.await? {
                        return Ok(response);
                    }
                    retries += 1;
                }
                _ => return Ok(response),
            }
            discard(response.into_body().into_data_stream());
        }
    }

    /// The place that a server refers to, which must be in the endpoint's origin.
    pub(super) fn resolve(&self, base: &Place, reference: &str) -> Result<Place, Error> {
        let problem = match base.url.join(reference.trim()) {
            Ok(url) if url.origin() == self.home.url.origin() => return self.pool.place(url),
            Ok(url) => format!(
                "the server refers to {}, which is in another origin; if you trust it, connect \
                 to it directly",
                &url[..Position::AfterPath]
            ),
            Err(cause) => format!("the server refers to a URL that is not valid: {cause}"),
        };
        Err(Error::new(ErrorKind::Protocol, problem))
    }

    /// The error for a reply that is not what was asked for.
    pub(super) async fn refusal(&self, response: Response<Body>) -> Error {
        let status = response.status();
        let mut body = response.into_body().into_data_stream();
        let start = timeout(Duration::from_secs(1), body.next()).await;
        self.refusal_with(status, &start.ok().flatten().and_then(Result::ok).unwrap_or_default())
    }

    pub(super) fn refusal_with(&self, status: StatusCode, body: &[u8]) -> Error {
        const EXCERPT: usize = 300;
        let (kind, problem) = match status.as_u16() {
            401 | 403 => (ErrorKind::Unauthorized, "refused access; check the credentials"),
            200..=299 => (ErrorKind::Protocol, "sent something else than an MCP reply"),
            300..=399 => (ErrorKind::Transport, "has moved; connect to its new URL"),
            _ => (ErrorKind::Transport, "refused the request"),
        };
        let excerpt = String::from_utf8_lossy(&body[..body.len().min(EXCERPT)]).trim().to_owned();
        // Without the query, which may hold a key.
        let message = format!("{} {problem}", &self.home.url[..Position::AfterPath]);
        Error::caused_by(kind, message, Refusal { status, excerpt })
    }

    /// Takes any success as acceptance, whatever its body.
    pub(super) async fn accepted(&self, response: Response<Body>) -> Result<(), Error> {
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        discard(response.into_body().into_data_stream());
        Ok(())
    }
}

/// Reads a body to its end without waiting for it, so that its connection is used again.
pub(super) fn discard<T: 'static>(
    rest: impl stream::Stream<Item = Result<T, Error>> + Send + 'static,
) {
    const PATIENCE: Duration = Duration::from_secs(1);
    const MOST_ITEMS: usize = 16;
    let rest = rest.take(MOST_ITEMS).all(|item| std::future::ready(item.is_ok()));
    let mut rest = Box::pin(rest);
    if futures_util::FutureExt::now_or_never(&mut rest).is_none() {
        tokio::spawn(timeout(PATIENCE, rest));
    }
}
