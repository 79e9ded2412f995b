//! The drop-in against stock libtevent, from the table that bench/tevent prints.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::Findings;
use crate::contest::{Summary, in_repository};
use crate::format::Table;
use crate::host::output_of;
use crate::page::targets::{Goal, Target};

pub fn measure(quick: bool) -> Result<Findings> {
    let mut command = Command::new(in_repository("target/bench/tevent-bench"));
    if quick {
        command.args(["--pairs", "1"]);
    }
    let printed = output_of(&mut command)?;
    let (mut table, mut targets) = (Table::new("Work", ["Stock", "Drop-in", "Pairs"]), Vec::new());
    for line in printed.lines().filter(|line| line.starts_with('|')).skip(2) {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let ["", work, median, quartiles, stock, ours, pairs, target, _, ""] = cells[..] else {
            bail!("tevent-bench printed an unexpected row: {line}");
        };
        table.row(work, [stock, ours, pairs]);
        let (speed, goal) = (speed(median, quartiles), Goal::AtLeast(target.parse()?));
        let speed = Some(speed.with_context(|| format!("there is no ratio in: {line}"))?);
        targets.push(Target { work: work.into(), against: "stock".into(), speed, goal });
    }
    ensure!(!targets.is_empty(), "tevent-bench printed no rows");
    Ok(Findings { blocks: vec![table.to_string()], targets, chart: None })
}

fn speed(median: &str, quartiles: &str) -> Option<Summary> {
    let (lower, upper) = quartiles.split_once(" to ")?;
    let [median, lower, upper] = [median, lower, upper].map(|number| number.parse().ok());
    Some(Summary { median: median?, lower_quartile: lower?, upper_quartile: upper? })
}
