//! What TCP and Unix streams share.

use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};

use super::reading::{Input, Target};
use super::writing::Output;
use crate::resource::descriptor::Descriptor;
use crate::runtime::turns::{allowance, poll_allowance};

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

    pub(super) async fn read_to_end(&self, target: &mut Vec<u8>) -> io::Result<usize> {
        let before = target.len();
        while poll_fn(|cx| self.poll_read(cx, target)).await? > 0 {}
        Ok(target.len() - before)
    }

    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    #[inline]
    pub(crate) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.output.poll_write(&self.fd, cx, bytes)
    }

    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    #[inline]
    pub(crate) fn poll_write_vectored(
        &self,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.output.poll_write_vectored(&self.fd, cx, slices)
    }

    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output.poll_flush(&self.fd, cx)
    }

    /// A trait's way to close. The peer may leave at any moment, and as in tokio that is no error here.
    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    pub(crate) fn poll_close(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        std::task::ready!(self.output.poll_idle(&self.fd, cx))?;
        Poll::Ready(match self.shut_down_now(Shutdown::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
            result => result,
        })
    }

    pub(super) async fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        match how {
            Shutdown::Read => allowance().await,
            Shutdown::Write | Shutdown::Both => self.output.flush(&self.fd).await?,
        }
        self.shut_down_now(how)
    }

    fn shut_down_now(&self, how: Shutdown) -> io::Result<()> {
        let how = match how {
            Shutdown::Read => rustix::net::Shutdown::Read,
            Shutdown::Write => rustix::net::Shutdown::Write,
            Shutdown::Both => rustix::net::Shutdown::Both,
        };
        super::lend(&self.fd, |fd| rustix::net::shutdown(fd, how))
    }

    /// The socket, and the bytes that had been read ahead.
    pub(super) async fn into_std<T: From<OwnedFd>>(self) -> io::Result<(T, Vec<u8>)> {
        self.output.flush(&self.fd).await?;
        self.output.collect();
        let ahead = self.input.collect(&self.fd)?;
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
                self.0.input.read_exact(&self.0.fd, buffer).await
            }

            /// Like `read`, but gives the bytes in the buffer that they arrived in, which saves a
            /// copy. `None` is the end of the stream.
            ///
            /// ```
            /// use tevring::net::UnixStream;
            ///
            /// tevring::block_on(async {
            ///     let (client, server) = UnixStream::pair()?;
            ///     client.write_all_owned("ping").await?;
            ///     client.shutdown(std::net::Shutdown::Write).await?;
            ///     while let Some(buffer) = server.read_buffer().await? {
            ///         server.write_all_owned(buffer).await?;
            ///     }
            ///     assert_eq!(client.read_buffer().await?.as_deref(), Some(&b"ping"[..]));
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn read_buffer(&self) -> io::Result<Option<crate::Buffer>> {
                std::future::poll_fn(|cx| self.0.input.poll_buffer(&self.0.fd, cx)).await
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

            /// Like `write`, but takes the bytes from up to 1,024 slices in turn, in one system call.
            ///
            /// ```
            /// use std::io::IoSlice;
            ///
            /// tevring::block_on(async {
            ///     let (client, _server) = tevring::net::UnixStream::pair()?;
            ///     let mut rest = &mut [IoSlice::new(b"head"), IoSlice::new(b"body")][..];
            ///     while !rest.is_empty() {
            ///         let count = client.write_vectored(rest).await?;
            ///         IoSlice::advance_slices(&mut rest, count);
            ///     }
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn write_vectored(&self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
                self.0.output.write_vectored(&self.0.fd, slices).await
            }

            /// Hands all of `bytes` to the kernel, in pieces of 256 KiB that no other write splits.
            ///
            /// If this is dropped, the piece under way goes on for as long as the stream lives.
            #[inline]
            pub async fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
                self.0.output.write_all(&self.0.fd, bytes).await
            }

            /// Like `write_all`, but takes the buffer, which saves a copy, and gives it back.
            ///
            /// The whole buffer is one piece: no other write splits it. If this is dropped, it is
            /// either not sent at all, or goes on for as long as the stream lives.
            pub async fn write_all_owned<B: crate::op::Source>(&self, buffer: B) -> io::Result<B> {
                self.0.output.write_all_owned(&self.0.fd, buffer).await
            }

            /// Sends a range of a file, and returns how much that was: less only if the file ends first.
            ///
            /// It leaves the file's position alone, and the loop never waits for the disk. Another
            /// task's write may come between its pieces, and if it is dropped, it may have sent the
            /// start of the range. The kernel may send the file's cached pages themselves, so a
            /// change to the file can show in bytes that the peer has yet to read.
            ///
            /// ```
            /// use tevring::{fs::File, net::UnixStream};
            ///
            /// tevring::block_on(async {
            ///     let (server, client) = UnixStream::pair()?;
            ///     let program = File::open("/proc/self/exe").await?;
            ///     assert_eq!(server.send_file(&program, 1..4).await?, 3);
            ///     assert_eq!(client.read_buffer().await?.as_deref(), Some(&b"ELF"[..]));
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            #[doc(alias = "sendfile")]
            pub async fn send_file(
                &self,
                file: &crate::runtime::fs::File,
                range: std::ops::Range<u64>,
            ) -> io::Result<u64> {
                super::send_file::send_file(&self.0.output, &self.0.fd, file, range).await
            }

            /// Waits for a piece that another `write_all`, perhaps a dropped one, has under way.
            /// What has been reported as written needs no flush.
            pub async fn flush(&self) -> io::Result<()> {
                self.0.output.flush(&self.0.fd).await
            }

            /// Shuts down one or both directions, after what has been written.
            pub async fn shutdown(&self, how: std::net::Shutdown) -> io::Result<()> {
                self.0.shutdown(how).await
            }
        }
    };
}
pub(super) use stream_methods;
