use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use tandem_mcp_core::{Method, RpcError};
use tokio::time::{Instant, timeout};

use super::{Middleware, Next};
use crate::{Call, Outcome};

/// Answers with [`RpcError::TIMED_OUT`], and cancels the handler, when a request takes too long.
///
/// Time spent waiting for the client's answers does not count, nor does `subscriptions/listen`.
///
/// ```
/// use std::time::Duration;
/// use tandem_mcp::{Server, middleware::Timeout};
///
/// Server::builder("notes", "1.0.0").middleware(Timeout::new(Duration::from_secs(30))).build()?;
/// # Ok::<(), tandem_mcp::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Timeout(Duration);

impl Timeout {
    /// Gives each request this long.
    pub fn new(limit: Duration) -> Self {
        Self(limit)
    }
}

#[async_trait]
impl Middleware for Timeout {
    async fn handle(&self, call: Call, next: Next<'_>) -> Outcome {
        let mut work = pin!(next.run(call.clone()));
        if *call.method() == Method::Listen {
            return work.await;
        }
        let start = Instant::now();
        let mut left = self.0;
        while !left.is_zero() {
            if let Ok(outcome) = timeout(left, &mut work).await {
                return outcome;
            }
            left = self.0.saturating_sub(start.elapsed().saturating_sub(call.time_waited()));
        }
        let message = format!("The request took longer than the server's timeout of {:?}", self.0);
        Err(RpcError::new(RpcError::TIMED_OUT, message))
    }
}
