//! The one way in which blocking code waits for async code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::runtime::Handle;

use crate::{Error, ErrorKind};

/// Waits for `work` on this thread, or fails if the thread runs async code and would deadlock.
///
/// `instead` names the async counterpart of what the user called.
pub fn block_on<F: Future>(runtime: &Handle, instead: &str, work: F) -> Result<F::Output, Error> {
    // Tokio tells whether a thread may block only by panicking.
    if catch_unwind(AssertUnwindSafe(|| runtime.block_on(async {}))).is_err() {
        let problem = format!(
            "a blocking call was made from async code; use {instead} there, or move the call to \
             `tokio::task::spawn_blocking`"
        );
        return Err(Error::new(ErrorKind::Usage, problem));
    }
    Ok(runtime.block_on(work))
}
