//! Reaping a child exactly once, and no other process.

use std::io;
use std::os::fd::AsFd;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};

use crate::sys::fork::{ForkSafe, PrivateFd, Process};
use crate::sys::worker_threads::{Job, Settings, WorkerThreads};

/// A child whose id may have become another process's: the program can reap it with `waitpid`, or
/// have the kernel do so by ignoring `SIGCHLD`.
#[derive(Debug)]
pub(super) struct Tracked {
    child: Child,
    /// Names the process for good. Before Linux 5.3, and in some sandboxes, there is none.
    pidfd: Option<Arc<PrivateFd>>,
    parent: u32,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Unreaped,
    Reaped(ExitStatus),
    /// Somebody else has reaped it, or we are a fork of its parent.
    NotOurs,
}

impl Tracked {
    pub(super) fn new(child: Child) -> Self {
        let pidfd =
            pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).and_then(PrivateFd::new);
        let (pidfd, parent) = (pidfd.ok().map(Arc::new), std::process::id());
        Self { child, pidfd, parent, state: State::Unreaped }
    }

    pub(super) fn id(&self) -> Option<u32> {
        (self.state == State::Unreaped).then(|| self.child.id())
    }

    pub(super) fn pidfd(&self) -> Option<Arc<PrivateFd>> {
        self.pidfd.clone().filter(|pidfd| pidfd.is_ours())
    }

    fn has_been_lost(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_gone = |pidfd: Arc<PrivateFd>| {
            matches!(waitid(WaitId::PidFd(pidfd.as_fd()), peek), Err(Errno::CHILD))
        };
        self.parent != std::process::id() || self.pidfd().is_some_and(is_gone)
    }

    pub(super) fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.state == State::Unreaped {
            self.state = match (!self.has_been_lost()).then(|| self.child.try_wait()) {
                Some(Ok(None)) => return Ok(None),
                Some(Ok(Some(status))) => State::Reaped(status),
                Some(Err(error)) if error.raw_os_error() != Some(libc::ECHILD) => {
                    return Err(error);
                }
                _ => State::NotOurs,
            };
            self.pidfd = None;
        }
        match self.state {
            State::Reaped(status) => Ok(Some(status)),
            _ => Err(Errno::CHILD.into()),
        }
    }

    /// Whether there is nothing left to reap.
    pub(super) fn has_ended(&mut self) -> bool {
        !matches!(self.try_wait(), Ok(None))
    }

    pub(super) fn kill(&mut self) -> io::Result<()> {
        match self.try_wait()? {
            Some(_) => Ok(()),
            None => self.child.kill(),
        }
    }
}

/// A child that nobody is going to wait for.
struct Orphan {
    child: Tracked,
    pause: Duration,
}

/// A thread that waited for one child could not see to the others, so it looks at each in turn.
impl Job for Orphan {
    fn run(&mut self) -> Option<Duration> {
        self.pause = (self.pause * 2).clamp(Duration::from_millis(1), Duration::from_secs(1));
        (!self.child.has_ended()).then_some(self.pause)
    }
}

const SETTINGS: Settings = Settings {
    name: "tevring-reaper",
    stack_size: Some(128 << 10),
    blocks_signals: true,
    idle_life: Some(Duration::from_secs(1)),
};

struct Reaper {
    process: Process,
    thread: Arc<WorkerThreads<Orphan>>,
    /// Those for which the thread could not be started.
    waiting: Vec<Tracked>,
}

static REAPER: ForkSafe<Option<Reaper>> = ForkSafe::new(None);

/// Has `child` reaped once it exits, whatever becomes of any context, and sees to those that could
/// not be handed over before.
pub(super) fn reap_later(child: Option<Tracked>) {
    let (thread, mut children) = REAPER.with(|reaper| {
        // The thread stayed in the parent, perhaps with its lock.
        std::mem::forget(reaper.take_if(|reaper| !reaper.process.is_current()));
        let start = || Reaper {
            process: Process::current(),
            thread: WorkerThreads::new(SETTINGS, 1),
            waiting: Vec::new(),
        };
        let reaper = reaper.get_or_insert_with(start);
        (reaper.thread.clone(), std::mem::take(&mut reaper.waiting))
    });
    children.extend(child);
    children.retain_mut(|child| !child.has_ended());
    if children.is_empty() {
        return;
    }
    let submitted = thread.submit(children.len(), |queue| {
        for child in children.drain(..) {
            queue.push(Orphan { child, pause: Duration::ZERO });
        }
    });
    if submitted.is_err() {
        REAPER.with(|reaper| reaper.as_mut().map(|reaper| reaper.waiting.append(&mut children)));
    }
}
