//! Serving from a program that has no async runtime of its own.

use tandem_mcp_transport::{Error, block_on};

use crate::Server;

/// Serves one client on standard input and output, and blocks until the input ends.
///
/// This runs [`Server::serve_stdio`] on a runtime of its own.
///
/// # Errors
///
/// Fails as [`Server::serve_stdio`] does, and if it is called from async code.
///
/// # Examples
///
/// ```no_run
/// let server = tandem_mcp::Server::builder("calc", "1.0.0").build()?;
/// tandem_mcp::blocking::serve_stdio(server)?;
/// # Ok::<(), tandem_mcp::Error>(())
/// ```
// Only a program that calls this compiles a second copy of the connection.
#[inline]
pub fn serve_stdio(server: Server) -> Result<(), Error> {
    in_own_runtime("`Server::serve_stdio`", server.serve_stdio())
}

/// Serves one client on standard input and output, until `signal` completes or the input ends.
///
/// It stops as [`Server::serve_stdio_until`] does. `signal` runs on the server's own runtime.
///
/// ```no_run
/// let server = tandem_mcp::Server::builder("calc", "1.0.0").build()?;
/// tandem_mcp::blocking::serve_stdio_until(server, tandem_mcp::shutdown_signal())?;
/// # Ok::<(), tandem_mcp::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`Server::serve_stdio_until`] does, and if it is called from async code.
pub fn serve_stdio_until(server: Server, signal: impl Future) -> Result<(), Error> {
    in_own_runtime("`Server::serve_stdio_until`", server.serve_stdio_until(signal))
}

/// Serves over HTTP, and blocks until the server has stopped at the signal of
/// [`shutdown_on_signals`](crate::Http::shutdown_on_signals) or
/// [`shutdown_on`](crate::Http::shutdown_on). Without such a signal it blocks forever.
///
/// # Errors
///
/// Fails as [`Server::serve_http`] does, and if it is called from async code.
///
/// # Examples
///
/// ```no_run
/// use tandem_mcp::{Http, Server};
///
/// let server = Server::builder("calc", "1.0.0").build()?;
/// tandem_mcp::blocking::serve_http(server, Http::bind("127.0.0.1:8000").shutdown_on_signals())?;
/// # Ok::<(), tandem_mcp::Error>(())
/// ```
#[cfg(feature = "http-server")]
pub fn serve_http(server: Server, http: crate::Http) -> Result<(), Error> {
    in_own_runtime("`Server::serve_http`", server.serve_http(http))
}

/// Blocks on `serve`. In async code, the error advises `async_alternative` instead.
fn in_own_runtime(
    async_alternative: &str,
    serve: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let runtime = tokio::runtime::Runtime::new()?;
    let served = block_on(runtime.handle(), async_alternative, serve);
    runtime.shutdown_background();
    served?
}
