//! The cold build time and the size of a minimal stdio server.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{process::Command, time::timeout};

use crate::{
    calls::Calls,
    process::{Process, bench_directory, cargo, ended_children_cpu_time},
    stdio::{self, OpenCalls, Pipes},
    workload::{Revision, Work},
};

/// The packages in `minimal/`: ours, then the one to beat.
pub const SERVERS: [&str; 2] = ["tandem", "rmcp"];
const MEASURES: [&str; 3] = ["Cold release build, s", "Its CPU time, s", "Binary, MB"];

pub async fn compare(only: &[String]) -> Result<()> {
    let mut footprints = [None; 2];
    for (server, footprint) in SERVERS.into_iter().zip(&mut footprints) {
        if only.is_empty() || only.iter().any(|name| name == server) {
            *footprint = Some(measure(server).await?);
        }
    }
    println!("| Minimal stdio server | Tandem | rmcp | rmcp ÷ Tandem | Goal | |");
    println!("|---|--:|--:|--:|--:|---|");
    for (index, title) in MEASURES.into_iter().enumerate() {
        let [ours, theirs] = footprints.map(|footprint| footprint.map(|it| it[index]));
        let ratio = theirs.zip(ours).map(|(theirs, ours)| theirs / ours);
        let verdict = ratio.map_or("", |ratio| if ratio >= 1.0 { "met" } else { "**missed**" });
        let [ours, theirs, ratio] =
            [ours, theirs, ratio].map(|value| value.map_or(String::new(), |it| format!("{it:.2}")));
        println!("| {title} | {ours} | {theirs} | {ratio} | 1 | {verdict} |");
    }
    Ok(())
}

/// One value for each of [`MEASURES`].
async fn measure(server: &str) -> Result<[f64; 3]> {
    let package = bench_directory().join("minimal").join(server);
    cargo(&package, &["fetch"])?;
    cargo(&package, &["clean", "--target-dir", "target"])?;
    let (cpu_before, started) = (ended_children_cpu_time()?, Instant::now());
    cargo(&package, &["build", "--release", "--target-dir", "target"])?;
    let (elapsed, cpu) = (started.elapsed(), ended_children_cpu_time()? - cpu_before);

    let binary = package.join(format!("target/release/minimal-{server}"));
    timeout(Duration::from_secs(10), check(Command::new(&binary)))
        .await
        .with_context(|| format!("{} does not answer", binary.display()))??;
    Ok([elapsed.as_secs_f64(), cpu.as_secs_f64(), fs::metadata(binary)?.len() as f64 / 1e6])
}

/// A server counts only if it can add.
async fn check(mut command: Command) -> Result<()> {
    let mut server = Process::spawn(stdio::piped(&mut command))?;
    let mut pipes = Pipes::of(&mut server)?;
    pipes.shake_hands().await?;
    let mut calls = OpenCalls::new(Calls::new(Work::Add, Revision::Handshake));
    pipes.call_until(Instant::now(), 1, &mut calls).await?;
    Ok(server.child.kill().await?)
}
