//! Standard input and output, pipes, copying between streams, and waiting for any descriptor to be ready.
//!
//! Another task may get to a [`ready()`] descriptor first, so make it non-blocking if it is shared.
//!
//! ```
//! use std::io::Write;
//!
//! let (reader, mut writer) = std::io::pipe()?;
//! writer.write_all(b"x")?;
//! tevring::block_on(tevring::io::readable(&reader))??;
//! # Ok::<(), std::io::Error>(())
//! ```

pub(super) mod methods;
pub(super) mod pipe;
mod standard;
mod standard_files;

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

pub use pipe::{PipeReader, PipeWriter, pipe};
pub use standard::{Stderr, Stdin, Stdout, stderr, stdin, stdout};
// Not `Result`, which would hide the prelude's from a program that imports all of this module.
#[doc(no_inline)]
pub use std::io::{Error, ErrorKind, SeekFrom};
#[cfg(feature = "tokio")]
#[doc(no_inline)]
pub use tokio::io::{AsyncBufRead, AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};

pub use super::net::copying::{Connection, copy, copy_bidirectional};
use super::turns::allowance;
use super::with_current;
use crate::callback::Awaited;
use crate::engine::Ownership;
use crate::error;
use crate::interest::Interest;
use crate::sys::thread_bound::ThreadBound;

/// Waits until `fd` is ready for any of `interest`, and returns which.
///
/// Fails with [`Closed`](crate::ErrorKind::Closed) if the context is cleared or dropped meanwhile, or finds that
/// the descriptor has been closed.
pub async fn ready(fd: impl AsFd, interest: Interest) -> io::Result<Interest> {
    allowance().await;
    if interest.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "an empty interest can never be ready",
        ));
    }
    let number = fd.as_fd().as_raw_fd();
    let watch = |ctx: &_| Awaited::watch(ctx, number, Ownership::Borrowed, interest);
    let watch = ThreadBound::new(with_current(watch)??);
    let ready = poll_fn(|cx| watch.get()?.poll_ready(cx.waker()).map(io::Result::Ok));
    ready.await?.ok_or_else(|| {
        let what = "the context has been dropped or cleared, or the descriptor closed";
        error::Error::new(error::ErrorKind::Closed, what).into()
    })
}

/// Waits until a read from `fd` would not block.
pub async fn readable(fd: impl AsFd) -> io::Result<()> {
    ready(fd, Interest::READ).await.map(drop)
}

/// Waits until a write to `fd` would not block.
pub async fn writable(fd: impl AsFd) -> io::Result<()> {
    ready(fd, Interest::WRITE).await.map(drop)
}
