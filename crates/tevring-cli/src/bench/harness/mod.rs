//! What every benchmark shares: options, interleaved rounds, statistics and reports.
//!
//! A benchmark is a table of *rows* (ways of doing the work) measured on each of its
//! *workloads*. A *round* gives every row one short turn, so that a change in the machine's
//! speed hits them alike, and ratios are taken within a round before they are summarised.

mod contract;
mod host;
mod operations;
mod options;
mod report;
mod runner;
mod stats;
mod table;
mod timing;

pub use contract::{Benchmark, Comparison, Contender, Named, Problem, Setting};
pub use host::{move_to_second_cpu, reserve_descriptors, second_cpu};
pub use operations::{Repeated, Repeater, builder_for, require};
pub use options::{Options, help};
pub use runner::run;
pub use timing::{Clock, Sample, time_each, time_for};
