//! The section on smbd.

use anyhow::Result;

use super::contests::{medians, speeds};
use super::serving::target;
use crate::contest::{CPU, Contest};
use crate::page::findings::{Findings, named};

/// A workload, our contender, and its least speed against default smbd, with the ring or without.
const AIMS: &[(&str, &str, f64)] = &[
    ("read-4k", "module", 2.0),
    ("read-4k-16", "module", 2.3),
    ("read-1m", "module", 1.8),
    ("write-4k", "at-once", 1.5),
    ("write-1m", "at-once", 1.2),
];

/// What the module hands off, as default smbd and `vfs_io_uring` do. It must be behind neither.
const HANDED_OFF: [&str; 5] = ["write-4k", "write-1m", "uncached", "uncached-16", "flush"];

pub fn findings(contests: &[Contest]) -> Result<Findings> {
    let mut targets = Vec::new();
    let level = HANDED_OFF.map(|workload| (workload, "module", 1.0));
    for &(workload, ours, least) in AIMS.iter().chain(&level) {
        let contest = named(contests, workload)?;
        targets.push(target(contest, [ours, "default"], least)?);
        targets.push(target(contest, [&format!("{ours}-refused"), "default-refused"], least)?);
    }
    for workload in HANDED_OFF {
        targets.push(target(named(contests, workload)?, ["module", "vfs_io_uring"], 1.0)?);
    }
    for contest in contests {
        targets.push(target(contest, ["dropin", "default"], 1.0)?);
    }
    let tables = vec![
        speeds(contests),
        medians("CPU for each, ns", contests, CPU),
        medians("Each second", contests, "rate"),
    ];
    Ok(Findings { tables, targets, chart: None })
}
