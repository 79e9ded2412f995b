//! What `top` shows. The field names are those of the JSON output, and so a compatibility promise.

use std::rc::Rc;

use serde::Serialize;
use tevring::Backend;
use tevring::monitor::Distribution;

use crate::records::calls::{Calls, Label};
use crate::records::read::Problem;
use crate::records::text::Span;

#[derive(Default, Serialize)]
pub struct Report {
    pub total: Activity,
    /// In the order of their ids.
    pub processes: Vec<Process>,
    /// Summed over the processes.
    pub handlers: Vec<Handler>,
    /// Those that ended inside a handler first, and then the latest.
    pub ended: Vec<Ended>,
    pub problems: Vec<Problem>,
    /// It counts those for which `problems` has no room too.
    pub problem_count: usize,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub user: u32,
    pub program: String,
    pub stopped: bool,
    #[serde(flatten)]
    pub activity: Activity,
    pub threads: Vec<Thread>,
}

/// One record. A thread has two if its program holds two copies of the library.
#[derive(Serialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    #[serde(skip)]
    pub began: u64,
    #[serde(flatten)]
    pub calls: Calls,
    pub loops: Vec<Loop>,
    pub handlers: Vec<Handler>,
}

#[derive(Serialize)]
pub struct Loop {
    pub id: u32,
    pub backend: &'static str,
    pub requested_backend: &'static str,
    pub fallback_reason: Option<String>,
    pub events: u64,
    #[serde(rename = "busy_seconds")]
    pub busy: Span,
    #[serde(flatten)]
    pub activity: Activity,
}

impl Loop {
    /// Why it has that back end.
    pub fn reason(&self) -> &str {
        match &self.fallback_reason {
            Some(reason) => reason,
            None if self.backend == self.requested_backend => "asked for",
            // `auto` moves to the ring with a loop's first operation.
            None if self.backend == Backend::IoUring.name() => "best for operations",
            None => "best for watches",
        }
    }
}

/// Of a loop, a process, or all of them.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Activity {
    /// 1 is one thread's whole time.
    pub busy_share: f64,
    pub events_per_second: f64,
    pub lateness: Times,
    pub watches: u64,
    pub timers: u64,
    pub tasks: u64,
    pub operations: u64,
}

impl Activity {
    /// Adds all but the lateness, since quantiles cannot be added.
    pub fn add(&mut self, other: &Self) {
        self.busy_share += other.busy_share;
        self.events_per_second += other.events_per_second;
        self.watches = self.watches.saturating_add(other.watches);
        self.timers = self.timers.saturating_add(other.timers);
        self.tasks = self.tasks.saturating_add(other.tasks);
        self.operations = self.operations.saturating_add(other.operations);
    }
}

#[derive(Serialize)]
pub struct Handler {
    #[serde(flatten)]
    pub label: Rc<Label>,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Times {
    pub calls: u64,
    #[serde(rename = "total_seconds")]
    pub total: Span,
    #[serde(rename = "median_seconds")]
    pub median: Span,
    #[serde(rename = "p99_seconds")]
    pub p99: Span,
    #[serde(rename = "longest_seconds")]
    pub longest: Span,
}

impl From<&Distribution> for Times {
    fn from(spans: &Distribution) -> Self {
        Self {
            calls: spans.count,
            total: Span(spans.total),
            median: Span(spans.quantile(0.5)),
            p99: Span(spans.quantile(0.99)),
            longest: Span(spans.longest),
        }
    }
}

/// The record of a thread that did not end in good order.
#[derive(Serialize)]
pub struct Ended {
    pub pid: u32,
    pub tid: u32,
    /// Who wrote the record.
    pub user: u32,
    pub program: String,
    pub running: Option<Label>,
    #[serde(skip)]
    pub last_active: u64,
}
