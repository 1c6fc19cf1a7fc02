//! A server's CPU time per call.

use std::{cell::RefCell, net::SocketAddr, time::Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::{Bench, CONNECTIONS, Sample};
use crate::{
    asks::Asks,
    calls::Calls,
    contender::Contender,
    http::{self, Connection},
    process::Process,
    stdio::{self, OpenCalls, Pipes, Traffic},
    workload::{Revision, Work},
};

impl Bench {
    pub(super) async fn http(
        &self,
        contender: Contender,
        work: Work,
        revision: Revision,
    ) -> Result<Sample> {
        let (server, address) = self.listen(contender, self.cores.measured, &[]).await?;
        let mut connections = connect(address, work.method(), work.tool(), revision).await?;
        if revision == Revision::Handshake {
            open_sessions(&mut connections).await?;
        }
        self.time_http(server, connections, Calls::new(work, revision)).await
    }

    pub(super) async fn stateless_http(&self, contender: Contender, work: Work) -> Result<Sample> {
        let revision = Revision::Handshake;
        let (server, address) =
            self.listen(contender, self.cores.measured, &["--stateless"]).await?;
        let connections = connect(address, work.method(), work.tool(), revision).await?;
        self.time_http(server, connections, Calls::new(work, revision)).await
    }

    pub(super) async fn time_http(
        &self,
        server: Process,
        mut connections: Vec<Connection>,
        calls: Calls,
    ) -> Result<Sample> {
        let calls = RefCell::new(calls);
        self.time(server, async |deadline| {
            try_join_all(connections.iter_mut().map(|it| it.call_until(deadline, &calls))).await?;
            Ok(std::mem::take(&mut calls.borrow_mut().latencies))
        })
        .await
    }

    pub(super) async fn http_ask(
        &self,
        contender: Contender,
        revision: Revision,
    ) -> Result<Sample> {
        let options = ask_options(contender, revision);
        let (server, address) = self.listen(contender, self.cores.measured, options).await?;
        // In a session the call's connection waits for the result, so the answer needs another.
        let mut callers = Vec::new();
        for mut connection in connect(address, "tools/call", Some("confirm"), revision).await? {
            let mut for_answers = None;
            if revision == Revision::Handshake {
                connection.open_session().await?;
                for_answers = Some(connection.sibling().await?);
            }
            callers.push((connection, for_answers));
        }

        let asks = RefCell::new(Asks::new(revision));
        self.time(server, async |deadline| {
            try_join_all(callers.iter_mut().map(async |(connection, for_answers)| {
                loop {
                    match for_answers {
                        Some(other) => connection.ask_in_session(other, &asks).await?,
                        None => connection.ask_and_retry(&asks).await?,
                    }
                    if Instant::now() >= deadline {
                        return anyhow::Ok(());
                    }
                }
            }))
            .await?;
            Ok(std::mem::take(&mut asks.borrow_mut().latencies))
        })
        .await
    }

    pub(super) async fn stdio(
        &self,
        contender: Contender,
        work: Work,
        revision: Revision,
        in_flight: usize,
    ) -> Result<Sample> {
        let (server, pipes) = self.start_stdio(contender, revision, &[]).await?;
        self.time_stdio(server, pipes, in_flight, OpenCalls::new(Calls::new(work, revision))).await
    }

    pub(super) async fn stdio_ask(&self, contender: Contender, in_flight: usize) -> Result<Sample> {
        let revision = self.stdio_revision;
        let options = ask_options(contender, revision);
        let (server, pipes) = self.start_stdio(contender, revision, options).await?;
        self.time_stdio(server, pipes, in_flight, Asks::new(revision)).await
    }

    async fn start_stdio(
        &self,
        contender: Contender,
        revision: Revision,
        options: &[&str],
    ) -> Result<(Process, Pipes)> {
        let mut command = self.programs.server(contender);
        command.arg("stdio").args(options);
        let mut server = self.cores.spawn(self.cores.measured, stdio::piped(&mut command))?;
        let mut pipes = Pipes::of(&mut server)?;
        if revision == Revision::Handshake {
            pipes.shake_hands().await?;
        }
        Ok((server, pipes))
    }

    async fn time_stdio(
        &self,
        server: Process,
        mut pipes: Pipes,
        in_flight: usize,
        mut traffic: impl Traffic,
    ) -> Result<Sample> {
        // One call first, so that the server's start does not eat into the warm-up.
        pipes.call_until(Instant::now(), 1, &mut traffic).await?;
        self.time(server, async |deadline| {
            pipes.call_until(deadline, in_flight, &mut traffic).await?;
            Ok(traffic.take_latencies())
        })
        .await
    }
}

pub(super) async fn connect(
    address: SocketAddr,
    method: &str,
    tool: Option<&str>,
    revision: Revision,
) -> Result<Vec<Connection>> {
    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS {
        connections.push(Connection::open(address, http::headers(method, tool, revision)).await?);
    }
    Ok(connections)
}

pub(super) async fn open_sessions(connections: &mut [Connection]) -> Result<()> {
    for connection in connections {
        connection.open_session().await?;
    }
    Ok(())
}

/// Tells a peer when it has to send requests, so that its other rows need not pay for that.
fn ask_options(contender: Contender, revision: Revision) -> &'static [&'static str] {
    if contender.is_peer() && revision == Revision::Handshake { &["--bidirectional"] } else { &[] }
}
