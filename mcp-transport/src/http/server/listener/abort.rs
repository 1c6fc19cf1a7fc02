//! Makes hyper drop a response that has been given up.
//!
//! On HTTP/1 that means closing the connection. On HTTP/2 the other streams should go on, but hyper
//! has no way to reset one stream from outside. It does run each in a task, and resets the stream
//! when that task is dropped. So the listener spawns those tasks itself, and can abort them.

use std::sync::{Arc, Weak};

use futures_util::future::{AbortHandle, Abortable};

use super::usage::Usage;
use crate::http::server::delivery::Abort;

tokio::task_local! {
    /// Aborts the task of the current HTTP/2 stream. Only that task holds it strongly.
    static STREAM: Arc<AbortHandle>;
}

/// Spawns the tasks of HTTP/2 streams.
#[derive(Clone, Copy)]
pub(super) struct StreamExecutor;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let (handle, registration) = AbortHandle::new_pair();
        tokio::spawn(STREAM.scope(Arc::new(handle), Abortable::new(stream, registration)));
    }
}

/// Returns what aborts the response that the current task is making.
pub(super) fn for_this_response(connection: &Arc<Usage>) -> Abort {
    let stream = STREAM.try_with(Arc::downgrade).unwrap_or_else(|_| Weak::new());
    let connection = connection.clone();
    // On HTTP/1 a response that is not read blocks the socket, which has a deadline of its own.
    let needs_deadline = connection.is_http2();
    let action = Box::new(move || match stream.upgrade() {
        Some(stream) => stream.abort(),
        // The task of a stream ends when it has handed over the last piece. From then on, only the
        // connection holds that.
        None => connection.close(),
    });
    Abort { action, needs_deadline }
}
