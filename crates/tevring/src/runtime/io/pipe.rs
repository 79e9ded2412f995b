//! Pipes.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;

use super::methods::{Handle, reader_methods, writer_methods};
use crate::runtime::fs::File;
use crate::runtime::turns::poll_allowance;
use crate::runtime::with_current;

/// Makes a pipe, as [`std::io::pipe`] does.
///
/// Each end belongs to the context that first uses it, and until then may go to any thread. Neither
/// is made non-blocking, so one can be given to a child process: see [`process`](crate::process).
///
/// ```
/// let (mut reader, mut writer) = tevring::io::pipe()?;
/// tevring::block_on(async {
///     writer.write_all(b"hello").await?;
///     writer.shutdown().await?;
///     let mut text = Vec::new();
///     reader.read_to_end(&mut text).await?;
///     assert_eq!(text, b"hello");
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    Ok((PipeReader::from_std(reader)?, PipeWriter::from_std(writer)?))
}

/// The reading end of a [`pipe`].
#[derive(Debug)]
pub struct PipeReader(pub(in crate::runtime) PipeEnd);

/// The writing end of a [`pipe`].
#[derive(Debug)]
pub struct PipeWriter(pub(in crate::runtime) PipeEnd);

#[derive(Debug)]
pub(in crate::runtime) enum PipeEnd {
    Unused(OwnedFd),
    InUse(File, RawFd),
    Closed,
}

impl PipeEnd {
    pub(in crate::runtime) fn number(&self) -> RawFd {
        match self {
            Self::Unused(fd) => fd.as_raw_fd(),
            Self::InUse(_, number) => *number,
            Self::Closed => -1,
        }
    }

    pub(in crate::runtime) fn into_fd(self) -> io::Result<OwnedFd> {
        match self {
            Self::Unused(fd) => Ok(fd),
            Self::InUse(file, _) => file.into_fd(),
            Self::Closed => Err(Errno::PIPE.into()),
        }
    }
}

impl Handle for PipeEnd {
    fn file(&mut self) -> io::Result<&mut File> {
        if let Self::Unused(_) = self {
            with_current(|ctx| {
                let number = self.number();
                if let Self::Unused(fd) = std::mem::replace(self, Self::Closed) {
                    *self = Self::InUse(ctx.descriptor(fd).into(), number);
                }
            })?;
        }
        match self {
            Self::InUse(file, _) => Ok(file),
            _ => Err(Errno::PIPE.into()),
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::InUse(file, _) => file.state()?.poll_flush(cx),
            _ => poll_allowance(cx, 0).map(Ok),
        }
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Self::InUse(file, _) = self {
            file.state()?;
        }
        let flushed = ready!(self.poll_flush(cx));
        // Unlike a drop, this closes it before the loop's next wait.
        drop(std::mem::replace(self, Self::Closed).into_fd());
        Poll::Ready(flushed)
    }
}

/// For types whose one field is a [`PipeEnd`], each with its counterpart in std.
macro_rules! pipe_conversions {
    ($($end:ty: $std:ty),*) => {$(
        impl $end {
            /// Takes over std's. It never fails; the `Result` is for programs written for tokio.
            pub fn from_std(end: $std) -> std::io::Result<Self> {
                Ok(Self($crate::runtime::io::pipe::PipeEnd::Unused(end.into())))
            }

            /// Gives the descriptor back, with the flags that it had. Fails if it has been shut down,
            /// or is in use on another thread.
            pub fn into_owned_fd(self) -> std::io::Result<std::os::fd::OwnedFd> {
                self.0.into_fd()
            }
        }

        impl TryFrom<$end> for std::process::Stdio {
            type Error = std::io::Error;

            fn try_from(end: $end) -> std::io::Result<Self> {
                end.into_owned_fd().map(Self::from)
            }
        }

        /// The number is -1 once it has been shut down.
        impl std::os::fd::AsRawFd for $end {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.0.number()
            }
        }
    )*};
}
pub(in crate::runtime) use pipe_conversions;

pipe_conversions!(PipeReader: io::PipeReader, PipeWriter: io::PipeWriter);
reader_methods!(PipeReader);
writer_methods!(PipeWriter);
