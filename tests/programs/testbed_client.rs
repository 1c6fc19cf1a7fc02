//! A client that repeats one kind of call and checks each result, for benchmarks.
//!
//! `testbed_client TARGET CALLS IN_FLIGHT [WORK]`. `TARGET` is a URL, or a server's program, which
//! is started with the argument `stdio`. `WORK` is `add`, `echo`, `rows`, `list` or `ask`.

use std::process::Command;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tandem_mcp::Target;
use tandem_mcp::prelude::*;
use tokio::task::JoinSet;

const USAGE: &str = "usage: testbed_client TARGET CALLS IN_FLIGHT [add | echo | rows | list | ask]";
const ROWS: u32 = 200;
const FILLERS: usize = 100;

/// 64 KB of code, with the line ends, quotes and backslashes that JSON has to escape.
static SOURCE_TEXT: LazyLock<String> = LazyLock::new(|| {
    const SIZE: usize = 64 * 1024;
    const FUNCTION: &str = r#"/// Reads a record from the store, and waits at most 250 µs for its lock.
pub fn read_record(store: &Store, key: &str) -> Result<Record, Error> {
    let guard = store.lock_for(Duration::from_micros(250))?;
    let Some(bytes) = guard.get(key.trim_end_matches('\n')) else {
        return Err(Error::missing(format!("there is no record {key}")));
    };
    Record::decode(bytes).map_err(|cause| Error::corrupt(key, cause))
}

"#;
    let mut text = FUNCTION.repeat(SIZE.div_ceil(FUNCTION.len()));
    text.truncate(text.floor_char_boundary(SIZE));
    text
});

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (target, calls, in_flight, work) = match &arguments[..] {
        [target, calls, in_flight] => (target, calls, in_flight, Work::Add),
        [target, calls, in_flight, work] => (target, calls, in_flight, work.parse()?),
        _ => bail!(USAGE),
    };
    let calls: i64 = calls.parse()?;
    let in_flight: usize = in_flight.parse()?;
    ensure!(in_flight > 0, "IN_FLIGHT must be 1 or more");

    let mut builder = Client::builder("testbed_client", "1.0.0");
    if matches!(work, Work::Ask) {
        builder = builder.on_elicit(|_| async { ElicitResult::accept(json!({"name": "Ada"})) });
    }
    let client = builder.connect(target_named(target)).await?;
    let mut workers = JoinSet::new();
    for first in (0..calls).take(in_flight) {
        let client = client.clone();
        workers.spawn(async move {
            for number in (first..calls).step_by(in_flight) {
                work.run(&client, number).await?;
            }
            Ok(())
        });
    }
    let outcomes = workers.join_all().await;
    client.close().await;
    outcomes.into_iter().collect()
}

fn target_named(name: &str) -> Target {
    if name.starts_with("http://") || name.starts_with("https://") {
        return name.into();
    }
    let mut command = Command::new(name);
    command.arg("stdio");
    command.into()
}

#[derive(Clone, Copy)]
enum Work {
    Add,
    Echo,
    Rows,
    List,
    Ask,
}

impl FromStr for Work {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "add" => Self::Add,
            "echo" => Self::Echo,
            "rows" => Self::Rows,
            "list" => Self::List,
            "ask" => Self::Ask,
            _ => bail!(USAGE),
        })
    }
}

impl Work {
    /// Makes the call with this number, and checks its result.
    async fn run(self, client: &Client, number: i64) -> Result<()> {
        match self {
            Self::Add => add(client, number).await,
            Self::Echo => echo(client).await,
            Self::Rows => rows(client).await,
            Self::List => list(client).await,
            Self::Ask => ask(client).await,
        }
    }
}

#[derive(Serialize)]
struct Pair {
    a: i64,
    b: i64,
}

#[derive(Serialize)]
struct Text<'a> {
    text: &'a str,
}

#[derive(Serialize)]
struct Count {
    count: u32,
}

#[derive(Deserialize)]
struct Rows {
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    id: u32,
    name: String,
    score: f64,
    tags: Vec<String>,
}

async fn add(client: &Client, a: i64) -> Result<()> {
    let b = a * 7 + 1;
    let sum: i64 = client.call_tool("add", Pair { a, b }).await?.parse()?;
    ensure!(sum == a + b, "the server says that {a} + {b} is {sum}");
    Ok(())
}

async fn echo(client: &Client) -> Result<()> {
    let text = client.call_tool("echo", Text { text: &SOURCE_TEXT }).await?.text()?;
    ensure!(text == *SOURCE_TEXT, "the server has changed the text");
    Ok(())
}

async fn rows(client: &Client) -> Result<()> {
    let Rows { rows } = client.call_tool("rows", Count { count: ROWS }).await?.parse()?;
    ensure!(rows.len() == ROWS as usize, "the server gives {} rows of {ROWS}", rows.len());
    for (id, row) in (0..).zip(rows) {
        let is_right = row.id == id
            && row.name.strip_prefix("row-").and_then(|id| id.parse().ok()) == Some(id)
            && row.score == f64::from(id) / 4.0
            && row.tags == ["red", "green"];
        ensure!(is_right, "row {id} is wrong");
    }
    Ok(())
}

async fn list(client: &Client) -> Result<()> {
    let tools = client.list_tools().fresh().await?;
    let fillers = tools.iter().filter(|tool| tool.name.starts_with("filler_")).count();
    ensure!(fillers == FILLERS, "the server lists {fillers} fillers of {FILLERS}");
    Ok(())
}

async fn ask(client: &Client) -> Result<()> {
    let text = client.call_tool("confirm", ()).await?.text()?;
    let count = text.strip_prefix("Ada ").and_then(|count| count.parse::<u64>().ok());
    ensure!(count.is_some(), "the server answers {text:?} to the name Ada");
    Ok(())
}
