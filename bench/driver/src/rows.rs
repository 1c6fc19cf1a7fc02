//! The rows of the table, and their goals.

use anyhow::{Result, ensure};
use fixture::client::Work as ClientWork;

use crate::{
    contender::{
        Contender::{self, Rmcp, TowerMcp, Turbomcp},
        Program,
    },
    workload::{Revision, Work},
};

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub method: Method,
    pub goal: Goal,
    /// Whom `--duel` runs. Only `Goal::TimesRival` takes its ratio against this peer alone.
    pub rival: Contender,
}

#[derive(Clone, Copy)]
pub enum Method {
    /// In the given revision, or else in that of the run.
    Http(Work, Option<Revision>),
    /// Likewise, with that many calls in flight.
    Stdio(Work, Option<Revision>, usize),
    StatelessHttp(Work),
    /// A call with one elicitation, in the given revision.
    HttpAsk(Revision),
    /// Likewise, in the run's revision and with that many calls in flight.
    StdioAsk(usize),
    Client(ClientWork),
    Gateway,
    IdleSessions,
    IdleStreams,
}

#[derive(Clone, Copy)]
pub enum Goal {
    TimesBestPeer(f64),
    TimesRival(f64),
    AtMostBytes(f64),
}

use {Goal::*, Method::*, Revision::*, Work::*};

#[rustfmt::skip]
pub static ROWS: &[Row] = &[
    row("http-add", "HTTP 2026-07-28, `add`", Http(Add, Some(PerRequest)), TimesBestPeer(3.2), Rmcp),
    row("http-session", "HTTP in a session, `add`", Http(Add, Some(Handshake)), TimesBestPeer(3.0), Turbomcp),
    row("http-stateless", "HTTP stateless 2025-11-25, `add`", StatelessHttp(Add), TimesBestPeer(2.7), Rmcp),
    row("http-blocking", "HTTP, `add_blocking`", Http(AddBlocking, None), TimesBestPeer(2.0), Rmcp),
    row("http-rows", "HTTP, `rows`, 200 out", Http(Rows, None), TimesBestPeer(2.5), Rmcp),
    row("http-total", "HTTP, `total`, 200 rows in", Http(Total, None), TimesBestPeer(5.0), Rmcp),
    row("http-steps", "HTTP, `steps`, 50", Http(Steps, None), TimesBestPeer(4.0), Turbomcp),
    row("http-list", "HTTP, `tools/list`, 100 tools", Http(ListTools, None), TimesBestPeer(5.0), Rmcp),
    row("http-echo", "HTTP, `echo`, 64 KB of source text", Http(Echo, None), TimesBestPeer(1.8), Rmcp),
    row("http-escaped", "HTTP, `echo`, 16 KB of Chinese in `\\u` escapes", Http(EchoEscaped, None), TimesBestPeer(1.8), Rmcp),
    row("http-ask", "HTTP 2026-07-28, one elicitation", HttpAsk(PerRequest), TimesBestPeer(2.5), Rmcp),
    row("http-session-ask", "HTTP in a session, one elicitation", HttpAsk(Handshake), TimesBestPeer(2.5), TowerMcp),
    row("stdio-add", "stdio, `add`", Stdio(Add, None, 64), TimesBestPeer(3.0), Rmcp),
    row("stdio-2026", "stdio 2026-07-28, `add`", Stdio(Add, Some(PerRequest), 64), TimesBestPeer(3.0), Rmcp),
    row("stdio-steps", "stdio, `steps`", Stdio(Steps, None, 64), TimesBestPeer(4.0), Rmcp),
    row("stdio-total", "stdio, `total`", Stdio(Total, None, 64), TimesBestPeer(4.0), Rmcp),
    row("stdio-single", "stdio, `add`, one in flight", Stdio(Add, None, 1), TimesBestPeer(1.2), Rmcp),
    row("stdio-echo", "stdio, `echo`", Stdio(Echo, None, 64), TimesBestPeer(1.8), Rmcp),
    row("stdio-escaped", "stdio, `echo` of Chinese in escapes", Stdio(EchoEscaped, None, 64), TimesBestPeer(1.8), Rmcp),
    row("stdio-ask", "stdio, one elicitation", StdioAsk(64), TimesBestPeer(4.0), Rmcp),
    row("client", "Client CPU per HTTP call", Client(ClientWork::Add), TimesBestPeer(2.0), Turbomcp),
    row("client-echo", "Client, `echo`, 64 KB of source text", Client(ClientWork::Echo), TimesRival(2.0), Rmcp),
    row("client-rows", "Client, `rows`, 200 into structs", Client(ClientWork::Rows), TimesBestPeer(2.5), Rmcp),
    row("client-ask", "Client, one elicitation", Client(ClientWork::Ask), TimesBestPeer(3.0), Turbomcp),
    row("client-list", "Client, `tools/list`, 100 tools", Client(ClientWork::List), TimesBestPeer(2.0), Rmcp),
    row("gateway", "Gateway, `add` from HTTP to stdio", Gateway, TimesBestPeer(2.0), TowerMcp),
    row("memory", "Memory per idle session", IdleSessions, AtMostBytes(600.0), Turbomcp),
    row("stream-memory", "Memory per idle GET stream", IdleStreams, TimesBestPeer(2.0), Rmcp),
];

const fn row(
    name: &'static str,
    title: &'static str,
    method: Method,
    goal: Goal,
    rival: Contender,
) -> Row {
    Row { name, title, method, goal, rival }
}

/// The rows that the patterns name; all of them if there is no pattern.
pub fn select(patterns: &[String]) -> Result<Vec<&'static Row>> {
    for pattern in patterns {
        let known = ROWS.iter().any(|row| row.matches(pattern));
        ensure!(known, "no row is called {pattern}; `bench/run rows` lists them");
    }
    let wanted = |row: &&Row| patterns.is_empty() || patterns.iter().any(|it| row.matches(it));
    Ok(ROWS.iter().filter(wanted).collect())
}

impl Row {
    /// Whether the row measures this contender.
    pub fn admits(&self, contender: Contender) -> bool {
        let has_floor = !matches!(
            self.method,
            Http(AddBlocking, _) | HttpAsk(_) | StdioAsk(_) | IdleSessions | IdleStreams
        );
        contender.has(self.program()) && (contender != Contender::Floor || has_floor)
    }

    /// The kind of program that the row measures.
    pub fn program(&self) -> Program {
        match self.method {
            Client(_) => Program::Client,
            Gateway => Program::Gateway,
            _ => Program::Server,
        }
    }

    fn matches(&self, pattern: &str) -> bool {
        pattern.strip_suffix('*').map_or(self.name == pattern, |start| self.name.starts_with(start))
    }
}
