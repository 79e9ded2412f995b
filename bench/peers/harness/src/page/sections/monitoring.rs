//! The section on the stall log and the published figures.

use anyhow::Result;

use super::contests::medians;
use super::serving::target;
use crate::contest::{CPU, Contest};
use crate::page::findings::{Findings, named};

/// A workload, two of its contenders, and the first one's least speed against the second.
const AIMS: &[(&str, [&str; 2], f64)] = &[
    ("rust", ["off", "without"], 0.99),
    ("c", ["off", "without"], 0.99),
    ("rust", ["on", "off"], 0.952),
    ("c", ["on", "off"], 0.952),
    ("smbd", ["on", "off"], 0.98),
];

pub fn findings(contests: &[Contest]) -> Result<Findings> {
    let targets =
        AIMS.iter().map(|&(name, pair, least)| target(named(contests, name)?, pair, least));
    let tables = vec![medians("CPU for each, ns", contests, CPU)];
    Ok(Findings { tables, targets: targets.collect::<Result<_>>()?, chart: None })
}
