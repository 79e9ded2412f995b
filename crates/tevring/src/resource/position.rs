//! A file's position.
//!
//! The ring does not move it for I/O that it queues, as with `O_DIRECT`, nor after a transfer that
//! fails part-way. So we move it where the kernel has not, and keep it ourselves for a file that
//! has no number to seek by.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{OFlags, SeekFrom, seek, tell};
use rustix::io::fcntl_dupfd_cloexec;

use super::descriptor::{Inner, Kind};
use crate::sys::SysResult;
use crate::sys::file::ends_by;

impl Inner {
    /// The offset that a request for the ring must name, if the kernel's position is not in use.
    #[inline]
    pub(crate) fn own_position(&self) -> Option<u64> {
        (self.kind() == Kind::File && self.raw() < 0).then(|| self.own_position.get())
    }

    /// `None` for what cannot seek.
    #[inline]
    pub(crate) fn position(&self) -> Option<u64> {
        let kernels = || self.lend(|fd| tell(fd).ok())?;
        (self.kind() == Kind::File).then(|| self.own_position().or_else(kernels))?
    }

    fn set_position(&self, position: u64) -> bool {
        self.own_position.set(position);
        self.lend(|fd| seek(fd, SeekFrom::Start(position))).is_none_or(|sought| sought.is_ok())
    }

    /// The ring has moved `count` bytes at position `start`.
    pub(crate) fn advance(&self, start: u64, count: usize) {
        // Reading some files of `/proc` rightly leaves the position alone.
        let is_synthetic =
            || !self.is_unbuffered() && self.lend(|fd| ends_by(fd, start)) == Some(true);
        if count > 0 && self.position() == Some(start) && !is_synthetic() {
            self.set_position(start + count as u64);
        }
    }

    /// Moves the position past `len` bytes in one step, so that nobody who shares it writes there,
    /// and returns where they start. `None` if an append, or what cannot seek, has no need of that.
    pub(crate) fn reserve(&self, len: usize) -> Option<u64> {
        self.flags().filter(|flags| !flags.contains(OFlags::APPEND))?;
        self.lend(|fd| seek(fd, SeekFrom::Current(len as i64)))?.ok()?.checked_sub(len as u64)
    }

    /// Takes back `count` bytes that were read up to position `end`, unless the position has moved on.
    pub(crate) fn rewind(&self, end: u64, count: usize) -> bool {
        let start = end.checked_sub(count as u64).filter(|_| self.position() == Some(end));
        start.is_some_and(|start| self.set_position(start))
    }

    /// A seek has succeeded, so what was read before it is not to be put back.
    pub(crate) fn note_seek(&self, to: std::io::SeekFrom) {
        if to != std::io::SeekFrom::Current(0) && self.kind() == Kind::File {
            self.seeks.set(self.seeks.get().wrapping_add(1));
            self.unread.discard_data();
        }
    }

    /// Hands the position back to the kernel, now that `installed` is to share it.
    pub(crate) fn share_position(&self, installed: &OwnedFd) -> SysResult<()> {
        if let Some(position) = self.own_position() {
            self.set_number(fcntl_dupfd_cloexec(installed.as_fd(), 0)?);
            self.set_position(position);
        }
        Ok(())
    }
}
