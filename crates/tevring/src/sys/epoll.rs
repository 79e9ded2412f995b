//! An epoll set, whose members are numbers that may no longer be open.

use std::cell::OnceCell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::epoll::{CreateFlags, create};
use rustix::io::Errno;

use super::alarm::Alarm;
use super::fork::PrivateFd;
use super::poll::{PollEntry, poll};
use super::{SysResult, Timespec, check, pointer_or_null, syscall};
use crate::clock::{NEVER, Nanos, uptime};
use crate::interest::Condition;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct EpollEvent(libc::epoll_event);

impl EpollEvent {
    pub(crate) const EMPTY: Self = Self(libc::epoll_event { events: 0, u64: 0 });

    #[inline]
    pub(crate) fn tag(self) -> u64 {
        self.0.u64
    }

    #[inline]
    pub(crate) fn condition(self) -> Condition {
        Condition::from_events(self.0.events)
    }
}

#[derive(Clone, Copy)]
#[repr(i32)]
pub(crate) enum Change {
    Add = libc::EPOLL_CTL_ADD,
    Modify = libc::EPOLL_CTL_MOD,
    Delete = libc::EPOLL_CTL_DEL,
}

/// Changes a member of the set `epoll`.
///
/// A member with an empty mask stays in the set, which lets a later change tell whether it was
/// closed. The kernel reports a hang-up unasked, so such a member is made one-shot.
pub(crate) fn control(
    epoll: BorrowedFd<'_>,
    change: Change,
    fd: RawFd,
    mask: u32,
    tag: u64,
) -> SysResult<()> {
    let events = if mask == 0 { libc::EPOLLONESHOT as u32 } else { mask };
    let mut event = libc::epoll_event { events, u64: tag };
    // SAFETY: the kernel checks both numbers, and only reads `event`.
    check(unsafe { libc::epoll_ctl(epoll.as_raw_fd(), change as i32, fd, &mut event) }).map(drop)
}

static PWAIT2_REFUSED: AtomicBool = AtomicBool::new(false);

/// No token has this tag.
const ALARM_TAG: u64 = 0;

pub(crate) struct Epoll {
    fd: PrivateFd,
    /// A member that only [`Epoll::wait`] knows of.
    alarm: OnceCell<Alarm>,
    may_use_pwait2: bool,
}

impl Epoll {
    pub(crate) fn new(may_use_pwait2: bool) -> SysResult<Self> {
        let fd = PrivateFd::new(create(CreateFlags::CLOEXEC)?)?;
        Ok(Self { fd, alarm: OnceCell::new(), may_use_pwait2 })
    }

    /// Spends a descriptor on making timed waits cheaper, and returns its number.
    pub(crate) fn open_alarm(&self) -> SysResult<RawFd> {
        let alarm = Alarm::new()?;
        control(self.as_fd(), Change::Add, alarm.raw_fd(), libc::POLLIN as u32, ALARM_TAG)?;
        Ok(self.alarm.get_or_init(|| alarm).raw_fd())
    }

    /// Keeps the alarm from ending a wait that something else makes on the set.
    #[inline(always)]
    pub(crate) fn stop_alarm(&self) -> SysResult<()> {
        self.alarm.get().map_or(Ok(()), Alarm::stop)
    }

    /// Whether `fd` is one of the set's own descriptors.
    pub(crate) fn owns(&self, fd: RawFd) -> bool {
        self.fd.as_raw_fd() == fd || self.alarm.get().is_some_and(|alarm| alarm.raw_fd() == fd)
    }

    /// Fills the start of `events`, and returns how many.
    #[inline(always)]
    pub(crate) fn wait(&self, events: &mut [EpollEvent], timeout: Nanos) -> SysResult<usize> {
        let alarm = self.alarm.get();
        let (start, served) = match alarm {
            Some(alarm) if timeout != 0 => {
                let now = uptime();
                (now, alarm.serves(now, timeout)?)
            }
            _ => (0, false),
        };
        let count = match timeout {
            0 => self.wait_millis(events, 0),
            _ if served || timeout == NEVER => self.wait_millis(events, -1),
            _ => self.wait_precisely(events, timeout),
        }?;
        match alarm {
            Some(alarm) if events.iter().take(count).any(|event| event.tag() == ALARM_TAG) => {
                self.wait_past(alarm, events, count, start.saturating_add(timeout))
            }
            _ => Ok(count),
        }
    }

    /// Hides the alarm's event. If there is no other, it waits on until `deadline`, or looks once more.
    #[cold]
    #[inline(never)]
    fn wait_past(
        &self,
        alarm: &Alarm,
        events: &mut [EpollEvent],
        count: usize,
        deadline: Nanos,
    ) -> SysResult<usize> {
        alarm.heard();
        if count > 1 {
            let at = events.iter().take_while(|event| event.tag() != ALARM_TAG).count();
            events.copy_within(at + 1..count, at);
            return alarm.stop().map(|()| count - 1);
        }
        let left = if deadline == NEVER { NEVER } else { (deadline - uptime()).max(0) };
        if left == 0 {
            alarm.stop()?;
        }
        self.wait(events, left)
    }

    #[inline(always)]
    fn wait_millis(&self, events: &mut [EpollEvent], millis: i32) -> SysResult<usize> {
        #[cfg(target_arch = "x86_64")]
        const CALL: libc::c_long = libc::SYS_epoll_wait;
        #[cfg(not(target_arch = "x86_64"))]
        const CALL: libc::c_long = libc::SYS_epoll_pwait;
        let (fd, buffer) = (self.fd.as_raw_fd() as usize, events.as_mut_ptr().expose_provenance());
        // SAFETY: the buffer has room for that many events, and there is no signal mask.
        unsafe { syscall(CALL, [fd, buffer, events.len(), millis as usize, 0, 0]) }
    }

    fn wait_precisely(&self, events: &mut [EpollEvent], timeout: Nanos) -> SysResult<usize> {
        if self.may_use_pwait2 && !PWAIT2_REFUSED.load(Ordering::Relaxed) {
            match pwait2(self.fd.as_raw_fd(), events, timeout) {
                Err(Errno::NOSYS | Errno::PERM | Errno::ACCESS) => {
                    PWAIT2_REFUSED.store(true, Ordering::Relaxed);
                }
                result => return result,
            }
        }
        match poll(&mut [PollEntry::new(self.fd.as_raw_fd(), libc::POLLIN as u32)], timeout)? {
            0 => Ok(0),
            _ => self.wait_millis(events, 0),
        }
    }
}

impl AsFd for Epoll {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn pwait2(epoll: RawFd, events: &mut [EpollEvent], timeout: Nanos) -> SysResult<usize> {
    let timeout = Timespec::from_timeout(timeout);
    let (buffer, room, timeout) = (events.as_mut_ptr(), events.len(), pointer_or_null(&timeout));
    // SAFETY: the buffer has room for that many events, the timeout outlives the call, and there
    // is no signal mask.
    check(unsafe {
        libc::syscall(libc::SYS_epoll_pwait2, epoll, buffer, room, timeout, 0usize, 0usize)
    })
}

/// A kernel that has the call gets as far as finding fault with its arguments.
pub(crate) fn has_pwait2() -> bool {
    matches!(pwait2(-1, &mut [EpollEvent::EMPTY], 0), Err(Errno::BADF | Errno::INVAL))
}
