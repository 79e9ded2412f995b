//! Waking a loop from another thread or a signal handler.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU8, Ordering};

use super::fork::PrivateFd;
use super::{SysResult, notice};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

/// Ends a loop's wait. Ringing it costs a system call only while the loop sleeps.
#[derive(Debug)]
pub struct Bell {
    counter: PrivateFd,
    state: AtomicU8,
}

impl Bell {
    pub(crate) fn new() -> SysResult<Self> {
        Ok(Self { counter: notice::counter()?, state: AtomicU8::new(AWAKE) })
    }

    /// False in a forked child, where the bell does nothing.
    #[inline]
    pub fn is_ours(&self) -> bool {
        self.counter.is_ours()
    }

    /// Makes the loop look at its sources again before it sleeps on. Safe in a signal handler.
    #[inline]
    pub fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP && self.is_ours() {
            notice::raise(&self.counter);
        }
    }

    /// Announces a sleep. False if the bell has rung since the last one, so that the loop must not.
    #[inline]
    pub(crate) fn fall_asleep(&self) -> bool {
        let rung = self.state.swap(ASLEEP, Ordering::AcqRel) == RUNG;
        if rung {
            self.wake_up();
        }
        !rung
    }

    /// The loop must look at its sources between this and its next sleep.
    #[inline]
    pub(crate) fn wake_up(&self) {
        self.state.swap(AWAKE, Ordering::AcqRel);
    }

    pub(crate) fn acknowledge(&self) {
        notice::acknowledge(&self.counter);
    }

    pub(crate) fn raw_fd(&self) -> RawFd {
        self.counter.as_raw_fd()
    }
}
