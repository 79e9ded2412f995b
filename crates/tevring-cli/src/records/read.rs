//! The only way in for a record: every text is printable from here on.

use std::io;

use serde::Serialize;
use tevring::monitor::{self, Found, Names, Snapshot};

use super::text::printable;
use crate::failure::Failure;

/// A record that could be read.
pub struct Record {
    pub path: String,
    /// The user who wrote it. Anybody can claim any process.
    pub owner: u32,
    pub snapshot: Snapshot,
}

/// A record or a folder that is left out.
#[derive(Serialize)]
pub struct Problem {
    pub path: String,
    /// The process that it claims.
    pub pid: Option<u32>,
    pub error: String,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}: {}", self.path, self.error)
    }
}

impl Record {
    /// Refuses it, because the process is `user`'s.
    pub fn into_false_claim(self, user: u32) -> Problem {
        let (pid, owner) = (self.snapshot.process, self.owner);
        let error = format!("the record is user {owner}'s, but process {pid} is user {user}'s");
        Problem { path: self.path, pid: Some(pid), error }
    }
}

/// Reads the records of the `wanted` processes, one at a time.
pub fn each(
    wanted: impl Fn(u32) -> bool,
    mut visit: impl FnMut(Result<Record, Problem>),
) -> Result<(), Failure> {
    match monitor::records(wanted, |found| visit(check(found))) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Failure::Failed(format!("cannot read {}: {error}", folder())))
        }
        _ => Ok(()),
    }
}

/// Where the records are looked for.
pub fn folder() -> String {
    printable(monitor::stats_folder().display())
}

fn check(found: Found) -> Result<Record, Problem> {
    let (path, pid) = (printable(found.path.display()), found.process);
    let error = match found.snapshot {
        Ok(mut snapshot) if pid == Some(snapshot.process) => {
            make_printable(&mut snapshot);
            return Ok(Record { path, owner: found.owner, snapshot });
        }
        Ok(_) => "the record is damaged: its name gives another process".into(),
        Err(error) => printable(error),
    };
    Err(Problem { path, pid, error })
}

fn make_printable(snapshot: &mut Snapshot) {
    let Snapshot { program, thread_name, running, loops, handlers, .. } = snapshot;
    let names = (handlers.iter_mut().map(|handler| &mut handler.names))
        .chain(running.iter_mut().filter_map(|frame| frame.names.as_mut()))
        .flat_map(|Names { name, location, .. }| [name, location]);
    let refusals = loops.iter_mut().filter_map(|it| it.refusal.as_mut());
    for text in names.chain(refusals).chain([program, thread_name]) {
        if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            *text = printable(&text);
        }
    }
}
