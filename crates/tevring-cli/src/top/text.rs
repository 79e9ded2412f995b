//! A report's words and tables, for `--once` and for the live view alike.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, Write};

use super::report::{Activity, Ended, Handler, Loop, Process, Report, Thread};
use super::table::Content::{self, Number, Path, Text};
use super::table::{Column, Table};
use crate::records::system::reader;
use crate::records::text::{Span, counted};

pub const KEYS: &str = "\
Keys:
  c t m p l n    Sort by calls, total, median, p99, longest or name
  /              Type a filter; Enter keeps it
  Tab            Move between the loops, the handlers and what is running
  Up Down        Move; also j k, PgUp PgDn and Home End
  Enter          Show only the chosen process's handlers
  Esc            Show all handlers again
  b              Order processes by busy share, or by id again
  ?              Show the keys, why loops fell back, and records left over or left out
  q, Ctrl-C      Quit";
pub const NO_HANDLERS: &str = "No handler to show.";
pub const NOTHING_RUNNING: &str = "No handler is running.";
const MOST_ENDED_LINES: usize = 5;

const fn column(heading: &'static str, content: Content, importance: u8) -> Column {
    Column { heading, content, importance }
}

const RUNNING: &[Column] = &[
    column("PID", Number, 6),
    column("PROGRAM", Text(8), 2),
    column("STATE", Text(7), 5),
    column("FOR", Number, 7),
    column("HANDLER", Text(22), 8),
    column("KIND", Text(10), 1),
    column("LOCATION", Path(18), 4),
    column("INSIDE", Text(20), 0),
];

const LOOPS: &[Column] = &[
    column("PID", Number, 12),
    column("PROGRAM", Text(8), 9),
    column("LOOP", Number, 2),
    column("BACK END", Text(8), 8),
    column("BUSY", Number, 11),
    column("EVENTS/S", Number, 10),
    column("LATE P99", Number, 7),
    column("LATE MAX", Number, 0),
    column("WATCH", Number, 6),
    column("TIMER", Number, 5),
    column("TASK", Number, 4),
    column("OPS", Number, 3),
    column("WHY", Text(11), 1),
];

const HANDLERS: &[Column] = &[
    column("CALLS", Number, 5),
    column("TOTAL", Number, 6),
    column("MEDIAN", Number, 2),
    column("P99", Number, 3),
    column("LONGEST", Number, 4),
    column("HANDLER", Text(20), 7),
    column("KIND", Text(10), 0),
    column("LOCATION", Path(14), 1),
];

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub fn summary(report: &Report) -> String {
    let threads = report.processes.iter().flat_map(|process| &process.threads);
    let stopped = report.processes.iter().filter(|process| process.stopped).count();
    format!(
        "{}{}, {}, {} busy, {:.0} events/s",
        counted(report.processes.len(), "process", "processes"),
        if stopped > 0 { format!(" ({stopped} stopped)") } else { String::new() },
        counted(threads.map(|thread| thread.loops.len()).sum(), "loop", "loops"),
        percent(report.total.busy_share),
        report.total.events_per_second,
    )
}

/// The handlers that are running, the longest first, and then the other stopped processes.
/// Each row comes with its process, and the time for which it has held a loop up.
pub fn running(report: &Report) -> (Table, Vec<(u32, Option<Span>)>) {
    let mut rows = Vec::new();
    for process in &report.processes {
        let state = if process.stopped { "stopped" } else { "running" };
        let start = || [process.pid.to_string(), process.program.clone(), state.into()];
        let row = |rest: [String; 5]| start().into_iter().chain(rest).collect::<Vec<_>>();
        let before = rows.len();
        for Thread { calls, .. } in &process.threads {
            let Some(call) = &calls.running else { continue };
            let outer = calls.blocked().map(|it| format!("{} for {}", it.label.name, it.elapsed));
            let (label, outer) = (call.label.clone(), outer.unwrap_or_default());
            let cells =
                [call.own.to_string(), label.name, label.kind.into(), label.location, outer];
            rows.push(((process.pid, calls.stall()), row(cells)));
        }
        if process.stopped && rows.len() == before {
            rows.push((
                (process.pid, None),
                row(["-", "(no handler)", "", "", ""].map(String::from)),
            ));
        }
    }
    rows.sort_by_key(|&((_, stall), _)| Reverse(stall));
    let (stalls, mut rows): (_, Vec<_>) = rows.into_iter().unzip();
    let mut columns = RUNNING;
    if rows.iter().all(|row| row.last().is_some_and(String::is_empty)) {
        columns = &RUNNING[..RUNNING.len() - 1];
        rows.iter_mut().for_each(|row| row.truncate(columns.len()));
    }
    (Table { columns, rows }, stalls)
}

/// The sum, then each process, and its loops if it has several. Each row comes with its process.
pub fn loops<'a>(
    total: &Activity,
    processes: impl IntoIterator<Item = &'a Process>,
) -> (Table, Vec<Option<u32>>) {
    let mut rows = vec![(None, loop_row("all", "", None, total))];
    for process in processes {
        let (pid, threads) = (process.pid.to_string(), process.threads.iter());
        let loops: Vec<_> =
            threads.flat_map(|thread| thread.loops.iter().map(move |it| (thread, it))).collect();
        let only = loops.first().filter(|_| loops.len() == 1).map(|&(_, only)| only);
        rows.push((Some(process.pid), loop_row(&pid, &process.program, only, &process.activity)));
        for (thread, it) in loops.into_iter().filter(|_| only.is_none()) {
            let name = format!(" {}", thread.name);
            rows.push((Some(process.pid), loop_row("", &name, Some(it), &it.activity)));
        }
    }
    let (pids, rows) = rows.into_iter().unzip();
    (Table { columns: LOOPS, rows }, pids)
}

fn loop_row(pid: &str, name: &str, which: Option<&Loop>, activity: &Activity) -> Vec<String> {
    let late = |span: Span| if activity.lateness.calls > 0 { span.to_string() } else { "-".into() };
    vec![
        pid.into(),
        name.into(),
        which.map(|it| it.id.to_string()).unwrap_or_default(),
        which.map_or("", |it| it.backend).into(),
        percent(activity.busy_share),
        format!("{:.0}", activity.events_per_second),
        late(activity.lateness.p99),
        late(activity.lateness.longest),
        activity.watches.to_string(),
        activity.timers.to_string(),
        activity.tasks.to_string(),
        activity.operations.to_string(),
        which.map_or("", Loop::reason).into(),
    ]
}

pub fn handlers<'a>(handlers: impl IntoIterator<Item = &'a Handler>) -> Table {
    let row = |Handler { label, times }: &Handler| {
        let spans = [times.total, times.median, times.p99, times.longest];
        let spans = spans.map(|span| if times.calls > 0 { span.to_string() } else { "-".into() });
        let names = [&label.name, label.kind, &label.location].map(String::from);
        [times.calls.to_string()].into_iter().chain(spans).chain(names).collect()
    };
    Table { columns: HANDLERS, rows: handlers.into_iter().map(row).collect() }
}

/// One record for each process that has left any.
pub fn ended(report: &Report) -> Vec<&Ended> {
    let mut seen = HashSet::new();
    report.ended.iter().filter(|it| seen.insert((it.pid, it.user))).collect()
}

pub fn ended_line(ended: &Ended) -> String {
    let Ended { pid, tid, user, program, .. } = ended;
    let thread = if tid == pid { String::new() } else { format!("thread {tid} of ") };
    let (whose, option) = if *user == reader() {
        Default::default()
    } else {
        (format!(", user {user}'s"), format!(" --user {user}"))
    };
    let place = ended.running.as_ref().map(|label| format!(" in {}", label.name));
    let place = place.unwrap_or_default();
    format!(
        "{thread}process {pid} ({program}{whose}) ended{place}: see `tevring trace {pid}{option}`"
    )
}

/// What `--once` prints.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    if !report.processes.is_empty() {
        writeln!(out, "{}", summary(report))?;
        let loops = loops(&report.total, &report.processes).0;
        let tables = [
            (running(report).0, NOTHING_RUNNING),
            (loops, ""),
            (handlers(&report.handlers), NO_HANDLERS),
        ];
        for (table, if_empty) in tables {
            writeln!(out)?;
            if table.rows.is_empty() {
                writeln!(out, "{if_empty}")?;
            } else {
                table.lines().try_for_each(|line| writeln!(out, "{line}"))?;
            }
        }
    }
    let ended = ended(report);
    if !ended.is_empty() && !report.processes.is_empty() {
        writeln!(out)?;
    }
    for it in ended.iter().take(MOST_ENDED_LINES) {
        writeln!(out, "{}", ended_line(it))?;
    }
    if let Some(more @ 1..) = ended.len().checked_sub(MOST_ENDED_LINES) {
        writeln!(out, "and {more} more, which --json lists")?;
    }
    Ok(())
}
