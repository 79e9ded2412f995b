//! Both families of I/O traits, for pipes and the standard streams. A pending call has taken nothing.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::runtime::fs::File;
use crate::runtime::io::methods::Handle;
use crate::runtime::io::{PipeReader, PipeWriter, Stderr, Stdin, Stdout};
use crate::runtime::process::{ChildStderr, ChildStdin, ChildStdout};
use crate::runtime::turns::poll_allowance;

/// The file, for a call that counts against the task's allowance even if it fails.
fn poll_file<'a>(
    handle: &'a mut impl Handle,
    cx: &mut Context<'_>,
) -> Poll<io::Result<&'a mut File>> {
    let file = handle.file();
    if file.is_err() {
        ready!(poll_allowance(cx, 0));
    }
    Poll::Ready(file)
}

macro_rules! readers {
    ($($reader:ty),*) => {$(
        #[cfg(feature = "futures-io")]
        impl futures_io::AsyncRead for $reader {
            fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
                futures_io::AsyncRead::poll_read(Pin::new(ready!(poll_file(&mut self.0, cx))?), cx, buffer)
            }
        }

        #[cfg(feature = "tokio")]
        impl tokio::io::AsyncRead for $reader {
            fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut tokio::io::ReadBuf<'_>) -> Poll<io::Result<()>> {
                tokio::io::AsyncRead::poll_read(Pin::new(ready!(poll_file(&mut self.0, cx))?), cx, buffer)
            }
        }
    )*};
}

macro_rules! writers {
    ($family:path, $shutdown:ident) => {
        writers!($family, $shutdown: PipeWriter, ChildStdin, Stdout, Stderr);
    };
    ($family:path, $shutdown:ident: $($writer:ty),*) => {$(
        impl $family for $writer {
            fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                ready!(poll_file(&mut self.0, cx))?.state()?.poll_write(cx, bytes)
            }

            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.0.poll_flush(cx)
            }

            fn $shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.0.poll_shutdown(cx)
            }
        }
    )*};
}

readers!(PipeReader, ChildStdout, ChildStderr, Stdin);
#[cfg(feature = "futures-io")]
writers!(futures_io::AsyncWrite, poll_close);
#[cfg(feature = "tokio")]
writers!(tokio::io::AsyncWrite, poll_shutdown);
