//! `testbed_client URL CALLS IN_FLIGHT` makes `add` calls through one client, and checks each sum.

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use tandem_mcp::Client;
use tokio::task::JoinSet;

#[derive(Serialize)]
struct Pair {
    a: i64,
    b: i64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, calls, in_flight] = &arguments[..] else {
        bail!("usage: testbed_client URL CALLS IN_FLIGHT");
    };
    let (calls, in_flight): (i64, usize) = (calls.parse()?, in_flight.parse()?);
    ensure!(in_flight > 0, "IN_FLIGHT must be 1 or more");

    let client = Client::builder("testbed_client", "1.0.0").connect(url).await?;
    let mut workers = JoinSet::new();
    for first in (0..calls).take(in_flight) {
        workers.spawn(add_each(client.clone(), (first..calls).step_by(in_flight)));
    }
    let outcomes = workers.join_all().await;
    client.close().await;
    outcomes.into_iter().collect()
}

async fn add_each(client: Client, numbers: impl Iterator<Item = i64>) -> Result<()> {
    for a in numbers {
        let b = a * 7 + 1;
        let sum: i64 = client.call_tool("add", Pair { a, b }).await?.parse()?;
        ensure!(sum == a + b, "the server says that {a} + {b} is {sum}");
    }
    Ok(())
}
