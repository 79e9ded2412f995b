//! What TCP and Unix streams share.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SendFlags;

use crate::callback::Awaited;
use crate::op::{Operation, RecvMany, Send, Shot};
use crate::resource::buffer::Buffer;
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::{self, LARGEST_PIECE};
use crate::runtime::{context_is_gone, with_current};

/// How long a dropped stream goes on trying to send the piece that it had taken.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Input {
    /// What a dropped `read_exact` had gathered. It comes first.
    returned: VecDeque<u8>,
    /// A buffer that is partly read, and how far.
    current: Option<(Buffer, usize)>,
    receiving: Option<Awaited>,
}

/// A send that outlives its future and its stream, since half a piece would tear the stream.
#[derive(Default)]
struct Output {
    sending: RefCell<Option<Awaited>>,
    /// Every writer must hear of a failure, not just the one that collects it.
    failure: Cell<Option<i32>>,
}

impl Drop for Output {
    fn drop(&mut self) {
        self.sending.take().into_iter().for_each(|sending| sending.detach(LINGER.into()));
    }
}

pub(crate) struct Stream {
    input: RefCell<Input>,
    output: Output,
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
                    Awaited::operation(ctx, RecvMany::new(&self.fd, pool).sparing_the_pool())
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
        Poll::Ready(end.map(|()| None))
    }

    #[inline]
    pub(crate) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        target: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if target.is_empty() {
            return Poll::Ready(Ok(0));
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

    /// Takes a piece of `bytes` once the previous one has gone. [`Stream::poll_flush`] waits for it.
    #[inline]
    pub(crate) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        let piece = &bytes[..bytes.len().min(LARGEST_PIECE)];
        let rest = &piece[self.send_at_once(piece)?..];
        if !rest.is_empty() {
            self.send(buffers::copy_of(rest))?;
        }
        Poll::Ready(Ok(piece.len()))
    }

    /// Sends what the socket has room for straight from the caller's memory, and returns how much.
    #[inline(always)]
    fn send_at_once(&self, piece: &[u8]) -> io::Result<usize> {
        if piece.is_empty() || !with_current(|ctx| ctx.may_send_at_once(&self.fd, piece.len()))? {
            return Ok(0);
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        match self.fd.with_fd(|fd| rustix::net::send(fd, piece, flags)) {
            Some(Ok(count)) => Ok(count),
            None | Some(Err(Errno::AGAIN | Errno::INTR)) => Ok(0),
            Some(Err(errno)) => {
                self.output.failure.set(Some(errno.raw_os_error()));
                Err(errno.into())
            }
        }
    }

    #[inline]
    fn send(&self, piece: Vec<u8>) -> io::Result<()> {
        self.output.sending.replace(Some(with_current(|ctx| {
            Awaited::operation(ctx, Send::new(&self.fd, piece))
        })?));
        Ok(())
    }

    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let finished = match &*self.output.sending.borrow() {
                Some(sending) => ready!(sending.poll_finished::<Send<Vec<u8>>>(cx.waker())),
                None => {
                    return Poll::Ready(
                        self.output
                            .failure
                            .get()
                            .map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno))),
                    );
                }
            };
            self.output.sending.take();
            match finished.ok_or_else(context_is_gone)?.into_output() {
                // It stopped short because of an error, which the rest will meet.
                (Ok(count), piece) if (1..piece.len()).contains(&count) => {
                    self.send(piece[count..].to_vec())?
                }
                (Ok(_), piece) => buffers::recycle(piece),
                // The parent's send is not ours to report again.
                (Err(error), _) if error.raw_os_error() == Some(libc::ECHILD) => {
                    return Poll::Ready(Err(error));
                }
                (Err(error), _) => {
                    self.output.failure.set(error.raw_os_error().or(Some(libc::EPIPE)))
                }
            }
        }
    }

    pub(super) async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let count = poll_fn(|cx| self.poll_write(cx, bytes)).await?;
        poll_fn(|cx| self.poll_flush(cx)).await.map(|()| count)
    }

    pub(crate) fn poll_shutdown(
        &self,
        cx: &mut Context<'_>,
        how: Shutdown,
    ) -> Poll<io::Result<()>> {
        if how != Shutdown::Read {
            ready!(self.poll_flush(cx))?;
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
        // The socket gives an error only once, and we may have taken it.
        let mut failure = poll_fn(|cx| self.poll_flush(cx)).await.err();
        let Input { returned, current, receiving } = self.input.take();
        let mut ahead = Vec::from(returned);
        current.into_iter().for_each(|(buffer, start)| ahead.extend(&buffer[start..]));
        receiving.into_iter().for_each(Awaited::collect);
        while let Some(leftover) = self.fd.0.leftovers.take_data(usize::MAX, || false) {
            match leftover {
                Ok(received) => ahead.extend(received.bytes),
                Err(errno) => failure = Some(errno.into()),
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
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

            /// Hands up to 256 KiB to the kernel, and returns how much.
            ///
            /// If this is dropped, that piece is either not sent at all or sent whole.
            pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
                self.0.write(bytes).await
            }

            /// Hands all of `bytes` to the kernel.
            pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
                while !bytes.is_empty() {
                    bytes =
                        &bytes[std::future::poll_fn(|cx| self.0.poll_write(cx, bytes)).await?..];
                }
                self.flush().await
            }

            /// Waits for a piece that a dropped write, or a write through a trait, had taken.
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
