//! Sending the user to a login page, and meeting them when they come back.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tandem_mcp_transport::{Error, ErrorKind};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::Settings;
use crate::network::literal_address;
use crate::web::parse_url;
use crate::{misuse, unauthorized};

/// One of the program's async functions from a text.
pub(super) type Callback<T> =
    Arc<dyn Fn(String) -> BoxFuture<'static, Result<T, Error>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Browser {
    /// Shows a URL, and leaves the way back to our listener.
    Opens(Callback<()>),
    /// Shows a URL, and gives the one that the user came back to.
    Returns(Callback<String>),
}

/// Opens an `http` or `https` URL in the user's browser, with no shell in between.
pub async fn open_browser(url: String) -> Result<(), Error> {
    let opened = tokio::task::spawn_blocking(move || webbrowser::open(&url)).await;
    opened.unwrap_or_else(|stopped| Err(stopped.into())).map_err(|cause| {
        let problem = "no browser opens for logging in; `OAuth::open_with` sets another way";
        Error::caused_by(ErrorKind::Unauthorized, problem, cause)
    })
}

/// One visit to a login page.
pub(super) struct Trip {
    pub(super) redirect_uri: String,
    way: Way,
}

enum Way {
    Listen(Callback<()>, TcpListener),
    Ask(Callback<String>),
}

impl Trip {
    /// Unless a redirect URI is set, it tries the `earlier` one, and then any free port.
    pub(super) async fn prepare(settings: &Settings, earlier: Option<&str>) -> Result<Self, Error> {
        let open = match &settings.browser {
            Browser::Opens(open) => open,
            Browser::Returns(visit) => {
                let redirect_uri = settings.redirect_uri.clone().unwrap_or_default();
                return Ok(Self { redirect_uri, way: Way::Ask(visit.clone()) });
            }
        };
        if let Some(uri) = settings.redirect_uri.as_deref().or(earlier) {
            let trip = Self::listening_at(uri, open).await;
            if trip.is_ok() || settings.redirect_uri.is_some() {
                return trip;
            }
        }
        Self::listening_at("http://127.0.0.1:0/callback", open).await
    }

    async fn listening_at(uri: &str, open: &Callback<()>) -> Result<Self, Error> {
        let mut url = parse_url(uri)?;
        if url.scheme() != "http" || !is_loopback(&url) {
            return Err(misuse(
                "the redirect URI must be like http://127.0.0.1:8765/callback; for any other, use \
                 `OAuth::redirect_with`",
            ));
        }
        let address = literal_address(&url).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let port = url.port().unwrap_or(80);
        let listener = TcpListener::bind((address, port)).await.map_err(|cause| {
            let problem = format!("cannot listen for the login at {uri}; free its port");
            Error::caused_by(ErrorKind::Usage, problem, cause)
        })?;
        _ = url.set_port(Some(listener.local_addr()?.port()));
        let redirect_uri = if port == 0 { url.into() } else { uri.to_owned() };
        Ok(Self { redirect_uri, way: Way::Listen(open.clone(), listener) })
    }

    /// The URL that the user came back to, which has this `state`.
    pub(super) async fn make(&self, page: &Url, state: &str) -> Result<Url, Error> {
        match &self.way {
            Way::Listen(open, listener) => {
                let (opening, home) = (open(page.to_string()), parse_url(&self.redirect_uri)?);
                let mut arrival = Box::pin(arrival(listener, &home, state));
                tokio::select! {
                    back = &mut arrival => back,
                    opened = opening => match opened {
                        Ok(()) => arrival.await,
                        Err(error) => Err(error),
                    },
                }
            }
            Way::Ask(visit) => Some(parse_url(visit(page.to_string()).await?.trim())?)
                .filter(|back| has_state(back, state))
                .ok_or_else(|| unauthorized("the answer belongs to another login; try again")),
        }
    }
}

/// Browsers open spare connections and ask for icons, and any page can send them here, so this
/// serves several at once, and waits for the one with the right `state`.
async fn arrival(listener: &TcpListener, home: &Url, state: &str) -> Result<Url, Error> {
    const AT_ONCE: usize = 32;
    let accepted = stream::poll_fn(|cx| listener.poll_accept(cx).map(Some));
    let visits = accepted.map(|accepted| async { Ok(greet(accepted?.0, home, state).await) });
    let mut visits = visits.buffer_unordered(AT_ONCE);
    loop {
        if let Some(back) = visits.next().await.and_then(Result::transpose) {
            return back;
        }
    }
}

async fn greet(connection: TcpStream, home: &Url, state: &str) -> Option<Url> {
    const PATIENCE: Duration = Duration::from_secs(10);
    let arrived = OnceLock::new();
    let service = service_fn(|request: Request<_>| {
        let back = home.join(&request.uri().to_string()).ok().filter(|it| has_state(it, state));
        let (status, text) = match back.map(|back| arrived.set(back)) {
            Some(_) => (StatusCode::OK, "You can close this page and return to the program."),
            None => (StatusCode::NOT_FOUND, "This is not the login that the program waits for."),
        };
        let page = Response::builder().status(status).header(CACHE_CONTROL, "no-store");
        let page = page.header(CONTENT_TYPE, "text/plain").body(text.to_owned());
        std::future::ready(Ok::<_, Infallible>(page.expect("the headers are valid")))
    });
    let serving =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(connection), service);
    _ = tokio::time::timeout(PATIENCE, serving).await;
    arrived.into_inner()
}

fn has_state(url: &Url, state: &str) -> bool {
    parameter(url, "state").is_some_and(|given| given == state)
}

pub(super) fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

pub(super) fn is_loopback(url: &Url) -> bool {
    url.domain() == Some("localhost") || literal_address(url).is_some_and(|it| it.is_loopback())
}
