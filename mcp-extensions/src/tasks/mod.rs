//! [Tasks]: tool calls that answer at once with a handle, and are polled until they end.
//!
//! [Tasks]: https://modelcontextprotocol.io/seps/2663-tasks-extension

#[cfg(feature = "client")]
mod client;
#[cfg(feature = "server")]
mod server;
mod task;

#[cfg(feature = "client")]
pub use client::{FollowTasks, Started, TaskHandle};
#[cfg(feature = "server")]
pub use server::{AsTask, BecomeTask, Tasks};
pub use task::{Task, TaskStatus};

/// The extension's id.
pub const ID: &str = "io.modelcontextprotocol/tasks";

/// The wire's names.
#[cfg(any(feature = "client", feature = "server"))]
mod name {
    pub(super) const GET: &str = "tasks/get";
    pub(super) const UPDATE: &str = "tasks/update";
    pub(super) const CANCEL: &str = "tasks/cancel";
    /// The `resultType` of an answer that is a task.
    pub(super) const TASK: &str = "task";
}
