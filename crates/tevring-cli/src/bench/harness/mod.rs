//! What the subcommands of `tevring bench` share: options, timing and reports.
//!
//! A benchmark is a table of *rows* (ways of doing the work) measured on each of its
//! *workloads*, in the rounds of [`tevring_harness`].

mod contract;
mod host;
mod operations;
mod options;
mod problem;
mod report;
mod runner;
mod text;
mod timing;

pub use contract::{Benchmark, Comparison, Contender, Named, Setting};
pub use host::{move_to_second_cpu, reserve_descriptors, second_cpu};
pub use operations::{Repeated, Repeater, builder_for, require};
pub use options::{Options, help};
pub use problem::Problem;
pub use runner::run;
pub use timing::{Clock, Sample, time_each, time_for};
