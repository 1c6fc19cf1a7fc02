//! A server as a `tower` service, inside another HTTP server.

use std::convert::Infallible;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::ConnectInfo;
use futures_util::future::BoxFuture;
use http_body::Body;

use super::config::Http;
use super::response::Response;
use super::router::{Router, Routes};
use crate::Backend;

/// A server as a `tower` service, for axum or hyper. Clones share their sessions.
///
/// `Server::http_service`, `sse_service` and `rest_service` return one. Handlers can read the
/// extensions that HTTP middleware sets. A `Principal` among them is the authenticated caller,
/// and axum's `ConnectInfo<SocketAddr>` is the peer's address.
///
/// ```
/// use tandem_mcp::{Http, Server};
///
/// let server = Server::builder("calc", "1.0.0").build()?;
/// let service = server.http_service(Http::default());
/// let app: axum::Router = axum::Router::new().nest_service("/mcp", service);
/// # Ok::<(), tandem_mcp::Error>(())
/// ```
#[derive(Clone)]
pub struct HttpService {
    router: Arc<Router>,
}

impl HttpService {
    /// Serves `routes` of `backend`. Programs call `Server::http_service` or one of its siblings.
    #[doc(hidden)]
    #[track_caller]
    pub fn new(backend: Arc<dyn Backend>, config: Http, routes: Routes) -> Self {
        match Router::new(backend, config, routes) {
            Ok(router) => {
                router.endpoint.log_start(None);
                Self { router }
            }
            Err(error) => panic!("the HTTP settings are invalid: {error}"),
        }
    }

    /// Returns whether the service should get new requests, for a readiness check of your own.
    ///
    /// It is `false` from the signal of [`Http::shutdown_on`] on, while the store cannot be
    /// reached, and while the check of [`Http::ready_when`] fails.
    ///
    /// # Panics
    ///
    /// Panics outside a tokio runtime.
    ///
    /// # Examples
    ///
    /// ```
    /// use axum::http::StatusCode;
    /// use tandem_mcp::{Http, Server};
    ///
    /// let service = Server::builder("calc", "1.0.0").build()?.http_service(Http::default());
    /// let app: axum::Router = axum::Router::new().nest_service("/mcp", service.clone()).route(
    ///     "/readyz",
    ///     axum::routing::get(async move || match service.is_ready() {
    ///         true => StatusCode::OK,
    ///         false => StatusCode::SERVICE_UNAVAILABLE,
    ///     }),
    /// );
    /// # Ok::<(), tandem_mcp::Error>(())
    /// ```
    pub fn is_ready(&self) -> bool {
        // A service that is not ready gets no request that would start it.
        self.router.endpoint.start();
        self.router.endpoint.readiness().is_ok()
    }

    /// Stops the service, and completes when the calls that it has accepted have finished.
    ///
    /// Await this after the HTTP server around the service has stopped. That server waits only for
    /// its connections, and a call can outlive its connection. Calls get the `drain_timeout`, and
    /// handlers that run on after their cancellation get as long again.
    ///
    /// The service and its clones answer 503 from then on, whether or not the signal of
    /// [`Http::shutdown_on`] has come.
    ///
    /// ```no_run
    /// use tandem_mcp::{Http, Server, shutdown_signal};
    ///
    /// # async fn serve(server: Server) -> std::io::Result<()> {
    /// let service = server.http_service(Http::default().shutdown_on_signals());
    /// let app = axum::Router::new().nest_service("/mcp", service.clone());
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:8000").await?;
    /// axum::serve(listener, app).with_graceful_shutdown(shutdown_signal()).await?;
    /// service.drained().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn drained(&self) {
        let endpoint = &self.router.endpoint;
        endpoint.log_shutdown(Duration::ZERO);
        endpoint.closing().set();
        endpoint.drain_calls().await;
        endpoint.drain_background_work().await;
    }
}

impl<B> tower_service::Service<http::Request<B>> for HttpService
where
    B: Body<Data: Send, Error: Display> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let router = self.router.clone();
        let peer_addr = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0);
        let (head, body) = request.into_parts();
        Box::pin(async move { Ok(router.answer(head, body, peer_addr).await) })
    }
}
