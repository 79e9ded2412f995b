//! Descriptors that end tokio's wait.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::error::{Error, Result};
use crate::sys::fork::{Process, above_stdio};

pub(super) fn failure(what: &'static str, error: &io::Error) -> Error {
    Error::os(what, Errno::from_io_error(error).unwrap_or(Errno::IO))
}

/// Wakes a task each time that a descriptor turns readable.
pub(super) struct Edges {
    /// `None` only while it is dropped.
    fd: Option<AsyncFd<OwnedFd>>,
    process: Process,
}

/// A forked child shares tokio's epoll set, and would take the descriptor out of the parent's.
impl Drop for Edges {
    fn drop(&mut self) {
        std::mem::forget(self.fd.take_if(|_| !self.process.is_current()));
    }
}

impl Edges {
    #[allow(unsafe_code)]
    pub(super) fn new(fd: OwnedFd) -> Result<Self> {
        // SAFETY: an `OwnedFd` keeps its number open, and the same, for as long as it lives.
        let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
        let fd = fd.map_err(|error| failure("registering with tokio", &error.into()))?;
        Ok(Self { fd: Some(fd), process: Process::current() })
    }

    fn fd(&self) -> &AsyncFd<OwnedFd> {
        self.fd.as_ref().expect("it has not been dropped")
    }

    /// Asks to be woken by the next, and says whether one has come since the last call.
    pub(super) fn take(&self, cx: &mut Context<'_>) -> Result<bool> {
        let mut has_come = false;
        while let Poll::Ready(ready) = self.fd().poll_read_ready(cx) {
            ready.map_err(|error| failure("waiting in tokio", &error))?.clear_ready();
            has_come = true;
        }
        Ok(has_come)
    }
}

/// Ends tokio's wait for the sake of our timers. Its own count whole milliseconds, and can be paused.
pub(super) struct Alarm {
    timer: Edges,
    rings_at: Option<Instant>,
}

impl Alarm {
    /// The same deadline, worked out again, differs by about this much.
    const TOLERANCE: Duration = Duration::from_micros(50);

    pub(super) fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags).and_then(above_stdio);
        let timer = timer.map_err(|errno| Error::os("timerfd_create", errno))?;
        Ok(Self { timer: Edges::new(timer)?, rings_at: None })
    }

    /// Has the task woken within `timeout`. An alarm that will ring sooner is left to.
    pub(super) fn set(&mut self, cx: &mut Context<'_>, timeout: Duration) -> Result<()> {
        self.timer.take(cx)?;
        let now = Instant::now();
        let latest = now + timeout + Self::TOLERANCE;
        if self.rings_at.is_some_and(|rings_at| now < rings_at && rings_at <= latest) {
            return Ok(());
        }
        let it_value =
            Timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(self.timer.fd().as_fd(), TimerfdTimerFlags::empty(), &once)
            .map_err(|errno| Error::os("timerfd_settime", errno))?;
        self.rings_at = Some(now + timeout);
        Ok(())
    }
}
