//! A benchmark's results. The field names are those of the JSON output, and so a
//! compatibility promise: add fields, but never rename or remove one.

use std::collections::BTreeMap;

use serde::Serialize;
use tevring_harness::Summary;

use super::contract::{Comparison, Label, Setting};
use super::host::Host;
use super::problem::Problem;
use super::timing::{Clock, Sample};

#[derive(Serialize)]
pub struct Report {
    pub benchmark: &'static str,
    /// A rate is this many per second of `clock`.
    pub unit: &'static str,
    pub clock: Clock,
    pub baseline: &'static str,
    pub round_length_seconds: f64,
    pub parameters: BTreeMap<&'static str, serde_json::Value>,
    pub host: Host,
    pub workloads: Vec<WorkloadReport>,
}

#[derive(Serialize)]
pub struct WorkloadReport {
    #[serde(flatten)]
    pub label: Label,
    pub rounds: u32,
    pub rows: Vec<RowReport>,
    pub comparisons: Vec<ComparisonReport>,
}

#[derive(Serialize)]
pub struct RowReport {
    #[serde(flatten)]
    pub label: Label,
    pub status: Status,
    pub reason: Option<String>,
    pub advice: Option<String>,
    pub context: Option<Setting>,
    pub rate: Option<Summary>,
    pub ratio_to_baseline: Option<Summary>,
    /// The same index means the same round in every measured row of a workload.
    pub rate_by_round: Vec<f64>,
    /// The units of work that were timed, in all rounds together.
    pub count: u64,
    /// How long each unit keeps the loop from other work, if the benchmark measures that.
    pub hold_up_seconds: Option<Summary>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Measured,
    Unavailable,
    Failed,
}

#[derive(Serialize)]
pub struct ComparisonReport {
    #[serde(flatten)]
    pub comparison: Comparison,
    pub ratio: Summary,
}

impl RowReport {
    pub fn measured(
        label: Label,
        context: Option<Setting>,
        samples: &[Sample],
        clock: Clock,
    ) -> Self {
        let rates: Vec<f64> = samples.iter().map(|sample| sample.rate(clock)).collect();
        Self {
            label,
            status: Status::Measured,
            reason: None,
            advice: None,
            context,
            rate: Summary::of(rates.iter().copied()),
            ratio_to_baseline: None,
            rate_by_round: rates,
            count: samples.iter().map(|sample| sample.count).sum(),
            hold_up_seconds: Summary::of(samples.iter().filter_map(|sample| sample.hold_up_each())),
        }
    }

    pub fn unmeasured(label: Label, problem: Problem) -> Self {
        let (status, reason, advice) = match problem {
            Problem::Unavailable { reason, advice } => (Status::Unavailable, reason, advice),
            Problem::Failed(reason) => (Status::Failed, reason, None),
        };
        Self {
            status,
            reason: Some(reason),
            advice,
            ..Self::measured(label, None, &[], Clock::Elapsed)
        }
    }
}

impl WorkloadReport {
    /// Works out the ratios between `rows`.
    pub fn new(
        label: Label,
        rounds: u32,
        mut rows: Vec<RowReport>,
        baseline: &str,
        comparisons: &[Comparison],
    ) -> Self {
        let baseline = rates_of(&rows, baseline).to_vec();
        for row in &mut rows {
            row.ratio_to_baseline = Summary::of_ratios(&row.rate_by_round, &baseline);
        }
        let compare = |&comparison: &Comparison| {
            let ratio = Summary::of_ratios(
                rates_of(&rows, comparison.row),
                rates_of(&rows, comparison.against),
            )?;
            Some(ComparisonReport { comparison, ratio })
        };
        let comparisons = comparisons.iter().filter_map(compare).collect();
        Self { label, rounds, rows, comparisons }
    }
}

fn rates_of<'a>(rows: &'a [RowReport], name: &str) -> &'a [f64] {
    let row = rows.iter().find(|row| row.label.name == name);
    row.map_or(&[], |row| &row.rate_by_round)
}

impl Report {
    pub fn rows(&self) -> impl Iterator<Item = &RowReport> {
        self.workloads.iter().flat_map(|workload| &workload.rows)
    }
}
