//! One measurement: one row, one contender, a fresh process.

mod client;
mod gateway;
mod memory;
mod server;

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::{
    net::TcpStream,
    process::Command,
    time::{sleep, timeout},
};

use crate::{
    contender::{Contender, Programs},
    process::{Cores, Process},
    rows::{Method, Row},
    workload::Revision,
};

const CONNECTIONS: usize = 32;
const WARM_UP: Duration = Duration::from_millis(100);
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
    /// Microseconds of CPU per call, or bytes per session or stream.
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
                    self.http(contender, work, revision.unwrap_or(self.http_revision)).await
                }
                Method::StatelessHttp(work) => self.stateless_http(contender, work).await,
                Method::HttpAsk(revision) => self.http_ask(contender, revision).await,
                Method::Stdio(work, revision, in_flight) => {
                    self.stdio(contender, work, revision.unwrap_or(self.stdio_revision), in_flight)
                        .await
                }
                Method::StdioAsk(in_flight) => self.stdio_ask(contender, in_flight).await,
                Method::Client(work) => self.client(contender, work).await,
                Method::Gateway => self.gateway(contender).await,
                Method::IdleSessions => self.idle_sessions(contender).await,
                Method::IdleStreams => self.idle_streams(contender).await,
            }
        };
        timeout(self.duration * 4 + PATIENCE, measurement)
            .await
            .context("calls stayed unanswered")?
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

    /// Starts an HTTP server on a free loopback port, and waits until it listens.
    async fn listen(
        &self,
        contender: Contender,
        core: usize,
        options: &[&str],
    ) -> Result<(Process, SocketAddr)> {
        let address = free_address()?;
        let mut command = self.programs.server(contender);
        command.args(["http", &address.to_string()]).args(options);
        Ok((self.start_listener(command, core, address).await?, address))
    }

    /// Starts `command`, and waits until it listens at `address`.
    async fn start_listener(
        &self,
        mut command: Command,
        core: usize,
        address: SocketAddr,
    ) -> Result<Process> {
        let mut server = self.cores.spawn(core, command.stdout(Stdio::null()))?;
        loop {
            sleep(Duration::from_millis(2)).await;
            if let Some(status) = server.child.try_wait()? {
                bail!("the server ended with {status}");
            }
            if TcpStream::connect(address).await.is_ok() {
                return Ok(server);
            }
        }
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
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
