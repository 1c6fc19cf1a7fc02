//! What a host and the command line cost as the number of tools grows.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};
use tandem_mcp::host::{Config, ServerConfig};
use tandem_mcp::model::Provider;
use tandem_mcp::prelude::*;

use crate::peer::{HttpServer, tandem_command};
use crate::server::{NOUNS, VERBS};
use crate::vitals::own_cpu_micros;

const SIZES: [usize; 3] = [100, 1000, 10_000];
const RUNS: usize = 5;
const ROWS: [&str; 9] = [
    "Connecting",
    "100 calls",
    "100 calls by a blocking host",
    "`tools()`",
    "The first `tools_for`",
    "100 further ones",
    "The first `search`",
    "100 further ones",
    "`tandem call`, from its start to its exit",
];

/// One figure for each of [`ROWS`], in ms.
type Costs = Vec<f64>;

pub(crate) async fn run() -> Result<()> {
    let mut columns = Vec::new();
    for size in SIZES {
        let server = HttpServer::start().await?;
        let grow = json!({ "kind": "described tools", "count": size });
        server.client().await?.call_tool("grow", grow).await?.text()?;
        let mut least = vec![f64::MAX; ROWS.len()];
        for _ in 0..RUNS {
            let costs = measure(&server.url(), size).await?;
            least = least.into_iter().zip(costs).map(|(least, cost)| least.min(cost)).collect();
        }
        columns.push(least);
    }
    println!("The host's CPU in ms, and the command's elapsed time: the least of {RUNS} runs.\n");
    println!("| Work | {} |", SIZES.map(|size| format!("{size} tools")).join(" | "));
    println!("|---|{}", "--:|".repeat(SIZES.len()));
    for (row, title) in ROWS.iter().enumerate() {
        let cells = Vec::from_iter(columns.iter().map(|costs| format!("{:.2}", costs[row])));
        println!("| {title} | {} |", cells.join(" | "));
    }
    Ok(())
}

async fn measure(url: &str, size: usize) -> Result<Costs> {
    let config = || Config::default().with("load", ServerConfig::url(url));
    let arguments = |number: usize| json!({ "text": number.to_string() });
    let blocking = tokio::task::block_in_place(|| Host::builder(config()).connect_blocking())?;
    let mut clock = CpuClock::start();

    let host = Host::builder(config()).connect().await?;
    clock.lap();

    for number in 0..100 {
        ensure!(host.call_tool("echo", arguments(number)).await?.parse::<usize>()? == number);
    }
    clock.lap();

    tokio::task::block_in_place(|| {
        for number in 0..100 {
            ensure!(blocking.call_tool("echo", arguments(number))?.parse::<usize>()? == number);
        }
        Ok(())
    })?;
    clock.lap();

    ensure!(host.tools().len() > size);
    clock.lap();

    for repeats in [1, 100] {
        for _ in 0..repeats {
            ensure!(host.tools_for(Provider::Anthropic).len() > size);
        }
        clock.lap();
    }

    for repeats in [1, 100] {
        for (verb, noun) in VERBS.iter().cycle().zip(NOUNS.iter().cycle()).take(repeats) {
            let found = host.search(&format!("{verb} the {noun}"), 8);
            ensure!(
                found.first().is_some_and(|tool| tool.name.contains(noun)),
                "no {noun} is found"
            );
        }
        clock.lap();
    }

    host.close().await;
    tokio::task::block_in_place(|| blocking.close())?;
    let mut costs = clock.laps;
    costs.push(time_command(url).await?);
    Ok(costs)
}

async fn time_command(url: &str) -> Result<f64> {
    let mut command = tandem_command()?;
    command.args(["call", "echo", "text=hello", "--url", url]).stdin(Stdio::null());
    let start = Instant::now();
    let output = command.output().await?;
    let elapsed = start.elapsed();
    ensure!(output.stdout == b"hello\n", "{}", String::from_utf8_lossy(&output.stderr));
    Ok(elapsed.as_secs_f64() * 1e3)
}

/// Records this process's CPU time between steps.
struct CpuClock {
    last: f64,
    laps: Costs,
}

impl CpuClock {
    fn start() -> Self {
        Self { last: own_cpu_micros(), laps: Vec::new() }
    }

    fn lap(&mut self) {
        let now = own_cpu_micros();
        self.laps.push((now - self.last) / 1e3);
        self.last = now;
    }
}
