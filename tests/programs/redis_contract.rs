//! Holds a live Redis to the contract of every store.
//!
//! `redis_contract URL [ROOT_CERTIFICATE]`

#[path = "../suite/instances/contract.rs"]
mod contract;

use anyhow::Context;
use tandem_mcp::redis::Redis;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().context("usage: redis_contract URL [ROOT_CERTIFICATE]")?;
    let mut options = Redis::options().prefix(format!("contract-{}", std::process::id()));
    if let Some(path) = arguments.next() {
        options = options.root_certificate(std::fs::read(path)?);
    }
    Ok(contract::check(&options.connect(&url).await?).await?)
}
