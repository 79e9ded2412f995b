//! Waiting for any descriptor to be ready.
//!
//! Another task may get to the descriptor first, so make it non-blocking if it is shared.
//!
//! ```
//! use std::io::Write;
//!
//! let (reader, mut writer) = std::io::pipe()?;
//! writer.write_all(b"x")?;
//! tevring::block_on(tevring::io::readable(&reader))??;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::Poll;

use super::with_current;
use crate::callback::Wakers;
use crate::interest::Interest;

/// Waits until `fd` is ready for any of `interest`, and returns which.
pub async fn ready(fd: impl AsFd, interest: Interest) -> io::Result<Interest> {
    if interest.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "an empty interest can never be ready",
        ));
    }
    let state = Rc::new((Cell::new(None), RefCell::new(Wakers::default())));
    let theirs = state.clone();
    let _watch = with_current(|ctx| {
        ctx.watch_borrowed(&fd, interest, move |_, event| {
            event.cancel();
            theirs.0.set(Some(event.ready()));
            theirs.1.take().wake();
        })
    })??;
    poll_fn(|cx| {
        let evicted = state.1.borrow_mut().add(cx.waker());
        evicted.wake();
        state.0.get().map_or(Poll::Pending, |ready| Poll::Ready(Ok(ready)))
    })
    .await
}

/// Waits until a read from `fd` would not block.
pub async fn readable(fd: impl AsFd) -> io::Result<()> {
    ready(fd, Interest::READ).await.map(drop)
}

/// Waits until a write to `fd` would not block.
pub async fn writable(fd: impl AsFd) -> io::Result<()> {
    ready(fd, Interest::WRITE).await.map(drop)
}
