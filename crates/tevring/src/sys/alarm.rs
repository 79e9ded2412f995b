//! One kernel timer that stands in for the timeouts of many waits.
//!
//! A wait with a timeout starts and cancels a timer, and a near one reprograms the hardware both
//! times. smbd sets one of 0.5 ms for each read or write, and nearly always ends the wait sooner. An
//! alarm is left running, so any wait that may last until it rings needs no timeout.

use std::cell::Cell;
use std::os::fd::{AsRawFd, RawFd};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::SysResult;
use super::fork::PrivateFd;
use crate::clock::{NEVER, Nanos};

const SECOND: Nanos = 1_000_000_000;
/// How late it may ring: what the kernel allows a timeout.
const SLACK: Nanos = 50_000;
/// It is set this much sooner, since two waits work out the same deadline a little differently.
const LEEWAY: Nanos = 10_000;

/// Setting it takes a system call, which is paid for in credit. So where it serves fewer than four
/// waits each time, it is set for only one wait in 64.
const PRICE: u16 = 64;
const FOR_A_WAIT_SERVED: u16 = PRICE / 4;
const MOST_CREDIT: u16 = 8 * PRICE;

/// A timerfd, which is readable from when it rings until it is set or stopped.
pub(super) struct Alarm {
    fd: PrivateFd,
    rings_at: Cell<Nanos>,
    credit: Cell<u16>,
}

impl Alarm {
    pub(super) fn new() -> SysResult<Self> {
        let fd = PrivateFd::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?)?;
        Ok(Self { fd, rings_at: Cell::new(NEVER), credit: Cell::new(2 * PRICE) })
    }

    pub(super) fn raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }

    /// Whether it will end a wait that begins `now` within `timeout`. It is set if that should pay.
    /// If the answer is no, it stays silent during that wait.
    #[inline(always)]
    pub(super) fn serves(&self, now: Nanos, timeout: Nanos) -> SysResult<bool> {
        let latest = now.saturating_add(timeout).saturating_add(SLACK);
        if latest != NEVER && (now..latest).contains(&self.rings_at.get()) {
            self.credit.set(MOST_CREDIT.min(self.credit.get() + FOR_A_WAIT_SERVED));
            return Ok(true);
        }
        self.set_or_silence(now, latest)
    }

    #[inline(never)]
    fn set_or_silence(&self, now: Nanos, latest: Nanos) -> SysResult<bool> {
        self.credit.set(MOST_CREDIT.min(self.credit.get() + 1));
        if latest != NEVER && self.credit.get() >= PRICE {
            self.start(latest - LEEWAY - now)?;
            self.rings_at.set(latest - LEEWAY);
            return Ok(true);
        }
        if self.rings_at.get() < latest {
            self.stop()?;
        }
        Ok(false)
    }

    /// Notes that it has rung, whatever the program's clock says.
    pub(super) fn heard(&self) {
        self.rings_at.set(Nanos::MIN);
    }

    pub(super) fn stop(&self) -> SysResult<()> {
        if self.rings_at.get() != NEVER {
            self.start(0)?;
            self.rings_at.set(NEVER);
        }
        Ok(())
    }

    /// By a gap, as a timeout is, since the program's clocks may be faked. Zero stops it.
    fn start(&self, gap: Nanos) -> SysResult<()> {
        self.credit.set(self.credit.get().saturating_sub(PRICE));
        let it_value = Timespec { tv_sec: gap / SECOND, tv_nsec: gap % SECOND };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &setting).map(drop)
    }
}
