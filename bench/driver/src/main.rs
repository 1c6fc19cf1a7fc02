//! Measures Tandem beside other Rust MCP SDKs, each as a black box, and prints the table.

mod asks;
mod calls;
mod contender;
mod footprint;
mod http;
mod measure;
mod process;
mod report;
mod rows;
mod stdio;
mod text;
mod workload;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::{
    contender::{Contender, Program, Programs},
    measure::Bench,
    process::Cores,
    report::{Cell, Line},
    rows::{ROWS, Row},
    workload::Revision,
};

/// Measures Tandem beside other Rust MCP SDKs and prints a Markdown table.
#[derive(Parser)]
#[command(bin_name = "bench/run", args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Rows to run, by name or as `prefix*` [default: all]
    #[arg(value_name = "ROW", value_delimiter = ',')]
    rows: Vec<String>,
    /// Contenders to run, with commas between [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// Run Tandem and the peer that is usually best at each row
    #[arg(long, conflicts_with = "only")]
    duel: bool,
    /// Rounds, of which the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measured milliseconds for each contender in each round
    #[arg(long, default_value_t = 350, value_parser = clap::value_parser!(u64).range(10..))]
    millis: u64,
    /// The revision of the rows that name none [default: 2026-07-28 on HTTP, 2025-11-25 on stdio]
    #[arg(long)]
    revision: Option<Revision>,
    /// Use this `testbed`, and the `testbed_client` and `tandem` near it, instead of building them
    #[arg(long, value_name = "PATH")]
    testbed: Option<PathBuf>,
    /// Use the programs as they were last built
    #[arg(long, global = true)]
    no_build: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List the names of the rows
    Rows,
    /// Compare the cold build time and size of a minimal stdio server with rmcp's (slow)
    Footprint {
        /// Servers to build [default: both]
        #[arg(long, value_delimiter = ',', value_parser = footprint::SERVERS)]
        only: Vec<String>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    match &options.command {
        Some(Command::Rows) => {
            ROWS.iter().for_each(|row| println!("{:<16} {}", row.name, row.title));
            Ok(())
        }
        Some(Command::Footprint { only }) => footprint::compare(only).await,
        None => compare(&options).await,
    }
}

async fn compare(options: &Options) -> Result<()> {
    let mut lines: Vec<Line> = rows::select(&options.rows)?
        .into_iter()
        .map(|row| Line { row, cells: options.contenders(row).map(Cell::new).collect() })
        .collect();

    let programs = Programs::locate(options.testbed.as_deref());
    let mut needed = BTreeSet::new();
    for Line { row, cells } in &lines {
        needed.extend(cells.iter().map(|cell| (cell.contender, row.program())));
        // Clients and gateways call the floor.
        if row.program() != Program::Server {
            needed.insert((Contender::Floor, Program::Server));
        }
    }
    for (contender, program) in needed {
        if !options.no_build {
            programs.build(contender, program)?;
        }
        programs.require(contender, program)?;
    }

    let bench = Bench {
        programs,
        cores: Cores::claim()?,
        duration: Duration::from_millis(options.millis),
        http_revision: options.revision.unwrap_or(Revision::PerRequest),
        stdio_revision: options.revision.unwrap_or(Revision::Handshake),
    };
    // Contenders take turns within a round, so that a slow spell of the machine hits them alike.
    // They also take turns to go first, so that the row before does not always affect the same one.
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for Line { row, cells } in &mut lines {
            let first = round as usize % cells.len().max(1);
            let (later, earlier) = cells.split_at_mut(first);
            for cell in earlier.iter_mut().chain(later).filter(|cell| !cell.has_failed()) {
                cell.record(bench.measure(row, cell.contender).await);
            }
        }
    }

    report::print(&lines, &bench, options.rounds);
    let mut cells = lines.iter().flat_map(|line| &line.cells);
    ensure!(
        !cells.any(|cell| cell.has_failed() && !cell.contender.is_peer()),
        "Tandem or the floor failed a row: see the notes under the table"
    );
    Ok(())
}

impl Options {
    fn contenders(&self, row: &Row) -> impl Iterator<Item = Contender> {
        let only = if self.duel { vec![Contender::Tandem, row.rival] } else { self.only.clone() };
        Contender::ALL
            .into_iter()
            .filter(move |contender| only.is_empty() || only.contains(contender))
            .filter(|&contender| row.admits(contender))
    }
}
