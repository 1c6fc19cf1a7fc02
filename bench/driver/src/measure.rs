//! One measurement: one row, one contender, a fresh process.

use std::{
    cell::RefCell,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{
    calls::Calls,
    contender::{Contender, Programs},
    http::{self, Connection},
    process::{Cores, Process, ended_children_cpu_time},
    rows::{Method, Row},
    stdio::{self, Pipes},
    workload::{Revision, Work},
};

const CONNECTIONS: usize = 32;
const WARM_UP: Duration = Duration::from_millis(100);
const WARM_UP_SESSIONS: u32 = 100;
const SESSIONS: u32 = 5000;
/// How much longer than planned a measurement may take before it counts as stuck.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Bench {
    pub programs: Programs,
    pub cores: Cores,
    pub duration: Duration,
    pub http_revision: Revision,
    pub stdio_revision: Revision,
}

#[derive(Default)]
pub struct Sample {
    /// Microseconds of CPU per call, or bytes per session.
    pub cost: f64,
    pub calls_per_second: Option<f64>,
    pub p99_micros: Option<f64>,
    pub peak_bytes: Option<f64>,
    /// The share of its core that the program used.
    pub busy: Option<f64>,
}

impl Bench {
    pub async fn measure(&self, row: &Row, contender: Contender) -> Result<Sample> {
        let measurement = async {
            match row.method {
                Method::Http(work, revision) => {
                    self.http(contender, work, revision.unwrap_or(self.http_revision), false).await
                }
                Method::StatelessHttp(work) => {
                    self.http(contender, work, Revision::Handshake, true).await
                }
                Method::Stdio(work, revision, in_flight) => {
                    self.stdio(contender, work, revision.unwrap_or(self.stdio_revision), in_flight)
                        .await
                }
                Method::Client => self.client(contender).await,
                Method::IdleSessions => self.idle_sessions(contender).await,
            }
        };
        timeout(self.duration * 4 + PATIENCE, measurement)
            .await
            .context("calls stayed unanswered")?
    }

    async fn http(
        &self,
        contender: Contender,
        work: Work,
        revision: Revision,
        stateless: bool,
    ) -> Result<Sample> {
        let (server, address) = self.listen(contender, self.cores.measured, stateless).await?;
        let mut connections = Vec::new();
        for _ in 0..CONNECTIONS {
            let mut connection = Connection::open(address, http::headers(work, revision)).await?;
            if revision == Revision::Handshake && !stateless {
                connection.open_session().await?;
            }
            connections.push(connection);
        }
        let calls = RefCell::new(Calls::new(work, revision));
        self.time(server, async |deadline| {
            try_join_all(connections.iter_mut().map(|it| it.call_until(deadline, &calls))).await?;
            Ok(std::mem::take(&mut calls.borrow_mut().latencies))
        })
        .await
    }

    async fn stdio(
        &self,
        contender: Contender,
        work: Work,
        revision: Revision,
        in_flight: usize,
    ) -> Result<Sample> {
        let mut command = self.programs.server(contender);
        let mut server =
            self.cores.spawn(self.cores.measured, stdio::piped(command.arg("stdio")))?;
        let mut pipes = Pipes::of(&mut server)?;
        let mut calls = Calls::new(work, revision);
        if revision == Revision::Handshake {
            pipes.shake_hands().await?;
        }
        // One call first, so that the server's start does not eat into the warm-up.
        pipes.call_until(Instant::now(), 1, &mut calls).await?;
        self.time(server, async |deadline| {
            pipes.call_until(deadline, in_flight, &mut calls).await?;
            Ok(std::mem::take(&mut calls.latencies))
        })
        .await
    }

    /// `load` calls until a deadline, waits for the open calls, and gives the latency of each.
    async fn time(
        &self,
        mut server: Process,
        mut load: impl AsyncFnMut(Instant) -> Result<Vec<Duration>>,
    ) -> Result<Sample> {
        load(Instant::now() + WARM_UP).await?;
        let (cpu_before, started) = (server.cpu_time()?, Instant::now());
        let mut latencies = load(started + self.duration).await?;
        let (cpu, elapsed) = (server.cpu_time()? - cpu_before, started.elapsed());
        let peak_bytes = Some(server.peak_bytes()?);
        server.child.kill().await?;

        let calls = latencies.len();
        let p99 = latencies.select_nth_unstable(calls * 99 / 100).1;
        let p99_micros = Some(p99.as_secs_f64() * 1e6);
        Ok(Sample { p99_micros, peak_bytes, ..Sample::of_calls(calls, cpu, elapsed) })
    }

    /// Every client calls the floor, which favours none and outruns them all.
    async fn client(&self, contender: Contender) -> Result<Sample> {
        let (mut server, address) = self.listen(Contender::Floor, self.cores.load, false).await?;
        // A short run is taken off the long one, and with it the cost of starting and connecting.
        let few = CONNECTIONS * 10;
        let calls = (self.duration.as_micros() / 25).try_into()?;
        let (start_cpu, start_elapsed) = self.run_client(contender, address, few).await?;
        let (cpu, elapsed) = self.run_client(contender, address, few + calls).await?;
        server.child.kill().await?;
        ensure!(cpu > start_cpu && elapsed > start_elapsed, "too short to measure; raise --millis");
        Ok(Sample::of_calls(calls, cpu - start_cpu, elapsed - start_elapsed))
    }

    /// The CPU time and the wall time of one run.
    async fn run_client(
        &self,
        contender: Contender,
        address: SocketAddr,
        calls: usize,
    ) -> Result<(Duration, Duration)> {
        let mut command = self.programs.client(contender);
        command.args([format!("http://{address}/mcp"), calls.to_string(), CONNECTIONS.to_string()]);
        let (cpu_before, started) = (ended_children_cpu_time()?, Instant::now());
        let mut client = self.cores.spawn(self.cores.measured, command.stdout(Stdio::null()))?;
        let status = client.child.wait().await?;
        ensure!(status.success(), "the client ended with {status}");
        Ok((ended_children_cpu_time()? - cpu_before, started.elapsed()))
    }

    async fn idle_sessions(&self, contender: Contender) -> Result<Sample> {
        let (mut server, address) = self.listen(contender, self.cores.measured, false).await?;
        let mut connection = Connection::open(address, String::new()).await?;
        connection.open_session().await?;
        let oldest = connection.headers.clone();
        for _ in 0..WARM_UP_SESSIONS {
            connection.open_session().await?;
        }
        let before = server.anonymous_bytes()?;
        for _ in 0..SESSIONS {
            connection.open_session().await?;
        }
        let cost = (server.anonymous_bytes()? - before) / f64::from(SESSIONS);

        // A server that forgot sessions would look thrifty.
        let calls = RefCell::new(Calls::new(Work::Add, Revision::Handshake));
        for headers in [connection.headers.clone(), oldest] {
            connection.headers = headers;
            connection.call_until(Instant::now(), &calls).await.context("a session was lost")?;
        }
        let peak_bytes = Some(server.peak_bytes()?);
        server.child.kill().await?;
        Ok(Sample { cost, peak_bytes, ..Sample::default() })
    }

    /// Starts an HTTP server on a free loopback port, and waits until it listens.
    async fn listen(
        &self,
        contender: Contender,
        core: usize,
        stateless: bool,
    ) -> Result<(Process, SocketAddr)> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = self.programs.server(contender);
        command.args(["http", &address.to_string()]).args(stateless.then_some("--stateless"));
        let mut server = self.cores.spawn(core, command.stdout(Stdio::null()))?;
        loop {
            sleep(Duration::from_millis(2)).await;
            if let Some(status) = server.child.try_wait()? {
                bail!("the server ended with {status}");
            }
            if TcpStream::connect(address).await.is_ok() {
                return Ok((server, address));
            }
        }
    }
}

impl Sample {
    fn of_calls(calls: usize, cpu: Duration, elapsed: Duration) -> Self {
        Self {
            cost: cpu.as_secs_f64() * 1e6 / calls as f64,
            calls_per_second: Some(calls as f64 / elapsed.as_secs_f64()),
            busy: Some(cpu.div_duration_f64(elapsed)),
            ..Self::default()
        }
    }
}
