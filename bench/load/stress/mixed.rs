//! A million calls, among which callers cancel, vanish, read slowly and lose their servers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use tandem_mcp::prelude::*;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::settle;
use crate::peer::{HttpServer, IGNORED, Way, server_command};
use crate::vitals::Vitals;

const CALLS: usize = 1_000_000;
/// A client for each way but REST, four times over.
const CLIENTS: usize = 20;
const AT_ONCE: usize = 5;
/// A call that takes longer has not settled.
const DEADLINE: Duration = Duration::from_secs(30);

type Counts = BTreeMap<&'static str, usize>;

pub(crate) async fn run() -> Result<()> {
    let server = Arc::new(HttpServer::run(server_command("impatient")?).await?);
    let watcher = server.client().await?;
    let start = (Vitals::of_server(&watcher).await?, Vitals::of_this_process()?);
    let began = Instant::now();
    let counts = wave(&server, CALLS).await?;
    println!("{CALLS} calls in {:.0?}: {counts:?}\n", began.elapsed());

    let served = settle(&start.0, || Vitals::of_server(&watcher)).await.context("the server")?;
    let own = settle(&start.1, || async { Vitals::of_this_process() }).await;
    let own = own.context("the clients")?;
    println!("| | At the start | At the end |\n|---|---|---|");
    println!("| Server | {} | {served} |\n| Clients | {} | {own} |", start.0, start.1);
    Ok(())
}

async fn wave(server: &Arc<HttpServer>, calls: usize) -> Result<Counts> {
    let mut clients = JoinSet::new();
    for seed in 0..CLIENTS {
        let way = Way::ALL[seed % 5];
        clients.spawn(keep_calling(server.clone(), way, seed as u64, calls / CLIENTS));
    }
    let mut total = Counts::new();
    while let Some(counts) = clients.join_next().await {
        counts??.into_iter().for_each(|(kind, count)| *total.entry(kind).or_default() += count);
    }
    Ok(total)
}

async fn keep_calling(
    server: Arc<HttpServer>,
    way: Way,
    seed: u64,
    calls: usize,
) -> Result<Counts> {
    let (mut random, mut counts) = (Rng::with_seed(seed), Counts::new());
    let mut client = server.connect(way).await?;
    for _ in 0..calls / AT_ONCE {
        let mut under_way = JoinSet::new();
        let victim = match (way, random.usize(..1000)) {
            (Way::Stdio(_), 0) => Pid::from_raw(Vitals::of_server(&client).await?.pid.try_into()?),
            _ => None,
        };
        for _ in 0..AT_ONCE {
            under_way.spawn(timeout(DEADLINE, call(server.clone(), client.clone(), random.fork())));
        }
        let disconnect = victim.is_none() && random.usize(..1000) == 0;
        if victim.is_some() || disconnect {
            tokio::task::yield_now().await;
            match victim {
                Some(victim) => kill_process(victim, Signal::KILL)?,
                None => client.close().await,
            }
            *counts
                .entry(if disconnect { "(disconnects)" } else { "(killed children)" })
                .or_default() += 1;
        }
        while let Some(outcome) = under_way.join_next().await {
            let kind = match outcome?.with_context(|| format!("a call hangs on {way:?}"))? {
                Ok(kind) => kind,
                Err(error)
                    if (victim.is_some() || disconnect) && error.is::<tandem_mcp::Error>() =>
                {
                    "cut off"
                }
                Err(error) => return Err(error.context(way.name())),
            };
            *counts.entry(kind).or_default() += 1;
        }
        if victim.is_some() || disconnect {
            client = server.connect(way).await?;
        }
    }
    client.close().await;
    Ok(counts)
}

async fn call(server: Arc<HttpServer>, client: Client, mut random: Rng) -> Result<&'static str> {
    let text = format!("{:x}", random.u128(..));
    let moment = Duration::from_micros(random.u64(..2000));
    let choice = random.usize(..1000);
    let mut either = |names: [&'static str; 2]| names[random.usize(..2)];
    let (kind, reply) = match choice {
        0..20 => {
            if let Ok(ended) = timeout(moment, client.call_tool("wait", ())).await {
                bail!("`wait` ended by itself: {:?}", ended?);
            }
            return Ok("cancelled");
        }
        20..30 => {
            let call =
                client.call_tool(either(["ask", "ask_blocking"]), json!({ "text": IGNORED }));
            if let Ok(ended) = timeout(moment, call).await {
                bail!("an ignored question was answered: {:?}", ended?);
            }
            return Ok("abandoned questions");
        }
        30..32 => {
            let mut socket = server.socket().await?;
            let arguments = json!({ "count": 2000, "text": text });
            let params =
                json!({ "name": either(["steps", "steps_blocking"]), "arguments": arguments });
            socket.request("tools/call", params).await?;
            socket.read_until("progress").await?;
            return Ok("dropped sockets");
        }
        32..34 => (
            "slow readers",
            follow(&client, either(["steps", "steps_blocking"]), 3000, moment, &text).await?,
        ),
        34..100 => (
            "streamed",
            follow(&client, either(["steps", "steps_blocking"]), 5, Duration::ZERO, &text).await?,
        ),
        100..200 => (
            "asked",
            client.call_tool(either(["ask", "ask_blocking"]), json!({ "text": text })).await?,
        ),
        _ => (
            "plain",
            client.call_tool(either(["echo", "echo_blocking"]), json!({ "text": text })).await?,
        ),
    };
    ensure!(reply.text()? == text, "another call's reply");
    Ok(kind)
}

async fn follow(
    client: &Client,
    tool: &str,
    count: u32,
    pause: Duration,
    text: &str,
) -> Result<CallToolResult> {
    let mut events = client.call_tool(tool, json!({ "count": count, "text": text })).stream();
    let mut last = 0.0;
    loop {
        match events.next().await.context("no result")?? {
            CallEvent::Progress(step) => {
                ensure!(step.progress > last, "progress went backwards");
                if std::mem::replace(&mut last, step.progress) == 0.0 && !pause.is_zero() {
                    tokio::time::sleep(10 * pause).await;
                }
            }
            CallEvent::Log(_) => {}
            CallEvent::Done(result) => {
                ensure!(last == f64::from(count), "the result overtook step {last}");
                return Ok(result);
            }
        }
    }
}
