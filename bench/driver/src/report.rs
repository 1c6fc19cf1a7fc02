//! Collects the samples and prints them as Markdown.

use anyhow::Result;

use crate::{
    contender::Contender,
    measure::{Bench, Sample},
    rows::{Goal, Method, Row},
};

pub struct Line {
    pub row: &'static Row,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub contender: Contender,
    /// One failed round fails the cell.
    samples: Result<Vec<Sample>>,
}

pub fn print(lines: &[Line], bench: &Bench, rounds: u32) {
    println!("CPU per call in µs: the median of {rounds} × {} ms.", bench.duration.as_millis());
    println!(
        "Rows that name no revision use {} on HTTP and {} on stdio.\n",
        bench.http_revision.name(),
        bench.stdio_revision.name(),
    );
    print_goals(lines);
    println!();
    print_details(lines);
    println!();
    for Line { row, cells } in lines {
        for Cell { contender, samples } in cells {
            if let Err(reason) = samples {
                println!("- {contender} cannot do \"{}\": {reason:#}", row.title);
            }
        }
    }
}

fn print_goals(lines: &[Line]) {
    let mut columns = Contender::ALL.to_vec();
    columns.retain(|&contender| lines.iter().any(|line| line.cell(contender).is_some()));
    let names: Vec<String> = columns.iter().map(Contender::to_string).collect();
    println!("| Work | {} | Best peer ÷ Tandem | Goal | |", names.join(" | "));
    println!("|---|{}--:|--:|---|", "--:|".repeat(columns.len()));
    for line in lines {
        let costs: Vec<String> = columns.iter().map(|&it| line.show_cost(it)).collect();
        let ours = line.cell(Contender::Tandem).and_then(Cell::cost);
        let ratio = line.peer_cost().zip(ours).map(|(theirs, ours)| theirs / ours);
        let (goal, is_met) = match line.row.goal {
            Goal::TimesBestPeer(times) => (format!("{times}×"), ratio.map(|it| it >= times)),
            Goal::TimesRival(times) => {
                (format!("{times}× against {}", line.row.rival), ratio.map(|it| it >= times))
            }
            Goal::AtMostBytes(bytes) => (format!("≤ {bytes} B"), ours.map(|it| it <= bytes)),
        };
        let has_failed = line.cell(Contender::Tandem).is_some_and(Cell::has_failed);
        let verdict = match is_met {
            Some(true) => "met",
            None if !has_failed => "",
            _ => "**missed**",
        };
        // Rounded down, so that a near miss does not read as the goal.
        let ratio = show(ratio, |ratio| format!("{:.2}×", (ratio * 100.0).floor() / 100.0));
        let ratio = match line.row.goal {
            Goal::TimesRival(_) if !ratio.is_empty() => format!("{ratio} ({})", line.row.rival),
            _ => ratio,
        };
        println!("| {} | {} | {ratio} | {goal} | {verdict} |", line.row.title, costs.join(" | "));
    }
}

fn print_details(lines: &[Line]) {
    println!("| Work | Contender | Median | Range | Calls/s | p99 µs | Peak MB | Core busy |");
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for line in lines {
        for cell in &line.cells {
            let costs = cell.sorted(|sample| Some(sample.cost));
            let (Some(&least), Some(&most)) = (costs.first(), costs.last()) else { continue };
            println!(
                "| {} | {} | {} | {}–{} | {} | {} | {} | {} |",
                line.row.title,
                cell.contender,
                line.show_cost(cell.contender),
                figure(least),
                figure(most),
                show(cell.median(|sample| sample.calls_per_second), figure),
                show(cell.median(|sample| sample.p99_micros), figure),
                show(cell.median(|sample| sample.peak_bytes), |bytes| figure(bytes / 1e6)),
                show(cell.median(|sample| sample.busy), |share| format!("{:.0}%", share * 100.0)),
            );
        }
    }
}

impl Line {
    fn cell(&self, contender: Contender) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.contender == contender)
    }

    /// The cost that Tandem's is compared with.
    fn peer_cost(&self) -> Option<f64> {
        if let Goal::TimesRival(_) = self.row.goal {
            return self.cell(self.row.rival)?.cost();
        }
        let peers = self.cells.iter().filter(|cell| cell.contender.is_peer());
        peers.filter_map(Cell::cost).min_by(f64::total_cmp)
    }

    fn show_cost(&self, contender: Contender) -> String {
        let unit = if matches!(self.row.method, Method::IdleSessions | Method::IdleStreams) {
            " B"
        } else {
            ""
        };
        match self.cell(contender) {
            Some(cell) if cell.has_failed() => "cannot".to_owned(),
            cell => show(cell.and_then(Cell::cost), |cost| figure(cost) + unit),
        }
    }
}

impl Cell {
    pub fn new(contender: Contender) -> Self {
        Self { contender, samples: Ok(Vec::new()) }
    }

    pub fn record(&mut self, sample: Result<Sample>) {
        match (&mut self.samples, sample) {
            (Ok(samples), Ok(sample)) => samples.push(sample),
            (Ok(_), Err(reason)) => self.samples = Err(reason),
            (Err(_), _) => {}
        }
    }

    pub fn has_failed(&self) -> bool {
        self.samples.is_err()
    }

    fn cost(&self) -> Option<f64> {
        self.median(|sample| Some(sample.cost))
    }

    fn median(&self, field: fn(&Sample) -> Option<f64>) -> Option<f64> {
        let values = self.sorted(field);
        let upper = *values.get(values.len() / 2)?;
        Some(upper.midpoint(values[(values.len() - 1) / 2]))
    }

    fn sorted(&self, field: fn(&Sample) -> Option<f64>) -> Vec<f64> {
        let mut values: Vec<f64> = self.samples.iter().flatten().filter_map(field).collect();
        values.sort_by(f64::total_cmp);
        values
    }
}

fn show(value: Option<f64>, format: impl Fn(f64) -> String) -> String {
    value.map(format).unwrap_or_default()
}

/// Three significant digits, or the whole number.
fn figure(value: f64) -> String {
    let decimals = match value {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}
