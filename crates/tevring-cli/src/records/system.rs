//! What the kernel says of a process. Unlike a record, this can be believed.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A process that has not died.
#[derive(Clone, Copy)]
pub struct Status {
    /// It differs from the id that was asked for if that is a thread's.
    pub pid: u32,
    pub parent: u32,
    /// The saved user id, which stays the same while smbd acts as a client.
    pub user: u32,
    /// By a signal or a debugger.
    pub is_stopped: bool,
}

impl Status {
    pub fn of(pid: u32) -> Option<Self> {
        let text = read(pid, "status")?;
        let word = |name: &str, index: usize| {
            text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().nth(index)
        };
        let number = |name, index| word(name, index)?.parse::<u32>().ok();
        let state = word("State:", 0)?;
        // The first thread may end before the others.
        if matches!(state, "Z" | "X") && number("Threads:", 0)? <= 1 {
            return None;
        }
        Some(Self {
            pid: number("Tgid:", 0)?,
            parent: number("PPid:", 0)?,
            user: number("Uid:", 2)?,
            is_stopped: matches!(state, "T" | "t"),
        })
    }

    /// Whether a record of `owner`'s may speak for it. Root's may: a daemon gives root up late.
    pub fn accepts(self, owner: u32) -> bool {
        owner == self.user || owner == 0
    }
}

/// A process's name need not be UTF-8.
fn read(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into())
}

/// The user who is reading.
pub fn reader() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// A time on the records' clock that is not after the process's start.
pub fn earliest_start(pid: u32) -> Option<u64> {
    let stat = read(pid, "stat")?;
    let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    let started = ticks.saturating_mul(1_000_000_000 / rustix::param::clock_ticks_per_second());
    // The kernel's figure counts the time for which the machine was suspended.
    let awake = tevring::monitor::now();
    let since_boot = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.as_nanos() as u64;
    Some(started.saturating_sub(since_boot.saturating_sub(awake)))
}

/// Whether `pid` is one of `ancestors`, or descends from one.
pub fn descends_from(pid: u32, ancestors: &[u32]) -> bool {
    /// Ids that are reused during the walk could make a circle.
    const MOST_GENERATIONS: usize = 256;
    let line = std::iter::successors(Some(pid), |&pid| {
        (!ancestors.contains(&pid)).then(|| Status::of(pid))?.map(|status| status.parent)
    });
    line.take(MOST_GENERATIONS).any(|pid| ancestors.contains(&pid))
}
