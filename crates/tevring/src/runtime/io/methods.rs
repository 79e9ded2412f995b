//! The methods that pipes and the standard streams share. Each is a [`File`] underneath.

use std::io;
use std::task::{Context, Poll};

use crate::runtime::buffers::progress;
use crate::runtime::fs::File;
use crate::runtime::turns::allowance;

/// What a handle reads or writes.
pub(in crate::runtime) trait Handle {
    /// The file, on the calling task's context.
    fn file(&mut self) -> io::Result<&mut File>;

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.file()?.state()?.poll_flush(cx)
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

/// The file, for a call that counts against the task's allowance even if it fails.
pub(in crate::runtime) async fn file_of(handle: &mut impl Handle) -> io::Result<&mut File> {
    let file = handle.file();
    if file.is_err() {
        allowance().await;
    }
    file
}

pub(in crate::runtime) async fn read_to_end(
    file: &mut File,
    buffer: &mut Vec<u8>,
) -> io::Result<usize> {
    /// What a pipe holds by default.
    const LARGEST_READ: usize = 64 << 10;
    let (before, mut piece) = (buffer.len(), Vec::new());
    loop {
        // Room comes first, so that a lack of it loses nothing.
        buffer.try_reserve(1024)?;
        piece.resize((buffer.capacity() - buffer.len()).min(LARGEST_READ), 0);
        match file.read(&mut piece).await? {
            0 => return Ok(buffer.len() - before),
            count => buffer.extend_from_slice(&piece[..count]),
        }
    }
}

pub(in crate::runtime) async fn write_all(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    if bytes.is_empty() {
        allowance().await;
    }
    while !bytes.is_empty() {
        bytes = &bytes[progress(file.write_when_ready(bytes).await?)?..];
    }
    Ok(())
}

/// For types whose one field is a [`Handle`].
macro_rules! reader_methods {
    ($($reader:ty),*) => {$(
        impl $reader {
            /// Reads up to 256 KiB. 0 is the end. Dropping this loses nothing.
            pub async fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                $crate::runtime::io::methods::file_of(&mut self.0).await?.read(buffer).await
            }

            /// Appends all that is still to come to `buffer`, and returns how much that was. If
            /// this is dropped, what it has read is in `buffer`.
            pub async fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> std::io::Result<usize> {
                use $crate::runtime::io::methods::{file_of, read_to_end};
                read_to_end(file_of(&mut self.0).await?, buffer).await
            }
        }
    )*};
}

macro_rules! writer_methods {
    ($($writer:ty),*) => {$(
        impl $writer {
            /// Writes up to 256 KiB, and returns how much once the kernel has it. Without a reader it
            /// gives `BrokenPipe`, and raises no `SIGPIPE`.
            pub async fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                let file = $crate::runtime::io::methods::file_of(&mut self.0).await?;
                file.write_when_ready(bytes).await
            }

            /// Writes all of `bytes`. If this is dropped, a part may have been written.
            pub async fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
                use $crate::runtime::io::methods::{file_of, write_all};
                write_all(file_of(&mut self.0).await?, bytes).await
            }

            /// Waits until the kernel has all that was written through `AsyncWrite`, and reports
            /// its error.
            pub async fn flush(&mut self) -> std::io::Result<()> {
                use $crate::runtime::io::methods::Handle;
                std::future::poll_fn(|cx| self.0.poll_flush(cx)).await
            }

            /// Flushes. A pipe is then closed, so that its reader sees the end, and later writes give
            /// `BrokenPipe`. Standard output and error stay open.
            pub async fn shutdown(&mut self) -> std::io::Result<()> {
                use $crate::runtime::io::methods::Handle;
                std::future::poll_fn(|cx| self.0.poll_shutdown(cx)).await
            }
        }
    )*};
}

pub(in crate::runtime) use {reader_methods, writer_methods};
