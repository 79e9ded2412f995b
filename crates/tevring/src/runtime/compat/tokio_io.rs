//! tokio's I/O traits. On a stream, a write reports only bytes that the kernel has taken, and one
//! that is pending has taken none. Shutting down succeeds even if the peer has gone.

use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};

use crate::runtime::buffers::LARGEST_PIECE;
use crate::runtime::fs::File;
use crate::runtime::net::{Target, TcpStream, UnixStream};

impl Target for ReadBuf<'_> {
    #[inline]
    fn room(&mut self) -> usize {
        self.remaining()
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.remaining());
        self.put_slice(&bytes[..count]);
        count
    }

    #[allow(unsafe_code)]
    #[inline]
    fn receive(&mut self, socket: BorrowedFd<'_>) -> rustix::io::Result<usize> {
        // SAFETY: the kernel only writes bytes, and we claim no more than it has.
        unsafe {
            let count = recv(socket, self.unfilled_mut(), RecvFlags::DONTWAIT)?.0.0.len();
            self.assume_init(count);
            self.advance(count);
            Ok(count)
        }
    }
}

macro_rules! streams {
    ($($stream:ty),*) => {$(
        impl AsyncRead for $stream {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
                self.0.get()?.poll_read(cx, buffer).map_ok(drop)
            }
        }

        impl AsyncWrite for $stream {
            #[inline]
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                self.0.get()?.poll_write(cx, bytes)
            }

            #[inline]
            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, slices: &[io::IoSlice<'_>]) -> Poll<io::Result<usize>> {
                self.0.get()?.poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            #[inline]
            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.0.get()?.poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.0.get()?.poll_close(cx)
            }
        }
    )*};
}

streams!(TcpStream, &TcpStream, UnixStream, &UnixStream);

impl AsyncRead for File {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(LARGEST_PIECE));
        let count = ready!(File::poll_read(&self, cx, room))?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

/// See [`File`] for when the kernel has the bytes. Shutting down only flushes.
impl AsyncWrite for File {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.state()?.poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.state()?.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

/// A seek that has been started is made before any later call.
impl AsyncSeek for File {
    fn start_seek(self: Pin<&mut Self>, to: io::SeekFrom) -> io::Result<()> {
        self.state()?.start_seek(to)
    }

    fn poll_complete(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        self.state()?.poll_position(cx)
    }
}
