use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use crate::host::builder::Settings;
use crate::{Endpoint, HttpTransport, Program, Target};

/// How to reach one server, and which of its tools to use. A setting for the other kind of server,
/// such as a header for a command, has no effect.
///
/// ```
/// use tandem_mcp::host::ServerConfig;
///
/// let files = ServerConfig::command("files-server", ["--stdio"]).exclude_tools(["delete"]);
/// let notes = ServerConfig::url("http://127.0.0.1:8000/mcp").header("auth", "my-key");
/// assert_eq!(notes.address(), Some("http://127.0.0.1:8000/mcp"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct ServerConfig {
    way: Way,
    env: Vec<(OsString, OsString)>,
    current_dir: Option<PathBuf>,
    headers: Vec<(String, String)>,
    transport: Option<HttpTransport>,
    included: Option<HashSet<String>>,
    excluded: HashSet<String>,
}

#[derive(Clone)]
enum Way {
    Command(OsString, Vec<OsString>),
    Url(String),
    Target(Arc<dyn Fn() -> Target + Send + Sync>),
}

impl ServerConfig {
    /// A child process that serves on stdio. No shell is involved.
    pub fn command(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item: Into<OsString>>,
    ) -> Self {
        Self::new(Way::Command(program.into(), args.into_iter().map(Into::into).collect()))
    }

    /// A server that speaks Streamable HTTP, or else HTTP+SSE.
    pub fn url(url: impl Into<String>) -> Self {
        Self::new(Way::Url(url.into()))
    }

    /// Anything else that a client connects to, such as a server in this process. `make` runs for
    /// each attempt.
    pub fn target<T: Into<Target>>(make: impl Fn() -> T + Send + Sync + 'static) -> Self {
        Self::new(Way::Target(Arc::new(move || make().into())))
    }

    /// Sets a variable of the child's.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets the child's working directory.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { current_dir: Some(folder.into()), ..self }
    }

    /// Adds a header to every HTTP request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Uses only this HTTP transport.
    pub fn transport(self, transport: HttpTransport) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// Uses only these tools, named as the server names them.
    pub fn include_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.included.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self
    }

    /// Does without these tools, named as the server names them.
    pub fn exclude_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.excluded.extend(names.into_iter().map(Into::into));
        self
    }

    /// The URL of an HTTP server.
    pub fn address(&self) -> Option<&str> {
        if let Way::Url(url) = &self.way { Some(url) } else { None }
    }

    pub(crate) fn allows(&self, tool: &str) -> bool {
        !self.excluded.contains(tool) && self.included.as_ref().is_none_or(|all| all.contains(tool))
    }

    pub(in crate::host) fn to_target(&self, name: &str, settings: &Settings) -> Target {
        match &self.way {
            Way::Command(program, args) => {
                let mut command = Command::new(program);
                command.args(args).envs(self.env.iter().cloned());
                if let Some(folder) = &self.current_dir {
                    command.current_dir(folder);
                }
                (settings.program)(name, Program::new(command)).into()
            }
            Way::Url(url) => {
                let headers = self.headers.iter();
                let plain =
                    headers.fold(Endpoint::new(url), |to, (key, text)| to.header(key, text));
                let endpoint = self.transport.into_iter().fold(plain, Endpoint::transport);
                (settings.endpoint)(name, url, endpoint).into()
            }
            Way::Target(make) => make(),
        }
    }

    fn new(way: Way) -> Self {
        let (env, current_dir, headers, transport, included, excluded) = Default::default();
        Self { way, env, current_dir, headers, transport, included, excluded }
    }
}

impl fmt::Debug for ServerConfig {
    /// Without arguments, variables, the URL and headers, which may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerConfig").field("transport", &self.transport).finish_non_exhaustive()
    }
}
