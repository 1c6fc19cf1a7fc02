//! A server's log lines on their way to the host's hook.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tandem_mcp_core::protocol::LogMessage;

use super::builder::OnLog;
use crate::{Client, Subscription};

/// A call hands over the lines that came before its result itself, rather than wait for a task to.
pub(super) struct Logs {
    server: String,
    on_log: Arc<OnLog>,
    /// Locked while lines are handed over, which keeps them in order.
    lines: Mutex<Subscription<LogMessage>>,
}

impl Logs {
    pub(super) async fn open(client: &Client, server: &str, on_log: Arc<OnLog>) -> Option<Self> {
        let lines = Mutex::new(client.logs().await.ok()?);
        Some(Self { server: server.to_owned(), on_log, lines })
    }

    /// Hands over the lines that have come so far.
    pub(super) fn flush(&self) {
        let lines = self.lines.lock();
        lines.backlog().for_each(|line| (self.on_log)(&self.server, line));
    }

    /// Hands over lines as they come, and never ends.
    pub(super) async fn follow(&self) {
        poll_fn(|cx| {
            self.lines.lock().wake_at_next(cx);
            self.flush();
            Poll::Pending
        })
        .await
    }
}
