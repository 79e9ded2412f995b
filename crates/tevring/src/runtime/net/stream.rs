//! What TCP and Unix streams share.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use super::writing::Output;
use crate::callback::Awaited;
use crate::op::{RecvMany, Shot};
use crate::resource::buffer::Buffer;
use crate::resource::descriptor::Descriptor;
use crate::runtime::turns::poll_allowance;
use crate::runtime::{context_is_gone, with_current};

#[derive(Default)]
struct Input {
    /// What a dropped `read_exact` had gathered. It comes first.
    returned: VecDeque<u8>,
    /// A buffer that is partly read, and how far.
    current: Option<(Buffer, usize)>,
    receiving: Option<Awaited>,
}

pub(crate) struct Stream {
    input: RefCell<Input>,
    pub(super) output: Output,
    pub(super) fd: Descriptor,
}

impl Stream {
    pub(super) fn new(fd: Descriptor) -> Self {
        Self { input: RefCell::default(), output: Output::default(), fd }
    }

    /// Shows `take` the next bytes, of which it says how many it took. None means the end.
    #[inline]
    pub(crate) fn poll_take(
        &self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<io::Result<usize>> {
        let input = &mut *self.input.borrow_mut();
        if !input.returned.is_empty() {
            let count = take(input.returned.as_slices().0);
            input.returned.drain(..count);
            input.returned.shrink_to(input.returned.len() * 2);
            return Poll::Ready(Ok(count));
        }
        let (buffer, start) = match input.current.take() {
            Some(current) => current,
            None => match ready!(self.poll_buffer(cx, &mut input.receiving))? {
                Some(buffer) => (buffer, 0),
                None => return Poll::Ready(Ok(0)),
            },
        };
        let count = take(&buffer[start..]);
        input.current = (start + count < buffer.len()).then_some((buffer, start + count));
        Poll::Ready(Ok(count))
    }

    #[inline]
    fn poll_buffer(
        &self,
        cx: &mut Context<'_>,
        receiving: &mut Option<Awaited>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        let awaited = match receiving {
            Some(awaited) => awaited,
            None => receiving.insert(with_current(|ctx| {
                ctx.stream_pool().map(|pool| {
                    Awaited::operation(ctx, RecvMany::new(&self.fd, pool).reading_ahead())
                })
            })??),
        };
        let end = loop {
            match ready!(awaited.poll_shot::<RecvMany>(cx.waker())) {
                Some(Shot::Item(buffer)) => return Poll::Ready(Ok(Some(buffer))),
                Some(Shot::Stalled(_)) => {}
                Some(Shot::End(end)) => break end,
                None => break Err(context_is_gone()),
            }
        };
        *receiving = None;
        end?;
        Poll::Ready(self.fd.unless_broken(Ok(0)).map(|_| None).map_err(Into::into))
    }

    #[inline]
    pub(crate) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        target: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if target.is_empty() {
            return poll_allowance(cx, 0).map(|()| Ok(0));
        }
        self.poll_take(cx, |bytes| {
            let count = bytes.len().min(target.len());
            target[..count].copy_from_slice(&bytes[..count]);
            count
        })
    }

    pub(super) async fn read_exact(&self, target: &mut [u8]) -> io::Result<()> {
        /// Puts back what it has, unless that is everything.
        struct Gathered<'a>(&'a Stream, &'a mut [u8], usize);
        impl Drop for Gathered<'_> {
            fn drop(&mut self) {
                let Self(stream, target, filled) = self;
                if (1..target.len()).contains(filled) {
                    let mut input = stream.input.borrow_mut();
                    input.returned.extend(&target[..*filled]);
                    input.returned.rotate_right(*filled);
                    let other_readers = input.receiving.as_ref().map(Awaited::take_wakers);
                    drop(input);
                    other_readers.unwrap_or_default().wake();
                }
            }
        }
        if target.is_empty() {
            crate::runtime::turns::allowance().await;
        }
        let mut gathered = Gathered(self, target, 0);
        while gathered.2 < gathered.1.len() {
            match poll_fn(|cx| self.poll_read(cx, &mut gathered.1[gathered.2..])).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => gathered.2 += count,
            }
        }
        Ok(())
    }

    pub(super) async fn read_to_end(&self, target: &mut Vec<u8>) -> io::Result<usize> {
        let before = target.len();
        let mut append = |bytes: &[u8]| {
            target.extend_from_slice(bytes);
            bytes.len()
        };
        while poll_fn(|cx| self.poll_take(cx, &mut append)).await? > 0 {}
        Ok(target.len() - before)
    }

    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    #[inline]
    pub(crate) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.output.poll_write(&self.fd, cx, bytes)
    }

    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output.poll_flush(&self.fd, cx)
    }

    pub(crate) fn poll_shutdown(
        &self,
        cx: &mut Context<'_>,
        how: Shutdown,
    ) -> Poll<io::Result<()>> {
        match how {
            Shutdown::Read => ready!(poll_allowance(cx, 0)),
            Shutdown::Write | Shutdown::Both => ready!(self.poll_flush(cx))?,
        }
        let how = match how {
            Shutdown::Read => rustix::net::Shutdown::Read,
            Shutdown::Write => rustix::net::Shutdown::Write,
            Shutdown::Both => rustix::net::Shutdown::Both,
        };
        Poll::Ready(super::lend(&self.fd, |fd| rustix::net::shutdown(fd, how)))
    }

    /// The socket, and the bytes that had been read ahead.
    pub(super) async fn into_std<T: From<OwnedFd>>(self) -> io::Result<(T, Vec<u8>)> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.output.collect();
        let Input { returned, current, receiving } = self.input.take();
        let mut ahead = Vec::from(returned);
        current.into_iter().for_each(|(buffer, start)| ahead.extend(&buffer[start..]));
        receiving.into_iter().for_each(Awaited::collect);
        while let Some(received) = self.fd.0.leftovers.take_data(usize::MAX, || false) {
            ahead.extend(received?.bytes);
        }
        // The socket gives an error only once, and we may have taken it.
        self.fd.unless_broken(Ok(0))?;
        Ok((super::release(self.fd)?, ahead))
    }
}

/// Gives a type that wraps a [`Stream`] its methods.
macro_rules! stream_methods {
    ($stream:ident, $std:ty) => {
        super::socket_methods!($stream, |this| &this.0.fd);

        impl $stream {
            /// Takes over a socket of std's, blocking or not.
            pub fn from_std(stream: $std) -> io::Result<Self> {
                super::adopt(stream).map(Self::from_descriptor)
            }

            pub(super) fn from_descriptor(fd: crate::Descriptor) -> Self {
                Self(super::stream::Stream::new(fd))
            }

            /// Gives the socket back to std, with the bytes that had been received and not read.
            ///
            /// Fails if the connection has, so that a reset cannot pass for the end of the stream.
            pub async fn into_std(self) -> io::Result<($std, Vec<u8>)> {
                self.0.into_std().await
            }

            /// Reads what has arrived, waiting for at least one byte. 0 is the end of the stream.
            pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                std::future::poll_fn(|cx| self.0.poll_read(cx, buffer)).await
            }

            /// Fills `buffer`. If it fails or is dropped first, the bytes stay for the next read.
            pub async fn read_exact(&self, buffer: &mut [u8]) -> io::Result<()> {
                self.0.read_exact(buffer).await
            }

            /// Appends to `buffer` until the end of the stream, and returns how much.
            pub async fn read_to_end(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
                self.0.read_to_end(buffer).await
            }

            /// Hands the kernel as much as it has room for, up to 256 KiB, and returns how much.
            ///
            /// If this is dropped, that piece is either not sent at all or sent whole.
            pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
                self.0.output.write(&self.0.fd, bytes).await
            }

            /// Hands all of `bytes` to the kernel, in pieces of 256 KiB that no other write splits.
            ///
            /// If this is dropped, the piece under way goes on for as long as the stream lives.
            pub async fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
                self.0.output.write_all(&self.0.fd, bytes).await
            }

            /// Waits for a piece that another `write_all`, perhaps a dropped one, has under way.
            /// What has been reported as written needs no flush.
            pub async fn flush(&self) -> io::Result<()> {
                std::future::poll_fn(|cx| self.0.poll_flush(cx)).await
            }

            /// Shuts down one or both directions, after what has been written.
            pub async fn shutdown(&self, how: std::net::Shutdown) -> io::Result<()> {
                std::future::poll_fn(|cx| self.0.poll_shutdown(cx, how)).await
            }
        }
    };
}
pub(super) use stream_methods;
