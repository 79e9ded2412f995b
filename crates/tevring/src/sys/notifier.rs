//! Waking a loop from another thread or a signal handler.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Wake;

use super::fork::PrivateFd;
use super::{SysResult, notice};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const NOTIFIED: u8 = 2;

/// Ends a loop's wait. Notifying costs a system call only while the loop sleeps.
#[derive(Debug)]
pub struct Notifier {
    eventfd: PrivateFd,
    state: AtomicU8,
}

impl Notifier {
    pub(crate) fn new() -> SysResult<Self> {
        Ok(Self { eventfd: notice::counter()?, state: AtomicU8::new(AWAKE) })
    }

    /// False in a forked child, where the notifier does nothing.
    #[inline]
    pub fn is_ours(&self) -> bool {
        self.eventfd.is_ours()
    }

    /// Makes the loop look at its sources again before it sleeps on. Safe in a signal handler.
    #[inline]
    pub fn notify(&self) {
        if self.state.swap(NOTIFIED, Ordering::AcqRel) == ASLEEP && self.is_ours() {
            notice::raise(&self.eventfd);
        }
    }

    /// Announces a sleep. False if it was notified since the last one, so that the loop must not.
    #[inline]
    pub(crate) fn fall_asleep(&self) -> bool {
        let notified = self.state.swap(ASLEEP, Ordering::AcqRel) == NOTIFIED;
        if notified {
            self.wake_up();
        }
        !notified
    }

    /// The loop must look at its sources between this and its next sleep.
    #[inline]
    pub(crate) fn wake_up(&self) {
        self.state.swap(AWAKE, Ordering::AcqRel);
    }

    /// Like [`Notifier::wake_up`], and says whether it has been notified.
    pub(crate) fn take_notice(&self) -> bool {
        self.state.swap(AWAKE, Ordering::AcqRel) == NOTIFIED
    }

    pub(crate) fn acknowledge(&self) {
        notice::acknowledge(&self.eventfd);
    }

    pub(crate) fn raw_fd(&self) -> RawFd {
        self.eventfd.as_raw_fd()
    }
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}
