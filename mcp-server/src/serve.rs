//! Serving on byte streams.

use std::sync::Arc;

use tandem_mcp_transport::{Connection, Error, Service, TransportKind, stdio};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Server;

impl Server {
    /// Serves one client on standard input and output, until the input ends.
    ///
    /// From here on, what the process prints to stdout goes to stderr.
    pub async fn serve_stdio(&self) -> Result<(), Error> {
        let (input, output) = stdio::take()?;
        self.serve_streams(input, output).await
    }

    /// Serves one client on any pair of byte streams, a message a line, until the input ends.
    pub async fn serve_streams(
        &self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), Error> {
        let connection = Connection::new(Arc::new(self.clone()), TransportKind::Stdio);
        let served = connection.serve(input, output).await;
        self.let_handlers_finish().await;
        served
    }
}
