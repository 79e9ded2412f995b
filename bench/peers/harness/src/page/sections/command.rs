//! The sections that `tevring bench` measures, from its JSON.

use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Findings;
use crate::contest::{Summary, in_repository};
use crate::format::{Table, amount, short_ratio};
use crate::host::output_of;
use crate::measure::cached_file;
use crate::page::targets::{Goal, Target};

#[derive(Deserialize)]
struct Report {
    baseline: String,
    workloads: Vec<Workload>,
}

#[derive(Deserialize)]
struct Workload {
    name: String,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    /// Empty if the row cannot run here.
    rate_by_round: Vec<f64>,
    hold_up_seconds: Option<Median>,
}

#[derive(Deserialize)]
struct Median {
    median: f64,
}

/// A workload, a row, the row that it is held against, and the goal.
type Aim = (&'static str, &'static str, &'static str, Goal);

pub fn backends(quick: bool) -> Result<Findings> {
    let within_2_percent =
        ["one-pipe", "tokens-1", "tokens-100"].into_iter().flat_map(|workload| {
            let pairs = [("auto-fresh", "epoll-fresh"), ("auto-batched", "epoll-batched")];
            pairs.map(|(auto, epoll)| (workload, auto, epoll, Goal::AtLeast(0.98)))
        });
    let others = [
        ("one-pipe", "io_uring-owned-batched", "epoll-fresh", Goal::AtLeast(1.0)),
        ("one-pipe", "io_uring-borrowed-batched", "epoll-fresh", Goal::AtLeast(1.0)),
        ("tokens-100", "io_uring-owned-batched", "epoll-fresh", Goal::AtLeast(1.2)),
        ("tokens-100", "io_uring-borrowed-batched", "epoll-fresh", Goal::AtLeast(1.2)),
        ("one-pipe", "flags-defer_taskrun", "flags-none", Goal::AtLeast(1.2)),
        ("one-pipe", "io_uring-operations", "epoll-fresh", Goal::AtLeast(1.7)),
    ];
    let aims: Vec<Aim> = within_2_percent.chain(others).collect();
    measure(&["pipe", "--round-length", "3ms"], 101, quick, &aims)
}

pub fn accept(quick: bool) -> Result<Findings> {
    let aim = |workload| (workload, "multishot-direct", "single-shot", Goal::Above(1.0));
    measure(&["accept"], 61, quick, &["serial", "burst"].map(aim))
}

pub fn files(quick: bool) -> Result<Findings> {
    measure(&["files"], 61, quick, &[])
}

pub fn randread(quick: bool) -> Result<Findings> {
    measure(&["randread", &cached_file()?, "--depth", "32"], 41, quick, &[])
}

pub fn xattr(quick: bool) -> Result<Findings> {
    measure(&["xattr"], 41, quick, &[])
}

fn measure(arguments: &[&str], rounds: u32, quick: bool, aims: &[Aim]) -> Result<Findings> {
    let rounds = if quick { 1 } else { rounds }.to_string();
    let mut command = Command::new(in_repository("target/release/tevring"));
    command.arg("bench").args(arguments).args(["--json", "--rounds", &rounds]);
    let report: Report = serde_json::from_str(&output_of(&mut command)?)?;
    let targets = aims.iter().map(|&aim| report.target(aim)).collect::<Result<_>>()?;
    Ok(Findings { blocks: vec![report.table()?], targets, chart: None })
}

impl Workload {
    fn row(&self, name: &str) -> Result<&Row> {
        let row = self.rows.iter().find(|row| row.name == name);
        row.with_context(|| format!("tevring bench has no row {name}"))
    }

    fn speed(&self, row: &str, against: &str) -> Result<Option<Summary>> {
        Ok(Summary::of_ratios(&self.row(row)?.rate_by_round, &self.row(against)?.rate_by_round))
    }

    fn cell(&self, name: &str, baseline: &str) -> Result<String> {
        let row = self.row(name)?;
        let speed = if name == baseline {
            let rate = Summary::of(row.rate_by_round.iter().copied());
            rate.map(|rate| format!("1, at {} a second", amount(rate.median)))
        } else {
            self.speed(name, baseline)?.map(short_ratio)
        };
        let speed = speed.unwrap_or("unavailable here".into());
        Ok(match &row.hold_up_seconds {
            Some(time) => format!("{speed}; holds the loop for {} µs", amount(time.median * 1e6)),
            None => speed,
        })
    }
}

impl Report {
    fn target(&self, (name, row, against, goal): Aim) -> Result<Target> {
        let workload = self.workloads.iter().find(|workload| workload.name == name);
        let workload = workload.with_context(|| format!("tevring bench has no workload {name}"))?;
        let speed = workload.speed(row, against)?;
        Ok(Target { work: format!("{name}: {row}"), against: against.into(), speed, goal })
    }

    fn table(&self) -> Result<String> {
        let mut table = Table::new("Speed", self.workloads.iter().map(|workload| &workload.name));
        for Row { name, .. } in &self.workloads.first().context("the report is empty")?.rows {
            let cells = self.workloads.iter().map(|workload| workload.cell(name, &self.baseline));
            table.row(name, cells.collect::<Result<Vec<_>>>()?);
        }
        Ok(table.to_string())
    }
}
