use std::io;
use std::pin::pin;
use std::sync::Arc;

use tandem_mcp_core::rpc::{Frame, Intent};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use crate::intake::receive;
use crate::lines::{LineReader, write_lines};
use crate::{
    Error, ErrorKind, Queue, Role, Scope, Sender, Service, Session, TransportContext, TransportKind,
};

/// One end of a pair of byte streams that carry a message a line.
#[derive(Clone)]
pub struct Connection {
    pub(crate) service: Arc<dyn Service>,
    pub(crate) sender: Sender,
    session: Arc<Session>,
    queue: Arc<Queue>,
}

impl Connection {
    /// An end whose incoming requests go to `service`.
    pub fn new(service: Arc<dyn Service>, kind: TransportKind) -> Self {
        let (session, queue) = (Arc::new(Session::default()), Arc::new(Queue::default()));
        session.set_channel(queue.clone());
        let sender = Sender {
            transport: TransportContext::new(kind),
            scope: Scope::Session(session.clone()),
            closing: Arc::default(),
        };
        Self { service, sender, session, queue }
    }

    #[cfg(feature = "child")]
    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// The messages on their way to the peer. Closing it closes the output.
    #[cfg(feature = "child")]
    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// Serves until the input ends or the output breaks. Requests that were accepted by then get
    /// the service's `drain_timeout` to finish, and questions to the peer fail at once.
    pub async fn serve(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), Error> {
        let _on_drop = Closer(&self);
        // Both run on the runtime's workers even if the caller does not, as `main` does not.
        let (mut reader, mut writer) = (JoinSet::new(), JoinSet::new());
        let (reading, writing) = (self.clone(), self.clone());
        reader.spawn(async move { reading.read(input).await });
        writer.spawn(async move { writing.write(output).await });
        let mut written = pin!(async { writer.join_next().await.expect("it was spawned") });

        let read = tokio::select! {
            read = reader.join_next() => read.expect("it was spawned"),
            written = &mut written => return outcome(written),
        };
        self.session.pending().close(closed());
        self.sender.closing.raise();
        let drain_timeout = self.service.limits().drain_timeout;
        _ = tokio::time::timeout(drain_timeout, self.session.idle()).await;
        self.session.close(closed());
        let written = tokio::time::timeout(drain_timeout, written).await.unwrap_or(Ok(Ok(())));
        outcome(read).and(outcome(written))
    }

    /// Acts on the peer's messages until the input ends.
    pub(crate) async fn read(&self, input: impl AsyncRead + Unpin) -> io::Result<()> {
        let limits = self.service.limits();
        let mut lines = LineReader::new(input, limits.message_size);
        loop {
            let more = lines.fill().await?;
            while let Some(line) = lines.next_line() {
                let frame = line.and_then(|line| {
                    Frame::decode(line.clone(), limits.json_depth).inspect_err(|bad| {
                        if bad.intent == Intent::Unknown {
                            self.service.skipped(&line);
                        }
                    })
                });
                receive(&self.service, &self.sender, frame, &self.queue);
            }
            if !more {
                return Ok(());
            }
            if self.service.role() == Role::Server {
                self.queue.holds_less_than(limits.message_size).await;
            }
        }
    }

    /// Writes the queue's messages until it is closed, and then closes the output.
    pub(crate) async fn write(&self, output: impl AsyncWrite + Unpin) -> io::Result<()> {
        write_lines(&self.queue, output).await
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the peer closed the connection")
}

/// A peer that has gone away is the usual end of a connection, not a failure.
fn outcome(task: Result<io::Result<()>, tokio::task::JoinError>) -> Result<(), Error> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
    match task.map_err(io::Error::other).flatten() {
        Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected) => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

struct Closer<'a>(&'a Connection);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        self.0.sender.closing.raise();
        self.0.session.close(closed());
    }
}
