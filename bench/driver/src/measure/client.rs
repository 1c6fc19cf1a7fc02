//! A client's CPU time per call.

use std::{
    net::SocketAddr,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fixture::client::Work;

use super::{Bench, CONNECTIONS, Sample};
use crate::{contender::Contender, process::ended_children_cpu_time};

impl Bench {
    /// Every client calls the floor, which favours none.
    pub(super) async fn client(&self, contender: Contender, work: Work) -> Result<Sample> {
        let (mut server, address) = self.listen(Contender::Floor, self.cores.load, &[]).await?;
        // A short run is taken off the long one, and with it the cost of starting and connecting.
        let few = CONNECTIONS * 10;
        let calls = (self.duration.as_micros() / usual_micros(work)).try_into()?;
        let (start_cpu, start_elapsed) = self.run_client(contender, address, work, few).await?;
        let (cpu, elapsed) = self.run_client(contender, address, work, few + calls).await?;
        server.child.kill().await?;
        ensure!(cpu > start_cpu && elapsed > start_elapsed, "too short to measure; raise --millis");
        Ok(Sample::of_calls(calls, cpu - start_cpu, elapsed - start_elapsed))
    }

    /// The CPU time and the wall time of one run.
    async fn run_client(
        &self,
        contender: Contender,
        address: SocketAddr,
        work: Work,
        calls: usize,
    ) -> Result<(Duration, Duration)> {
        let mut command = self.programs.client(contender);
        command.args([format!("http://{address}/mcp"), calls.to_string(), CONNECTIONS.to_string()]);
        command.arg(work.name());
        let (cpu_before, started) = (ended_children_cpu_time()?, Instant::now());
        let mut client = self.cores.spawn(self.cores.measured, command.stdout(Stdio::null()))?;
        let status = client.child.wait().await?;
        ensure!(status.success(), "the client ended with {status}");
        Ok((ended_children_cpu_time()? - cpu_before, started.elapsed()))
    }
}

/// Roughly what one call takes, which sets the number of calls for all contenders alike.
fn usual_micros(work: Work) -> u128 {
    match work {
        Work::Add => 25,
        Work::Ask => 60,
        Work::Echo | Work::Rows => 150,
        Work::List => 400,
    }
}
