//! The threads that plain `fn` handlers run on.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use tandem_mcp_transport::TraceContext;
use tokio::runtime::{Builder, Handle, Runtime};

/// Never reached at the default limits, so a handler that waits keeps no other from a thread.
const MOST_THREADS: usize = 32_768;

/// Only its blocking pool is used. Being apart from the application's, it never holds up
/// `tokio::fs`; being static, it is never dropped, so it never keeps the process from exiting.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut pool = Builder::new_current_thread();
    pool.max_blocking_threads(MOST_THREADS).thread_name("mcp-handler");
    pool.build().expect("a runtime without drivers needs nothing of the system")
});

/// Runs `work` on a pooled thread, in the caller's runtime, span and trace.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (runtime, span, trace) =
        (Handle::current(), tracing::Span::current(), TraceContext::current());
    let task = POOL.spawn_blocking(move || {
        let _entered = (runtime.enter(), span.enter());
        match trace {
            Some(trace) => trace.sync_scope(work),
            None => work(),
        }
    });
    task.await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
