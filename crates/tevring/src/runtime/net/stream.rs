//! The state of a TCP or Unix stream, which stays on its thread.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};

use super::reading::{Input, Target};
use super::writing::Output;
use crate::resource::descriptor::Descriptor;
use crate::runtime::turns::poll_allowance;

/// The socket is the last field, so that nothing watches it when it closes.
pub struct Stream {
    pub(super) input: Input,
    pub(super) output: Output,
    pub(super) fd: Descriptor,
}

impl Stream {
    pub(super) fn new(fd: Descriptor) -> Self {
        Self { input: Input::default(), output: Output::default(), fd }
    }

    #[inline]
    pub(crate) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        target: &mut (impl Target + ?Sized),
    ) -> Poll<io::Result<usize>> {
        if target.room() == 0 {
            return poll_allowance(cx, 0).map(|()| Ok(0));
        }
        self.input.poll_read(&self.fd, cx, target)
    }

    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(crate) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.output.poll_write(&self.fd, cx, bytes)
    }

    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(crate) fn poll_write_vectored(
        &self,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.output.poll_write_vectored(&self.fd, cx, slices)
    }

    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output.poll_flush(&self.fd, cx)
    }

    /// A trait's way to close. The peer may leave at any moment, and as in tokio that is no error here.
    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    pub(crate) fn poll_close(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        std::task::ready!(self.output.poll_idle(&self.fd, cx))?;
        Poll::Ready(match self.shut_down_now(Shutdown::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
            result => result,
        })
    }

    pub(super) fn shut_down_now(&self, how: Shutdown) -> io::Result<()> {
        let how = match how {
            Shutdown::Read => rustix::net::Shutdown::Read,
            Shutdown::Write => rustix::net::Shutdown::Write,
            Shutdown::Both => rustix::net::Shutdown::Both,
        };
        super::lend(&self.fd, |fd| rustix::net::shutdown(fd, how))
    }

    /// The socket, and the bytes that had been read ahead. It must have been flushed.
    pub(super) fn into_std<T: From<OwnedFd>>(self) -> io::Result<(T, Vec<u8>)> {
        self.output.collect();
        let ahead = self.input.collect(&self.fd)?;
        // The socket gives an error only once, and we may have taken it.
        self.fd.unless_broken(Ok(0))?;
        Ok((super::release(self.fd)?, ahead))
    }
}
