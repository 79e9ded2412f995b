//! Descriptors that turn readable to say "look again".

use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::SysResult;
use super::fork::PrivateFd;

/// An eventfd.
pub(crate) fn counter() -> SysResult<PrivateFd> {
    PrivateFd::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)
}

/// Makes an eventfd readable. It can only fail if it is readable already.
pub(crate) fn raise(counter: &PrivateFd) {
    let _ = rustix::io::write(counter, &1u64.to_ne_bytes());
}

/// A timer that never expires, but turns readable whenever the wall clock is set.
pub(crate) fn clock_steps() -> SysResult<PrivateFd> {
    let fd =
        timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
    let never = Itimerspec {
        it_interval: Timespec::default(),
        it_value: Timespec { tv_sec: libc::time_t::MAX as _, tv_nsec: 0 },
    };
    timerfd_settime(&fd, TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET, &never)?;
    PrivateFd::new(fd)
}

/// Makes either kind unreadable again. What the read returns does not matter.
pub(crate) fn acknowledge(notice: &PrivateFd) {
    let _ = rustix::io::read(notice, &mut [0; 8]);
}
