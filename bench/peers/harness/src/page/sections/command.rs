//! The sections that `tevring bench` measures, from its JSON.

use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use tevring_harness::{Table, amount};

use crate::contest::{CPU, Contest, Entry, Figures, Role, in_repository};
use crate::host::output_of;
use crate::measure::cached_file;
use crate::page::findings::{Findings, entry, named};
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
    let contests: Vec<Contest> = report.workloads.into_iter().map(Workload::into_contest).collect();

    let target = |&(workload, row, against, goal): &Aim| {
        let contest = named(&contests, workload)?;
        let pair = [entry(contest, row)?, entry(contest, against)?];
        Ok(Target::speed(&format!("{workload}: {row}"), pair, CPU, goal))
    };
    let mut table = Table::new("Speed", contests.iter().map(|contest| &contest.name));
    for Entry { name, .. } in &contests.first().context("the report is empty")?.entries {
        let cells = contests
            .iter()
            .map(|each| Ok(cell(entry(each, name)?, entry(each, &report.baseline)?)));
        table.row(name, cells.collect::<Result<Vec<_>>>()?);
    }
    let targets = aims.iter().map(target).collect::<Result<_>>()?;
    Ok(Findings { tables: vec![table], targets, chart: None })
}

impl Workload {
    fn into_contest(self) -> Contest {
        let enter = |row: Row| {
            let turn = |rate: &f64| -> Figures {
                let hold_up =
                    row.hold_up_seconds.as_ref().map(|time| ("hold-up".into(), time.median));
                [(CPU.into(), 1e9 / rate)].into_iter().chain(hold_up).collect()
            };
            let turns = row.rate_by_round.iter().map(turn).collect();
            Entry { name: row.name, role: Role::Ours, turns }
        };
        let entries = self.rows.into_iter().map(enter).collect();
        Contest { title: self.name.clone(), name: self.name, entries }
    }
}

fn cell(row: &Entry, baseline: &Entry) -> String {
    let speed = if row.name == baseline.name {
        row.median(CPU).map(|cost| format!("1, at {} a second", amount(1e9 / cost)))
    } else {
        row.speed(baseline, CPU).map(|speed| speed.to_string())
    };
    let speed = speed.unwrap_or("unavailable here".into());
    match row.median("hold-up") {
        Some(time) => format!("{speed}; holds the loop for {} µs", amount(time * 1e6)),
        None => speed,
    }
}
