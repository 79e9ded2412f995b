//! Reading a file at once, where that cannot wait for a disk.

#![allow(unsafe_code)]

use rustix::io::Errno;

use super::buffer::{Buffer, Room};
use super::descriptor::{Descriptor, Inner, Kind};
use crate::sys::call::{Span, SystemCall, address};
use crate::sys::medium::{Medium, is_unswapped, note_nowait_refused};

/// The most that is copied in one call on the loop's thread.
pub(crate) const LARGEST_AT_ONCE: usize = 1 << 20;

impl Descriptor {
    /// Fills `buffer`, or its first MiB, from `offset` if that cannot wait. Gives the count, and
    /// whether the file ends there.
    #[doc(hidden)]
    #[inline]
    pub fn read_at_once(&self, buffer: &mut Buffer, offset: u64) -> Option<(usize, bool)> {
        let (start, room) = buffer.room();
        let room = room.min(LARGEST_AT_ONCE);
        // SAFETY: the span is the buffer's room, of which the kernel fills `count` bytes.
        unsafe {
            let count = self.0.read_cached_into(&[[address(start), room]], Some(offset))?;
            buffer.filled(count);
            Some((count, count < room))
        }
    }
}

impl Inner {
    /// What `read`, or `pread` at `offset`, would give. If that might wait or fail, it gives
    /// `None` and has taken nothing. Without an offset, a count may be short before the file's end.
    #[inline]
    pub(crate) fn read_cached(&self, target: &mut [u8], offset: Option<u64>) -> Option<usize> {
        // SAFETY: the span is the slice.
        unsafe { self.read_cached_into(&[[address(target.as_mut_ptr()), target.len()]], offset) }
    }

    /// The same, appending up to `most` bytes as far as `target` has room.
    pub(crate) fn append_cached(
        &self,
        target: &mut Vec<u8>,
        most: usize,
        offset: Option<u64>,
    ) -> Option<usize> {
        let room = target.spare_capacity_mut();
        // SAFETY: the span is spare capacity, of which the kernel fills `count` bytes.
        unsafe {
            let count = self
                .read_cached_into(&[[address(room.as_mut_ptr()), room.len().min(most)]], offset)?;
            target.set_len(target.len() + count);
            Some(count)
        }
    }

    /// # Safety
    ///
    /// The spans must be writable.
    #[inline]
    pub(crate) unsafe fn read_cached_into(
        &self,
        spans: &[Span],
        offset: Option<u64>,
    ) -> Option<usize> {
        let room: usize = spans.iter().map(|span| span[1]).sum();
        // With `O_DIRECT`, the flag would not keep the call from waiting for the device.
        if self.kind() != Kind::File
            || room > LARGEST_AT_ONCE
            || offset > Some(i64::MAX as u64)
            || self.is_unbuffered()
        {
            return None;
        }
        let read = |spans: &[Span], past: usize, flags: i32| {
            let offset = offset.map_or(usize::MAX, |offset| offset as usize + past);
            let arguments =
                [self.raw() as usize, address(spans), spans.len(), offset, 0, flags as usize];
            // SAFETY: our caller vouches for the spans, and the other is the byte below.
            unsafe { SystemCall::new(libc::SYS_preadv2, arguments).make() }
        };
        let flags = match self.medium() {
            Medium::Disk => libc::RWF_NOWAIT,
            Medium::Memory => {
                let start = offset.or_else(|| self.position())?;
                self.lend(|fd| is_unswapped(fd, start, room as u64))?.then_some(0)?
            }
            Medium::DiskWithoutNowait | Medium::MayBeFuse | Medium::Other => return None,
        };
        let count = match read(spans, 0, flags) {
            // What a read at the position has taken cannot be put back, since others may share that.
            Ok(count) if count == room || count == 0 || offset.is_none() => return Some(count),
            Err(Errno::OPNOTSUPP) => {
                self.medium.set(Some(Medium::DiskWithoutNowait));
                return self.lend(note_nowait_refused).and(None);
            }
            result => result.ok()?,
        };
        // A short count is the end of the file or of what is cached, and only another read tells.
        let mut byte = 0u8;
        (read(&[[address(&raw mut byte), 1]], count, flags) == Ok(0)).then_some(count)
    }
}
