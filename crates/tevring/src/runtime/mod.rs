//! Async Rust, on the same context as callbacks. The crate's root re-exports these modules.

mod buffers;
pub(crate) mod compat;
pub mod cores;
pub mod fs;
pub mod io;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod macro_support;
pub mod net;
pub mod process;
pub mod signal;
pub mod task;
pub mod time;
mod turns;

use crate::callback::{Context, current};
use crate::error::{Error, ErrorKind};

/// Runs `work` on the context of the task that is being polled.
#[inline]
fn with_current<T>(work: impl FnOnce(&Context) -> T) -> std::io::Result<T> {
    current::with(work).ok_or_else(no_task)
}

#[cold]
fn no_task() -> std::io::Error {
    let error = Error::new(ErrorKind::Closed, "this needs a tevring task, and none is running");
    let advice = "call it within Context::block_on or Context::spawn, or to mix it with tokio's \
                  tasks, within tevring::tokio::block_on";
    error.advise(advice).into()
}

#[cold]
fn context_is_gone() -> std::io::Error {
    Error::new(ErrorKind::Closed, "the context has been dropped or cleared").into()
}
