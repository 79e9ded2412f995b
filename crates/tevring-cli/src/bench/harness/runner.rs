//! Runs a benchmark in interleaved rounds.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tevring::{Backend, Context, Readiness};
use tevring_harness::rounds;

use super::contract::{Benchmark, Contender, Labelled};
use super::host::Host;
use super::options::{Options, select};
use super::problem::Problem;
use super::report::{Report, RowReport, Status, WorkloadReport};
use super::text;
use super::timing::Sample;
use crate::failure::Failure;
use crate::output::{self, Format, Screen};

type Entry = rounds::Entry<Box<dyn Contender>, Sample, Problem>;

/// Without `--rounds`, the workloads share this much time, within these numbers of rounds.
const DEFAULT_TIME: Duration = Duration::from_secs(20);
const FEWEST_ROUNDS: u32 = 3;
const MOST_ROUNDS: u32 = 101;

/// Measures what `options` choose, and prints the report. Text appears a workload at a time.
pub fn run<B: Benchmark>(benchmark: &B, options: &Options, format: Format) -> Result<(), Failure> {
    let workloads = select("workload", B::WORKLOADS, &options.workloads, None)?;
    let rows = select("row", B::ROWS, &options.rows, Some(B::BASELINE))?;
    // A bad TEVRING_DISABLE is one usage error, not a reason in every row.
    Context::builder().backend(Backend::Poll).readiness(Readiness::Fresh).build()?;

    let screen = Screen::detect();
    let show = |text: String| match format {
        Format::Text => output::print(&text),
        Format::Json => Ok(()),
    };
    let mut report = Report {
        benchmark: B::NAME,
        unit: B::UNIT,
        clock: B::CLOCK,
        baseline: B::BASELINE,
        round_length_seconds: options.round_length.as_secs_f64(),
        parameters: benchmark.parameters().into_iter().collect(),
        host: Host::prepare::<B>(),
        workloads: Vec::new(),
    };
    show(text::heading(&report, B::USES_SECOND_CPU, screen))?;

    let schedule = Schedule {
        rounds: options.rounds,
        time: DEFAULT_TIME / workloads.len() as u32,
        round_length: options.round_length,
    };
    for workload in workloads {
        let measured = measure(benchmark, workload, &rows, schedule);
        show(text::workload(&measured, B::UNIT, screen))?;
        report.workloads.push(measured);
    }

    match format {
        Format::Text => output::print(&text::footer(&report, screen))?,
        Format::Json => output::print_json(&report)?,
    }
    verdict(&report)
}

fn verdict(report: &Report) -> Result<(), Failure> {
    let failed = report.rows().find(|row| row.status == Status::Failed);
    let measured_any = report.rows().any(|row| row.status == Status::Measured);
    match failed.or_else(|| report.rows().find(|_| !measured_any)) {
        Some(row) => Err(Failure::Failed(format!(
            "could not measure {}: {}",
            if measured_any { row.label.name } else { "any row" },
            row.reason.as_deref().unwrap_or_default()
        ))),
        None => Ok(()),
    }
}

/// How long to measure one workload.
#[derive(Clone, Copy)]
struct Schedule {
    rounds: Option<u32>,
    time: Duration,
    round_length: Duration,
}

impl Schedule {
    /// The share of the work that is done: 1 or more means stop.
    fn progress(self, rounds: u32, elapsed: Duration) -> f64 {
        let share_of = |total: u32| f64::from(rounds) / f64::from(total);
        match self.rounds {
            Some(total) => share_of(total),
            None => elapsed
                .div_duration_f64(self.time)
                .clamp(share_of(MOST_ROUNDS), share_of(FEWEST_ROUNDS)),
        }
    }
}

fn measure<B: Benchmark>(
    benchmark: &B,
    workload: &B::Workload,
    rows: &[&B::Row],
    schedule: Schedule,
) -> WorkloadReport {
    let start = Instant::now();
    let bar = progress_bar(workload.label().name);
    let fixture = benchmark.fixture(workload);
    let enter = |row: &&B::Row| benchmark.contender(fixture.as_ref().map_err(Problem::clone)?, row);
    let owes_work = |entry: &Entry| {
        let done: u64 = entry.samples.iter().map(|sample| sample.count).sum();
        entry.contender.is_ok() && done < B::LEAST_WORK
    };
    let go_on = |rounds, entries: &[Entry]| {
        let progress = schedule.progress(rounds, start.elapsed());
        bar.set_position((progress * 100.0) as u64);
        progress < 1.0 || (schedule.rounds.is_none() && entries.iter().any(owes_work))
    };
    let (rounds, entries) =
        rounds::run(rows.iter().map(enter), |row| row.take_turn(schedule.round_length), go_on);
    bar.finish_and_clear();

    let report = |(row, entry): (&&B::Row, Entry)| match entry.contender {
        Ok(ran) => RowReport::measured(row.label(), ran.setting(), &entry.samples, B::CLOCK),
        Err(problem) => RowReport::unmeasured(row.label(), problem),
    };
    let rows = rows.iter().zip(entries).map(report).collect();
    WorkloadReport::new(workload.label(), rounds, rows, B::BASELINE, B::COMPARISONS)
}

/// Drawn on standard error, only if that is a terminal, and only between rounds: a thread to
/// animate it would share the descriptor table, which makes every system call dearer.
fn progress_bar(name: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("measuring {msg} [{wide_bar}] {percent:>3}%")
        .expect("the template is valid")
        .progress_chars("=> ");
    ProgressBar::new(100).with_style(style).with_message(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_limit_applies_only_without_a_round_count() {
        let second = Duration::from_secs(1);
        let timed = Schedule { rounds: None, time: second, round_length: second };
        assert!(timed.progress(10, second / 2) < 1.0);
        assert!(timed.progress(10, second) >= 1.0);
        assert!(timed.progress(FEWEST_ROUNDS - 1, second * 9) < 1.0);
        assert!(timed.progress(MOST_ROUNDS, Duration::ZERO) >= 1.0);

        let counted = Schedule { rounds: Some(500), ..timed };
        assert!(counted.progress(499, second * 9) < 1.0);
        assert!(counted.progress(500, Duration::ZERO) >= 1.0);
    }
}
