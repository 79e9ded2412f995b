//! `ppoll` and `fstat`, on numbers that may no longer be open.

use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use rustix::io::Errno;

use super::{SysResult, Timespec, check, pointer_or_null};
use crate::clock::Nanos;
use crate::interest::{Condition, Interest};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct PollEntry(libc::pollfd);

impl PollEntry {
    pub(crate) fn new(fd: RawFd, mask: u32) -> Self {
        Self(libc::pollfd { fd, events: mask as i16, revents: 0 })
    }

    pub(crate) fn has_events(self) -> bool {
        self.0.revents != 0
    }

    /// `None` if the number is not open.
    pub(crate) fn condition(self) -> Option<Condition> {
        (self.0.revents & libc::POLLNVAL == 0)
            .then_some(Condition::from_events(self.0.revents as u16 as u32))
    }
}

/// Returns how many entries have events.
pub(crate) fn poll(entries: &mut [PollEntry], timeout: Nanos) -> SysResult<usize> {
    let (fds, count) = (entries.as_mut_ptr().cast(), entries.len() as libc::nfds_t);
    if timeout == 0 {
        // SAFETY: the entries are `count` pollfd records that we may write to.
        return check(unsafe { libc::poll(fds, count, 0) });
    }
    const { assert!(size_of::<Timespec>() == size_of::<libc::timespec>()) };
    let timeout = Timespec::from_timeout(timeout);
    // SAFETY: as above; the timeout is null or outlives the call.
    check(unsafe { libc::ppoll(fds, count, pointer_or_null(&timeout).cast(), std::ptr::null()) })
}

/// Whether `fd` is ready now for any of `interest`.
pub(crate) fn is_ready(fd: RawFd, interest: Interest) -> bool {
    !poll_one(fd, interest).ready_for(interest).is_empty()
}

/// The state of one descriptor now. One that is not open is ready for nothing.
pub(crate) fn poll_one(fd: RawFd, interest: Interest) -> Condition {
    let mut entry = [PollEntry::new(fd, interest.to_mask())];
    // After any other failure it counts as not ready, and the next wait asks again.
    while poll(&mut entry, 0) == Err(Errno::INTR) {}
    entry[0].condition().unwrap_or_default()
}

/// Tells the file behind a number from a later one. Eventfds and their kin all share one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// Stands for a file that cannot be examined, such as one on a dead network mount.
    const UNKNOWN: Self = Self { device: 0, inode: 0 };

    /// `None` if the number is not open.
    pub(crate) fn of(fd: RawFd) -> Option<Self> {
        let mut stat = MaybeUninit::<libc::stat64>::uninit();
        // SAFETY: the kernel checks the number, and writes only to `stat`.
        match check(unsafe { libc::fstat64(fd, stat.as_mut_ptr()) }) {
            Ok(_) => {
                // SAFETY: fstat succeeded, so it filled the record in.
                let stat = unsafe { stat.assume_init() };
                Some(Self { device: stat.st_dev as _, inode: stat.st_ino as _ })
            }
            Err(Errno::BADF) => None,
            Err(_) => Some(Self::UNKNOWN),
        }
    }

    pub(crate) fn is_behind(self, fd: RawFd) -> bool {
        Self::of(fd).is_some_and(|now| now == self || now == Self::UNKNOWN || self == Self::UNKNOWN)
    }
}
