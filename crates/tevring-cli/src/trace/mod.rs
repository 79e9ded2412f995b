//! `tevring trace`: a process's latest handler calls, and those that have not returned.

mod choice;
mod chrome;

use tevring::monitor::Snapshot;

use self::choice::Choice;
use crate::failure::Failure;
use crate::output;
use crate::records::calls::{Calls, Label};
use crate::records::read::Record;
use crate::records::system::reader;
use crate::records::text::counted;

pub const AFTER_HELP: &str = "\
The output is Chrome trace JSON, with or without --json; Perfetto opens it. It has each thread's
last 1,023 calls, and an unfinished event for each call that has not returned. One line on standard
error says what is running, or was when the process was killed or crashed. The process must have
been started with TEVRING_STATS=on, or by `tevring run --stats`.

Examples:
  tevring trace 4242 > trace.json
  tevring trace 4242 > /dev/null

Exit status:
  0  Success, though a record may have been left out with a warning
  1  The process has no record that can be used
  2  A bad argument";

#[derive(clap::Args)]
pub struct Options {
    /// The process, alive or dead
    #[arg(value_name = "PID", value_parser = clap::value_parser!(u32).range(1..))]
    pid: u32,

    /// Take this user's records, where a process of another user's has or had the same id
    #[arg(long, value_name = "UID")]
    user: Option<u32>,
}

impl Options {
    pub fn run(self) -> Result<(), Failure> {
        let choice = choice::choose(self.pid, self.user)?;
        output::remark(&summary(self.pid, &choice));
        output::stream(|out| chrome::write(&choice.records, out))
    }
}

/// One line, on the thread that matters most.
fn summary(pid: u32, Choice { records, state }: &Choice) -> String {
    let urgency = |Record { snapshot, .. }: &&Record| {
        (Calls::of(snapshot).stall(), panicked(snapshot).is_some(), snapshot.last_active)
    };
    let Some(Record { owner, snapshot, .. }) = records.iter().max_by_key(urgency) else {
        return String::new();
    };
    let mut line = format!("process {pid} ({}", snapshot.program);
    if *owner != reader() {
        line += &format!(", by a record of user {owner}'s");
    }
    line += &format!(") {state}: ");
    if snapshot.thread != pid {
        line += &format!("in thread {} ({}), ", snapshot.thread, snapshot.thread_name);
    }
    line += &activity(snapshot);
    let running = records.iter().filter(|it| Calls::of(&it.snapshot).running.is_some());
    if let Some(others @ 1..) = running.count().checked_sub(1) {
        line += &format!("; also {}", counted(others, "other thread", "other threads"));
    }
    line
}

fn activity(snapshot: &Snapshot) -> String {
    let calls = Calls::of(snapshot);
    let is = if snapshot.is_alive { "is" } else { "was" };
    let inside = calls.inside.last().map(|outer| format!(", inside {}", outer.label));
    let inside = inside.unwrap_or_default();
    match (calls.running, panicked(snapshot)) {
        (Some(call), _) if snapshot.is_alive => {
            format!("{} has been running for {}{inside}", call.label, call.own)
        }
        // A record does not say when its process died.
        (Some(call), _) => format!("{} was running{inside}", call.label),
        (None, Some(label)) => format!("{label} panicked"),
        (None, None) if !inside.is_empty() => format!("a nested loop {is} waiting{inside}"),
        (None, None) => format!("no handler {is} running"),
    }
}

/// The innermost handler of a panic that was the thread's last act.
fn panicked(snapshot: &Snapshot) -> Option<Label> {
    let mut unwound = snapshot.events.iter().rev().take_while(|event| event.has_panicked);
    let mut innermost = unwound.next()?;
    for event in unwound {
        if event.began < innermost.began {
            break;
        }
        innermost = event;
    }
    Some((&snapshot.handlers.get(innermost.handler)?.names).into())
}
