use std::path::Path;
use std::sync::Arc;

use futures_util::StreamExt;
use serde::Serialize;
use tandem_mcp_core::protocol::{CallToolResult, GetPromptResult, ReadResourceResult, ToolInfo};
use tandem_mcp_transport::{Error, block_on};
use tokio::runtime::Handle;

use super::{Catalogue, Config, HostBuilder, Lock};
use crate::CallEvent;
use crate::blocking::runtime;

/// The [async host](super::Host)'s calls, waited for on this thread.
///
/// ```
/// use tandem_mcp::blocking::Host;
/// use tandem_mcp::host::{Config, ServerConfig};
/// use tandem_mcp::{Server, Tool};
///
/// let server = Server::builder("dice", "1.0.0").with(Tool::new("roll").blocking(|| 4)).build()?;
/// let config = Config::default().with("dice", ServerConfig::target(move || server.clone()));
/// let host = Host::builder(config).connect_blocking()?;
/// assert_eq!(host.call_tool("roll", ())?.text()?, "4");
/// # Ok::<(), tandem_mcp::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Host(super::Host);

impl Host {
    /// Starts a host of the servers in a config file. End with
    /// [`connect_blocking`](HostBuilder::connect_blocking).
    pub fn from_file(path: impl AsRef<Path>) -> Result<HostBuilder, Error> {
        super::Host::from_file(path)
    }

    /// Starts a host of these servers.
    pub fn builder(config: Config) -> HostBuilder {
        super::Host::builder(config)
    }

    /// The tools to give a model.
    pub fn tools(&self) -> Vec<ToolInfo> {
        self.0.tools()
    }

    /// All that is offered now, and what is not.
    pub fn catalogue(&self) -> Catalogue {
        self.0.catalogue()
    }

    /// See [`lock`](super::Host::lock).
    pub fn lock(&self) -> Result<Lock, Error> {
        self.0.lock()
    }

    /// Waits for [`call_tool`](super::Host::call_tool).
    pub fn call_tool(
        &self,
        name: impl Into<String>,
        arguments: impl Serialize,
    ) -> Result<CallToolResult, Error> {
        self.wait(self.0.call_tool(name, arguments))
    }

    /// Calls a tool, and follows its progress and logs up to its result.
    pub fn stream_tool(
        &self,
        name: impl Into<String>,
        arguments: impl Serialize,
    ) -> impl Iterator<Item = Result<CallEvent, Error>> {
        let mut events = Some(self.0.call_tool(name, arguments).stream());
        std::iter::from_fn(move || {
            wait(events.as_mut()?.next()).unwrap_or_else(|misuse| {
                events = None;
                Some(Err(misuse))
            })
        })
    }

    /// Waits for [`get_prompt`](super::Host::get_prompt).
    pub fn get_prompt(
        &self,
        name: impl Into<String>,
        arguments: impl Serialize,
    ) -> Result<GetPromptResult, Error> {
        self.wait(self.0.get_prompt(name, arguments))
    }

    /// Waits for [`read_resource`](super::Host::read_resource).
    pub fn read_resource(&self, uri: impl Into<String>) -> Result<ReadResourceResult, Error> {
        self.wait(self.0.read_resource(uri))
    }

    /// Waits for [`refresh`](super::Host::refresh).
    pub fn refresh(&self) -> Result<(), Error> {
        wait(self.0.refresh())
    }

    /// Waits for [`close`](super::Host::close), as dropping the last clone does.
    pub fn close(&self) -> Result<(), Error> {
        wait(self.0.close())
    }

    /// The async host behind this one.
    pub fn as_async(&self) -> &super::Host {
        &self.0
    }

    /// Waits for any other call of the async host's.
    pub fn wait<T>(&self, work: impl IntoFuture<Output = Result<T, Error>>) -> Result<T, Error> {
        wait(work.into_future())?
    }

    pub(super) fn open(builder: HostBuilder) -> Result<Self, Error> {
        wait(builder.connect())?.map(Self)
    }
}

fn wait<F: Future>(work: F) -> Result<F::Output, Error> {
    block_on(runtime()?, "the async `Host`", work)
}

impl Drop for Host {
    /// The process may be about to exit, and the runtime's tasks with it.
    fn drop(&mut self) {
        if Arc::strong_count(&self.0.0) == 1 && Handle::try_current().is_err() {
            _ = self.close();
        }
    }
}
