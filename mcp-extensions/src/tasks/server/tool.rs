//! How one tool becomes a task.

use async_trait::async_trait;
use tandem_mcp_core::RpcError;
use tandem_mcp_core::protocol::round_key;
use tandem_mcp_server::middleware::{Middleware, Next};
use tandem_mcp_server::{
    AsyncContext, Call, HandlerResult, Need, Outcome, SyncContext, Tool, ToolOption,
};

use super::{ID, Tasks};

/// Makes a tool a task for clients that support tasks, and an ordinary call for the rest.
/// `#[tool(task)]` writes this.
///
/// ```
/// use tandem_mcp::prelude::*;
/// use tandem_mcp::tasks::{AsTask, Tasks};
///
/// let train = Tool::new("train").with(AsTask::new().required()).blocking(|| "Trained");
/// Server::builder("models", "1.0.0").extension(Tasks::new()).with(train).build()?;
/// # Ok::<(), tandem_mcp::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct AsTask {
    required: bool,
    deferred: bool,
}

impl AsTask {
    /// A task from the start, where the client supports it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses other clients with -32021.
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Starts as an ordinary call, until the handler calls [`become_task`](BecomeTask::become_task).
    pub fn deferred(self) -> Self {
        Self { deferred: true, ..self }
    }
}

impl ToolOption for AsTask {
    fn apply(self, tool: Tool) -> Tool {
        tool.needs(Need::Extension(ID.into())).middleware(Entrance(self))
    }
}

struct Entrance(AsTask);

#[async_trait]
impl Middleware for Entrance {
    async fn handle(&self, call: Call, next: Next<'_>) -> Outcome {
        if self.0.required {
            Tasks::check_possible(&call)?;
        }
        // A retry goes on with a call that began as an ordinary one.
        if !self.0.deferred && call.params().get(round_key::REQUEST_STATE).is_none() {
            become_task(&call).await?;
        }
        next.run(call).await
    }
}

/// Lets the handler of a `#[tool(task = deferred)]` choose its moment.
pub trait BecomeTask {
    /// A future of `HandlerResult<bool>`, or that result in a blocking handler.
    type Output<'a>
    where
        Self: 'a;

    /// Answers the call with a task, in which the handler goes on. False, and the call goes on as
    /// it was, if the client does not support tasks. It fails at a limit of [`Tasks`].
    fn become_task(&self) -> Self::Output<'_>;
}

impl BecomeTask for AsyncContext {
    type Output<'a> = std::pin::Pin<Box<dyn Future<Output = HandlerResult<bool>> + Send + 'a>>;

    fn become_task(&self) -> Self::Output<'_> {
        Box::pin(async { Ok(become_task(self.call()).await?) })
    }
}

impl BecomeTask for SyncContext {
    type Output<'a> = HandlerResult<bool>;

    fn become_task(&self) -> Self::Output<'_> {
        Ok(self.wait(become_task(self.call()))??)
    }
}

async fn become_task(call: &Call) -> Result<bool, RpcError> {
    let is_tool = *call.method() == tandem_mcp_core::Method::CallTool;
    let tasks = call.server().extension::<Tasks>().filter(|_| is_tool && !call.is_detached());
    if let Some(tasks) = tasks.filter(|_| Tasks::check_possible(call).is_ok()) {
        tasks.begin(call).await?;
    }
    Ok(call.is_detached())
}
