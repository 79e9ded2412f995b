//! Running a context to its end on a thread that tokio is using.

use crate::error::Result;

#[cfg(not(feature = "tokio"))]
#[inline(always)]
pub(super) fn blocking_in_tokio<T>(_has_tasks: bool, run: impl FnOnce() -> Result<T>) -> Result<T> {
    run()
}

/// Lifts tokio's budget, which nothing would renew before `run` returns. On a thread that runs
/// tokio's timers and sockets it refuses tasks, since one that awaited those would hang.
#[cfg(feature = "tokio")]
pub(super) fn blocking_in_tokio<T>(has_tasks: bool, run: impl FnOnce() -> Result<T>) -> Result<T> {
    use std::task::{Context, Poll, Waker};

    if has_tasks && is_on_tokio_worker() {
        let what = "waiting for tevring's tasks here would stop the tokio runtime that is calling";
        let advice = "await the future under tevring::tokio::block_on, or use spawn_blocking";
        return Err(crate::Error::new(crate::ErrorKind::Nested, what).advise(advice));
    }
    let unlimited = std::pin::pin!(tokio::task::coop::unconstrained(async { run() }));
    match unlimited.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("it awaits nothing"),
    }
}

/// Whether a runtime's timers and sockets may depend on this thread.
#[cfg(feature = "tokio")]
pub(crate) fn is_on_tokio_worker() -> bool {
    tokio::runtime::worker_index().is_some()
}
