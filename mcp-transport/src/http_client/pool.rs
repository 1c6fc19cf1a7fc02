//! HTTP/1.1 connections to one origin. Each is driven by the task that uses it, so an exchange
//! wakes no other task, and dropping it closes the connection.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body::{Frame, SizeHint};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use url::{Position, Url};

use super::connector::{HttpClient, Io, is_https};
use crate::body::read_whole;
use crate::limits::past_message_size;
use crate::{Error, ErrorKind};

/// Node and uvicorn close an idle connection after five seconds. A request that crosses their
/// closing would fail with no way to tell whether it ran.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MOST_IDLE: usize = 256;
/// Many firewalls refuse a request that names none.
const PRODUCT: HeaderValue =
    HeaderValue::from_static(concat!("tandem-mcp/", env!("CARGO_PKG_VERSION")));

pub(super) struct Pool {
    client: HttpClient,
    origin: Uri,
    host: HeaderValue,
    proxy: Option<Intercept>,
    /// The most recently used is last.
    idle: Mutex<VecDeque<(Instant, Box<Connection>)>>,
}

/// A URL in a pool's origin, with its form on the request line.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) url: Url,
    target: Uri,
}

struct Connection {
    requests: http1::SendRequest<Full<Bytes>>,
    driver: Option<http1::Connection<Box<dyn Io>, Full<Bytes>>>,
    peer: Option<IpAddr>,
}

/// A reply's body. Read to its end, it gives the connection back.
pub(super) struct Body {
    incoming: Incoming,
    lease: Option<(Box<Connection>, Arc<Pool>)>,
}

pub(super) fn parse_url(text: &str) -> Result<Url, Error> {
    let problem = match Url::parse(text) {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => {
            "it must start with http:// or https://".to_owned()
        }
        Ok(url) if url.password().is_some() || !url.username().is_empty() => {
            "send its user and password in an Authorization header instead".to_owned()
        }
        Ok(url) => return Ok(url),
        Err(cause) => format!("{cause}; it should look like http://127.0.0.1:8000/mcp"),
    };
    Err(Error::new(ErrorKind::Usage, format!("the URL cannot be used: {problem}")))
}

fn parse_part<T: std::str::FromStr<Err: std::fmt::Display>>(part: &str) -> Result<T, Error> {
    let unusable = |cause| Error::new(ErrorKind::Usage, format!("the URL cannot be used: {cause}"));
    part.parse().map_err(unusable)
}

impl Pool {
    pub(super) fn new(client: HttpClient, url: &Url) -> Result<Arc<Self>, Error> {
        let origin = parse_part(&url[..Position::AfterPort])?;
        let host = parse_part(&url[Position::BeforeHost..Position::AfterPort])?;
        let proxy = client.proxy_for(url, &origin, Matcher::from_env)?;
        Ok(Arc::new(Self { client, origin, host, proxy, idle: Mutex::default() }))
    }

    pub(super) fn place(&self, url: Url) -> Result<Place, Error> {
        let start = self.forwarder().map_or(Position::BeforePath, |_| Position::BeforeScheme);
        Ok(Place { target: parse_part(&url[start..Position::AfterQuery])?, url })
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        method: Method,
        place: &Place,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Body>, Error> {
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        headers.entry(USER_AGENT).or_insert(PRODUCT);
        if let Some(credentials) = self.forwarder().and_then(Intercept::basic_auth) {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let mut connection = match self.take_idle().await {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let mut response = pin!({
            let mut request = Request::new(Full::new(body));
            (*request.method_mut(), *request.uri_mut()) = (method, place.target.clone());
            *request.headers_mut() = headers;
            connection.requests.send_request(request)
        });
        let response = poll_fn(|cx| {
            connection.drive(cx);
            peek(|cx| response.as_mut().poll(cx))
        });
        let response = response.await.map_err(broke)?;
        Ok(response.map(|incoming| Body { incoming, lease: Some((connection, self.clone())) }))
    }

    /// A proxy that reads the requests, as opposed to one that tunnels them.
    fn forwarder(&self) -> Option<&Intercept> {
        self.proxy.as_ref().filter(|_| !is_https(&self.origin))
    }

    async fn take_idle(&self) -> Option<Box<Connection>> {
        const JUST_USED: Duration = Duration::from_millis(10);
        loop {
            let (since, mut connection) = self.idle.lock().pop_back()?;
            let rested = since.elapsed();
            if rested > IDLE_TIMEOUT {
                continue;
            }
            if rested > JUST_USED {
                // The runtime may not have looked at its sockets since the server closed this one.
                tokio::task::yield_now().await;
            }
            if connection.is_usable() {
                return Some(connection);
            }
        }
    }

    fn give_back(&self, connection: Box<Connection>) {
        let (now, mut idle) = (Instant::now(), self.idle.lock());
        let stale = |(since, _): &(Instant, _)| now - *since > IDLE_TIMEOUT;
        while idle.len() >= MOST_IDLE || idle.front().is_some_and(stale) {
            idle.pop_front();
        }
        idle.push_back((now, connection));
    }

    async fn connect(&self) -> Result<Box<Connection>, Error> {
        let unreachable = |cause| {
            let route = if self.proxy.is_some() { " through the proxy" } else { "" };
            let problem = format!("cannot connect to {}{route}", self.origin);
            Error::caused_by(ErrorKind::Transport, problem, cause)
        };
        let io =
            self.client.connect(&self.origin, self.proxy.as_ref()).await.map_err(unreachable)?;
        let peer = io.peer().filter(|_| self.proxy.is_none());
        let handshake = http1::Builder::new().writev(false).handshake(io);
        let (requests, driver) = handshake.await.map_err(broke)?;
        Ok(Box::new(Connection { requests, driver: Some(driver), peer }))
    }
}

impl Connection {
    /// Its failures reach the reply or the body that is being waited for.
    fn drive(&mut self, cx: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    fn is_usable(&mut self) -> bool {
        _ = peek(|cx| {
            self.drive(cx);
            Poll::Ready(())
        });
        self.driver.is_some() && self.requests.is_ready()
    }
}

/// Polls what only the connection's driver can complete, so that the task does not wake itself.
fn peek<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    pin!(unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

fn broke(cause: hyper::Error) -> Error {
    Error::caused_by(ErrorKind::Closed, "the connection to the server broke", cause)
}

impl Body {
    /// The server's address, unless a proxy stands between.
    pub(super) fn peer(&self) -> Option<IpAddr> {
        self.lease.as_ref()?.0.peer
    }

    pub(super) async fn whole(self, limit: usize) -> Result<Bytes, Error> {
        read_whole(self, limit).await?.ok_or_else(|| too_large(limit))
    }
}

pub(super) fn too_large(limit: usize) -> Error {
    Error::new(ErrorKind::Protocol, past_message_size("the server's reply", limit))
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { incoming, lease } = &mut *self;
        let Some((connection, _)) = lease else { return Poll::Ready(None) };
        let mut next = || peek(|cx| Pin::new(&mut *incoming).poll_frame(cx));
        let mut frame = next();
        if frame.is_pending() {
            connection.drive(cx);
            frame = next();
        }
        if let Some((connection, pool)) = lease.take_if(|_| matches!(frame, Poll::Ready(None))) {
            pool.give_back(connection);
        }
        frame.map_err(broke)
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
