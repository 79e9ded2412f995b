//! A report in Prometheus's text format. Each series is one thread's, since a sum over processes
//! would fall whenever one ended.

use std::fmt::Display;
use std::io::{self, Write};

use super::report::{Loop, Process, Report, Thread, Times};
use crate::records::calls::Label;

/// Writes one metric family after another.
struct Families<'a> {
    out: &'a mut dyn Write,
    name: &'static str,
}

impl Families<'_> {
    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> io::Result<()> {
        self.name = name;
        writeln!(self.out, "# HELP tevring_{name} {help}\n# TYPE tevring_{name} {kind}")
    }

    fn sample(&mut self, labels: &str, value: impl Display) -> io::Result<()> {
        writeln!(self.out, "tevring_{}{{{labels}}} {value}", self.name)
    }

    fn summary(&mut self, labels: &str, times: &Times) -> io::Result<()> {
        for (quantile, span) in [("0.5", times.median), ("0.99", times.p99), ("1", times.longest)] {
            let seconds = if times.calls > 0 { span.seconds() } else { f64::NAN };
            self.sample(&format!("{labels},quantile=\"{quantile}\""), seconds)?;
        }
        writeln!(self.out, "tevring_{}_sum{{{labels}}} {}", self.name, times.total.seconds())?;
        writeln!(self.out, "tevring_{}_count{{{labels}}} {}", self.name, times.calls)
    }

    fn count(&mut self, name: &'static str, help: &str, count: usize) -> io::Result<()> {
        self.begin(name, "gauge", help)?;
        writeln!(self.out, "tevring_{name} {count}")
    }
}

/// A record's texts have no line breaks by now.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

fn process_labels(process: &Process) -> String {
    format!("pid=\"{}\",program={}", process.pid, quoted(&process.program))
}

fn handler_labels(thread: &str, Label { name, location, kind }: &Label) -> String {
    format!("{thread},handler={},location={},kind=\"{kind}\"", quoted(name), quoted(location))
}

fn threads(report: &Report) -> impl Iterator<Item = (String, &Thread)> {
    report.processes.iter().flat_map(|process| {
        let records = process.threads.chunk_by(|one, other| one.tid == other.tid);
        records.flat_map(|records| records.iter().zip(1..)).map(|(thread, number)| {
            let record = if number > 1 { format!(",record=\"{number}\"") } else { String::new() };
            (format!("{},tid=\"{}\"{record}", process_labels(process), thread.tid), thread)
        })
    })
}

fn loops(report: &Report) -> impl Iterator<Item = (String, &Loop)> {
    threads(report).flat_map(|(labels, thread)| {
        thread.loops.iter().map(move |it| (format!("{labels},loop=\"{}\"", it.id), it))
    })
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let out = &mut Families { out, name: "" };
    out.count("processes", "Processes that publish figures.", report.processes.len())?;
    out.count("ended_records", "Records that threads have left behind.", report.ended.len())?;
    out.count("unusable_records", "Records and folders that are left out.", report.problem_count)?;
    out.begin("process_stopped", "gauge", "1 if a signal or a debugger has stopped it.")?;
    for process in &report.processes {
        out.sample(&process_labels(process), u8::from(process.stopped))?;
    }
    write_loops(report, out)?;
    write_handlers(report, out)
}

fn write_loops(report: &Report, out: &mut Families<'_>) -> io::Result<()> {
    type Count = fn(&Loop) -> u64;
    let counts: [(_, _, _, Count); 5] = [
        ("loop_events_total", "counter", "Handlers begun.", |it| it.events),
        ("loop_watches", "gauge", "Watches of descriptors.", |it| it.activity.watches),
        ("loop_timers", "gauge", "Timers that are set.", |it| it.activity.timers),
        ("loop_tasks", "gauge", "Tasks that have not ended.", |it| it.activity.tasks),
        ("loop_operations", "gauge", "Operations in flight.", |it| it.activity.operations),
    ];
    out.begin("loop_info", "gauge", "The back end, and why it is that one.")?;
    for (labels, it) in loops(report) {
        let (backend, reason) = (it.backend, quoted(it.reason()));
        out.sample(&format!("{labels},backend=\"{backend}\",reason={reason}"), 1)?;
    }
    out.begin("loop_busy_seconds_total", "counter", "Time in handlers, running ones included.")?;
    loops(report).try_for_each(|(labels, it)| out.sample(&labels, it.busy.seconds()))?;
    for (name, kind, help, count) in counts {
        out.begin(name, kind, help)?;
        loops(report).try_for_each(|(labels, it)| out.sample(&labels, count(it)))?;
    }
    out.begin("loop_timer_lateness_seconds", "summary", "How late timers ran.")?;
    loops(report).try_for_each(|(labels, it)| out.summary(&labels, &it.activity.lateness))
}

fn write_handlers(report: &Report, out: &mut Families<'_>) -> io::Result<()> {
    out.begin("handler_running_seconds", "gauge", "Time so far of the call that is running.")?;
    for (labels, thread) in threads(report) {
        if let Some(call) = &thread.calls.running {
            out.sample(&handler_labels(&labels, &call.label), call.own.seconds())?;
        }
    }
    out.begin("handler_duration_seconds", "summary", "Time of the calls that have returned.")?;
    for (labels, thread) in threads(report) {
        for handler in &thread.handlers {
            out.summary(&handler_labels(&labels, &handler.label), &handler.times)?;
        }
    }
    Ok(())
}
