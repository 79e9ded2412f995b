//! `tevring top`: what each loop is doing, from the records that processes publish.

mod live;
mod prometheus;
mod rates;
mod report;
mod sample;
mod selection;
mod table;
mod text;

use std::io::{self, IsTerminal};
use std::time::Duration;

use tevring::monitor::Settings;

use self::report::Report;
use self::sample::{Detail, Sampler};
use self::selection::Selection;
use crate::failure::Failure;
use crate::output::{self, Format};
use crate::records::advice::{how_to_publish, why_nothing};
use crate::records::system::{Status, descends_from};

pub fn after_help() -> String {
    format!("{INTRODUCTION}\n\n{}\n\n{EXAMPLES}", text::KEYS)
}

const INTRODUCTION: &str = "\
A process publishes its figures if it was started with TEVRING_STATS=on, as by
`tevring run --stats`. Only its owner and root can read them. That needs no help from the process,
so it works while a handler hangs or it is stopped. Output that is no terminal implies --once.";

const EXAMPLES: &str = "\
Examples:
  tevring top
  tevring top \"$(pgrep -o smbd)\" --sort longest
  tevring top --once --json --filter ldap
  tevring top --prometheus > tevring.prom

Exit status:
  0  Success, though a record may have been left out with a warning
  1  Nothing is published by one of the PIDs or its descendants, or by any process
  2  A bad argument";

const LIVE_INTERVAL: Duration = Duration::from_secs(1);
const ONCE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Options {
    /// The processes to show, with their descendants [default: all that publish]
    #[arg(value_name = "PID", value_parser = clap::value_parser!(u32).range(1..))]
    pids: Vec<u32>,

    /// Print one table and exit
    #[arg(long)]
    once: bool,

    /// Print Prometheus's text format and exit
    #[arg(long)]
    prometheus: bool,

    /// The time between samples [default: 1s, or 250ms with --once]
    #[arg(long, value_name = "SPAN", value_parser = interval)]
    interval: Option<Duration>,

    #[command(flatten)]
    selection: Selection,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let span = Settings::parse_stall(text).ok().map(Duration::from_nanos);
    span.filter(|span| (Duration::from_millis(10)..=Duration::from_secs(3600)).contains(span))
        .ok_or("write a span between 10ms and 60min, as in 500ms or 2s")
}

impl Options {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        if self.prometheus && format == Format::Json {
            return Err(Failure::Usage("--prometheus does not go with --json".into()));
        }
        let mut sampler = Sampler::new(&self.pids);
        let has_screen =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb");
        if self.once || self.prometheus || format == Format::Json || !has_screen {
            return self.print_once(sampler, format);
        }
        let first = sampler.sample(Detail::Sum)?;
        // With no process named, the view waits for one.
        if !self.pids.is_empty() {
            self.check(&first).inspect_err(|_| warn(&first))?;
        }
        live::run(sampler, first, self.selection, self.interval.unwrap_or(LIVE_INTERVAL))
    }

    fn print_once(&self, mut sampler: Sampler, format: Format) -> Result<(), Failure> {
        // Prometheus works its rates out for itself.
        if !self.prometheus && !sampler.sample(Detail::Sum)?.processes.is_empty() {
            std::thread::sleep(self.interval.unwrap_or(ONCE_INTERVAL));
        }
        let is_table = format == Format::Text && !self.prometheus;
        let mut report =
            sampler.sample(if is_table { Detail::Sum } else { Detail::SumAndEachThread })?;
        self.selection.apply(&mut report.handlers);
        for thread in report.processes.iter_mut().flat_map(|process| &mut process.threads) {
            self.selection.apply(&mut thread.handlers);
        }
        match format {
            Format::Json => output::print_json(&report),
            Format::Text if is_table => output::stream(|out| text::write(&report, out)),
            Format::Text => output::stream(|out| prometheus::write(&report, out)),
        }?;
        warn(&report);
        self.check(&report)
    }

    /// Fails unless there are figures for all that was asked for.
    fn check(&self, report: &Report) -> Result<(), Failure> {
        let publishes = |pid| report.processes.iter().any(|it| descends_from(it.pid, &[pid]));
        let silent = self.pids.iter().copied().filter(|&pid| !publishes(pid));
        let (mut lines, mut needs_advice) = (Vec::new(), false);
        for pid in silent {
            let ended = report.ended.iter().find(|ended| ended.pid == pid);
            let ended = ended.filter(|_| Status::of(pid).is_none());
            needs_advice |= ended.is_none();
            lines.push(ended.map_or_else(|| why_nothing(pid), text::ended_line));
        }
        if self.pids.is_empty() && report.processes.is_empty() {
            needs_advice = true;
            lines.push("no process that you can read publishes figures".into());
        }
        lines.extend(needs_advice.then(how_to_publish));
        if lines.is_empty() { Ok(()) } else { Err(Failure::Failed(lines.join("\n"))) }
    }
}

fn warn(report: &Report) {
    report.problems.iter().for_each(|problem| output::remark(&format!("warning: {problem}")));
    if let more @ 1.. = report.problem_count - report.problems.len() {
        output::remark(&format!("warning: {more} more records are left out"));
    }
}
