//! Runs jobs in forked children, several at a time.
//!
//! The pool has no threads, so a child never inherits a lock that another thread holds.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, wait};
use rustix::stdio::{dup2_stderr, dup2_stdout};

use crate::process::{SKIPPED, describe, spawn_child};

pub(crate) type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Passed,
    Skipped(String),
    Failed(String),
}

pub(crate) struct Pool {
    width: usize,
    capture: bool,
    waiting: VecDeque<(String, Job)>,
    running: HashMap<Pid, (String, File)>,
    finished: HashMap<String, Outcome>,
}

impl Pool {
    pub(crate) fn new(width: usize, capture: bool) -> Self {
        Self {
            width: width.max(1),
            capture,
            waiting: VecDeque::new(),
            running: HashMap::new(),
            finished: HashMap::new(),
        }
    }

    pub(crate) fn add(&mut self, name: String, job: Job) {
        self.waiting.push_back((name, job));
    }

    /// Runs jobs, in the order they were added, until the named one has ended.
    pub(crate) fn outcome(&mut self, name: &str) -> Outcome {
        loop {
            if let Some(outcome) = self.finished.remove(name) {
                return outcome;
            }
            while self.running.len() < self.width
                && let Some((name, job)) = self.waiting.pop_front()
            {
                self.start(name, job);
            }
            self.reap();
        }
    }

    fn start(&mut self, name: String, job: Job) {
        let output = memfd_create("output", MemfdFlags::CLOEXEC).expect("memfd_create failed");
        let mut output = Some(File::from(output));
        // Or the job would inherit the progress dots of `--quiet`, and print them as its own.
        io::stdout().flush().expect("the output should be writable");
        let child = spawn_child(|| {
            // A job starts with none of the pool's descriptors.
            self.running.clear();
            if let Some(output) = output.take().filter(|_| self.capture) {
                dup2_stdout(&output).expect("dup2 failed");
                dup2_stderr(&output).expect("dup2 failed");
            }
            job();
        });
        let output = output.expect("only the child takes it");
        self.running.insert(child.0, (name, output));
    }

    fn reap(&mut self) {
        let (pid, status) = retry_on_intr(|| wait(WaitOptions::empty()))
            .expect("a job should be running")
            .expect("a blocking wait has a result");
        let Some((name, mut output)) = self.running.remove(&pid) else {
            return;
        };
        let mut bytes = Vec::new();
        output.rewind().expect("a memfd can seek");
        output.read_to_end(&mut bytes).expect("a memfd can be read");
        let text = String::from_utf8_lossy(&bytes);
        let status = ExitStatus::from_raw(status.as_raw());
        let outcome = match status.code() {
            Some(0) => Outcome::Passed,
            Some(SKIPPED) => Outcome::Skipped(text.trim().into()),
            _ => Outcome::Failed(format!("the trial {}\n{}", describe(status), text.trim())),
        };
        self.finished.insert(name, outcome);
    }
}
