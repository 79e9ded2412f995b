//! Moving bytes to a socket by reference to their pages, without waiting.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::buffer::spare_capacity;
use rustix::fs::sendfile;
use rustix::io::{Errno, read, retry_on_intr};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use super::call::without_sigpipe;
use super::fork::PrivateFd;
use super::{SysResult, check};

/// Repeats `send`, which is told how much is left, and gives the count and any error that ended it.
///
/// These calls send in parts. If a later part fails they report only a count, although they have
/// raised `SIGPIPE` or used up the socket's error. The next call then fails, and so tells of it.
fn send_all(len: usize, mut send: impl FnMut(usize) -> SysResult<usize>) -> (usize, Option<Errno>) {
    let mut sent = 0;
    let result = without_sigpipe(|| {
        while sent < len
            && let count @ 1.. = retry_on_intr(|| send(len - sent))?
        {
            sent += count;
        }
        Ok(sent)
    });
    (sent, result.err())
}

/// Sends the start of a range of a local file, as far as that is in memory and a non-blocking
/// socket has room for it.
pub(crate) fn send_cached(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    range: Range<u64>,
) -> (usize, Option<Errno>) {
    let Ok(len @ 1..) = cached_len(file, range.clone()) else { return (0, None) };
    let mut offset = range.start;
    send_all(len, |left| sendfile(socket, file, Some(&mut offset), left))
}

/// How much of the start of a range is known to be in memory, up to 512 pages.
fn cached_len(file: BorrowedFd<'_>, range: Range<u64>) -> SysResult<usize> {
    const NOWHERE: u64 = 1 << 62;
    // SAFETY: this reads a constant of the process's.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (skipped, len) = (range.start as usize % page, (range.end - range.start) as usize);
    // Whoever neither owns a file nor may write to it is told that every page is in memory, so we
    // must see one that is not. The page after the range is often past the end of the file.
    let asked = ((skipped + len).div_ceil(page) + 1).min(MOST_PAGES);
    let cached = cached_pages(file, range.start - skipped as u64, asked, page)?;
    let is_true = cached < asked || cached_pages(file, NOWHERE, 1, page)? == 0;
    Ok(if is_true { (cached * page).saturating_sub(skipped).min(len) } else { 0 })
}

const MOST_PAGES: usize = 512;

/// How many of `count` pages in a row `mincore` says are in memory.
///
/// `cachestat` would be cheaper, but also counts the pages that the disk has yet to fill.
fn cached_pages(file: BorrowedFd<'_>, start: u64, count: usize, page: usize) -> SysResult<usize> {
    let (pages, len) = (&mut [0_u8; MOST_PAGES][..count], count * page);
    // SAFETY: a new mapping overlaps nothing and is never touched, and `pages` has a byte for each page.
    unsafe {
        let map = mmap(ptr::null_mut(), len, ProtFlags::empty(), MapFlags::PRIVATE, file, start)?;
        let asked = check(libc::mincore(map, len, pages.as_mut_ptr()));
        munmap(map, len).and(asked)?;
    }
    Ok(pages.iter().take_while(|&&state| state & 1 != 0).count())
}

/// What bytes pass through between two sockets.
pub(crate) struct Pipe {
    reader: PrivateFd,
    writer: PrivateFd,
}

impl Pipe {
    /// The most that it is filled with.
    pub(crate) const SIZE: usize = 256 << 10;

    pub(crate) fn new() -> SysResult<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A smaller one only takes more calls.
        let _ = fcntl_setpipe_size(&writer, Self::SIZE);
        Ok(Self { reader: PrivateFd::new(reader)?, writer: PrivateFd::new(writer)? })
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.reader.is_ours()
    }

    /// Takes what a non-blocking socket has received.
    pub(crate) fn fill(&self, socket: BorrowedFd<'_>) -> SysResult<usize> {
        splice(socket, None, &self.writer, None, Self::SIZE, SpliceFlags::NONBLOCK)
    }

    /// Sends as many of the `len` bytes that it holds as a non-blocking socket has room for.
    pub(crate) fn send(&self, socket: BorrowedFd<'_>, len: usize) -> (usize, Option<Errno>) {
        send_all(len, |left| splice(&self.reader, None, socket, None, left, SpliceFlags::NONBLOCK))
    }

    /// Takes out the `len` bytes that it holds.
    pub(crate) fn drain(&self, len: usize) -> SysResult<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            read(&self.reader, spare_capacity(&mut bytes))?;
        }
        Ok(bytes)
    }
}
