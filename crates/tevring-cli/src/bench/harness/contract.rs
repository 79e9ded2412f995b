//! What a benchmark supplies to the harness.

use std::time::Duration;

use serde::Serialize;
use tevring::{Backend, Context, Feature};

use super::problem::Problem;
use super::timing::{Clock, Sample};

/// A set of rows to measure on a set of workloads.
pub trait Benchmark {
    type Workload: Labelled + 'static;
    type Row: Labelled + 'static;
    /// What the rows of one workload share, such as its descriptors.
    type Fixture;

    /// The name of the subcommand.
    const NAME: &str;
    const WORKLOADS: &[Self::Workload];
    const ROWS: &[Self::Row];
    /// What a rate counts each second, in the plural.
    const UNIT: &str;
    /// The row that all others are divided by. It is always measured.
    const BASELINE: &str;
    /// Further pairs of rows to divide, reported where both were measured.
    const COMPARISONS: &[Comparison];
    /// By CPU time, the thread is pinned. By elapsed time it is not, as its helpers would be too.
    const CLOCK: Clock = Clock::ThreadCpu;
    /// Whether it runs a thread on [a second CPU](super::second_cpu).
    const USES_SECOND_CPU: bool = false;
    /// Without `--rounds`, rounds go on until every row has been timed for this many units.
    const LEAST_WORK: u64 = 0;

    /// Its own options, by name, for the report.
    fn parameters(&self) -> Vec<(&'static str, serde_json::Value)> {
        Vec::new()
    }

    fn fixture(&self, workload: &Self::Workload) -> Result<Self::Fixture, Problem>;
    fn contender(
        &self,
        fixture: &Self::Fixture,
        row: &Self::Row,
    ) -> Result<Box<dyn Contender>, Problem>;
}

/// One row on one workload, kept for all its rounds.
pub trait Contender {
    /// Sets up, works for about `length`, checks the result, and leaves nothing behind that
    /// could slow the next row. Only the work is timed.
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem>;

    /// How its event loop really ran, if it has one.
    fn setting(&self) -> Option<Setting>;
}

/// How a row or workload is named on the command line and in reports.
#[derive(Clone, Copy, Serialize)]
pub struct Label {
    pub name: &'static str,
    pub description: &'static str,
}

pub trait Labelled {
    fn label(&self) -> Label;
}

/// A row or workload: its label, and what sets it apart from the others.
pub struct Named<T> {
    label: Label,
    pub spec: T,
}

impl<T> Named<T> {
    pub const fn new(name: &'static str, spec: T, description: &'static str) -> Self {
        Self { label: Label { name, description }, spec }
    }
}

impl<T> Labelled for Named<T> {
    fn label(&self) -> Label {
        self.label
    }
}

/// The rate of `row` divided by that of `against`.
#[derive(Clone, Copy, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub label: Label,
    pub row: &'static str,
    pub against: &'static str,
}

impl Comparison {
    pub const fn new(
        name: &'static str,
        [row, against]: [&'static str; 2],
        description: &'static str,
    ) -> Self {
        Self { label: Label { name, description }, row, against }
    }
}

/// What a context says of itself.
#[derive(Serialize)]
pub struct Setting {
    pub waits_in: &'static str,
    pub readiness: &'static str,
    pub ring_features: Vec<&'static str>,
}

impl Setting {
    pub fn of(context: &Context) -> Self {
        // Asking `auto` about a feature would make it set a ring up.
        let on_ring = context.backend() == Backend::IoUring;
        let in_use = |feature: &Feature| on_ring && context.uses(*feature);
        Self {
            waits_in: context.backend().name(),
            readiness: context.readiness().name(),
            ring_features: Self::optional_ring_features()
                .filter(in_use)
                .map(Feature::name)
                .collect(),
        }
    }

    /// Everything that a ring can do without.
    pub fn optional_ring_features() -> impl Iterator<Item = Feature> {
        let all = Feature::ALL.iter().copied();
        all.filter(|feature| {
            !matches!(feature, Feature::IoUring | Feature::EpollPwait2 | Feature::UdpSegment)
        })
    }
}
