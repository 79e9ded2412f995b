//! Moving bytes to a socket by reference to their pages, without waiting.

use std::os::fd::BorrowedFd;

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, read, retry_on_intr};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use super::SysResult;
use super::call::without_sigpipe;
use super::fork::PrivateFd;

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
