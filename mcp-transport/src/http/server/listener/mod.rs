//! Tandem's own HTTP server, which speaks HTTP/1.1 and HTTP/2, with or without TLS.
//!
//! One task accepts connections and runs the shutdown. Each `connection` has a task of its own.

mod abort;
mod connection;
mod idle;
mod preface;
mod socket;
mod stream;
mod usage;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::connection::Shutdown;
use self::socket::Admission;
use super::config::Http;
use super::router::{Router, Routes};
use crate::{Backend, Error, ErrorKind};

/// How long to wait after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A server that is listening in the background. `Server::listen_http` returns one.
///
/// Dropping it stops the server at once, and cancels its calls. Use [`shutdown`](Self::shutdown)
/// to let them finish.
///
/// ```
/// use tandem_mcp::{Http, Server};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), tandem_mcp::Error> {
/// let server = Server::builder("calc", "1.0.0").build()?;
/// let listener = server.listen_http(Http::bind("127.0.0.1:0")).await?;
/// println!("serving at {}", listener.url());
/// listener.shutdown().await;
/// # Ok(())
/// # }
/// ```
pub struct HttpListener {
    address: SocketAddr,
    router: Arc<Router>,
    /// The one task that accepts connections. The set aborts it when it is dropped.
    accept_task: JoinSet<()>,
    /// The task that follows renewals of the certificate, which ends in the same way.
    #[cfg(feature = "tls")]
    _renewal_task: JoinSet<()>,
}

impl HttpListener {
    /// Binds the address of `config`, and starts to serve. Programs call `Server::listen_http`.
    #[doc(hidden)]
    pub async fn start(backend: Arc<dyn Backend>, config: Http) -> Result<Self, Error> {
        let router = Router::new(backend, config, Routes::All)?;
        let wanted = &router.endpoint.config.address;
        let listener = TcpListener::bind(wanted).await.map_err(|error| {
            Error::caused_by(ErrorKind::Transport, format!("cannot listen on {wanted}"), error)
        })?;
        let address = listener.local_addr()?;
        router.endpoint.log_start(Some(address));
        router.endpoint.start();
        let mut accept_task = JoinSet::new();
        accept_task.spawn(run(listener, router.clone()));
        Ok(Self {
            address,
            accept_task,
            #[cfg(feature = "tls")]
            _renewal_task: router
                .endpoint
                .config
                .tls
                .clone()
                .map(super::Tls::follow_renewals)
                .into_iter()
                .collect(),
            router,
        })
    }

    /// Returns the address that it listens on. For port 0, it has the port that the system chose.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Returns the URL at which a client on this machine reaches Streamable HTTP.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let config = &self.router.endpoint.config;
        format!("{}://{address}{}", config.scheme(), config.path)
    }

    /// Shuts the server down gracefully, as the signal of [`Http::shutdown_on`] does, and completes
    /// when it has stopped.
    pub async fn shutdown(self) {
        self.router.endpoint.stopping().set();
        self.stopped().await;
    }

    /// Completes when the signal of [`Http::shutdown_on_signals`] or [`Http::shutdown_on`] has come
    /// and the server has stopped. Without such a signal it never completes.
    pub async fn stopped(mut self) {
        self.accept_task.join_next().await;
    }
}

impl Drop for HttpListener {
    fn drop(&mut self) {
        self.router.endpoint.closing().set();
        self.router.endpoint.end_state();
    }
}

/// Serves until the endpoint closes, and then runs both stages of the shutdown.
async fn run(listener: TcpListener, router: Arc<Router>) {
    let endpoint = &router.endpoint;
    let admission = Admission::new(endpoint);
    let mut connections = JoinSet::new();
    tokio::select! {
        never = accept_connections(&listener, &admission, &router, &mut connections, Shutdown::Ahead) => match never {},
        () = endpoint.closing().wait() => {}
    }

    // Whoever makes health checks must find the server alive and not ready while it drains. A load
    // balancer that makes none learns of the shutdown only from a closed port, and then tries
    // another instance.
    let listener = router.has_been_probed().then_some(listener);
    let mut late_connections = JoinSet::new();
    let accept_late = listener.as_ref().map(|listener| {
        accept_connections(listener, &admission, &router, &mut late_connections, Shutdown::UnderWay)
    });
    let drain = async {
        let drain_timeout = endpoint.service.limits().drain_timeout;
        let all_closed = async { while connections.join_next().await.is_some() {} };
        _ = tokio::join!(timeout(drain_timeout, all_closed), endpoint.drain_calls());
        connections.shutdown().await;
        endpoint.drain_background_work().await;
    };
    tokio::select! {
        Some(never) = OptionFuture::from(accept_late) => match never {},
        () = drain => {}
    }
    drop(listener);
    late_connections.shutdown().await;
}

/// Serves each new connection in a task of `connections`.
async fn accept_connections(
    listener: &TcpListener,
    admission: &Admission,
    router: &Arc<Router>,
    connections: &mut JoinSet<()>,
    shutdown: Shutdown,
) -> Infallible {
    loop {
        tokio::select! {
            (stream, peer_addr) = next_connection(listener, || admission.free_a_descriptor()) => {
                let Some(socket) = admission.admit(stream, peer_addr) else { continue };
                let usage = socket.usage().clone();
                let served = connection::serve(Box::new(socket), peer_addr, router.clone(), shutdown);
                usage.set_task(connections.spawn(served));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

/// Accepts a connection. It calls `on_failure` each time that fails for want of resources.
async fn next_connection(listener: &TcpListener, on_failure: impl Fn()) -> (TcpStream, SocketAddr) {
    let mut has_reported = false;
    loop {
        match listener.accept().await {
            Ok((stream, peer_addr)) => {
                _ = stream.set_nodelay(true);
                return (stream, peer_addr);
            }
            // The client has left again.
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                on_failure();
                // Without descriptors every attempt fails, so only the first is reported.
                if !std::mem::replace(&mut has_reported, true) {
                    crate::stderr::report(format_args!("a connection cannot be accepted: {error}"));
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn small_writes_are_not_delayed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        assert!(next_connection(&listener, || {}).await.0.nodelay().unwrap());
    }
}
