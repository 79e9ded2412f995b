//! Descriptors 0 to 2, which belong to the whole process.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// One of them.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Standard {
    Input = 0,
    Output = 1,
    Error = 2,
}

impl Standard {
    pub(crate) fn fd(self) -> BorrowedFd<'static> {
        // SAFETY: as std does, we take these to be open for the life of the process.
        unsafe { BorrowedFd::borrow_raw(self as i32) }
    }

    /// For a descriptor that is told to [keep it open](crate::Descriptor::keep_open).
    pub(crate) fn never_to_be_closed(self) -> OwnedFd {
        // SAFETY: it is open, as above, and the one caller never lets it close.
        unsafe { OwnedFd::from_raw_fd(self as i32) }
    }

    /// Whether its file may have an `F_SETLK` lock, which closing any descriptor for it would release.
    pub(crate) fn may_be_locked(self) -> bool {
        // SAFETY: the record is all integers, and zeroes mean the whole file. The call writes only to it.
        unsafe {
            let mut lock = libc::flock { l_type: libc::F_WRLCK as i16, ..std::mem::zeroed() };
            // Unlike F_GETLK, this sees the process's own locks.
            libc::fcntl(self.fd().as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock) != 0
                || lock.l_type != libc::F_UNLCK as i16
        }
    }
}
