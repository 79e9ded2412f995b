//! Awaiting an operation.

use std::future::poll_fn;
use std::io;

use crate::callback::{Awaited, current};
use crate::op::Operation;
use crate::runtime::turns::allowance;
use crate::runtime::{context_is_gone, no_task};
use crate::sys::thread_bound::ThreadBound;

/// Runs an [operation](crate::op) on the calling task's context, and gives its output.
///
/// Dropping the future abandons it, and loses as little as dropping a [`Pending`](crate::Pending).
///
/// ```
/// use tevring::{op, task};
///
/// let root = tevring::block_on(task::submit(op::Statx::path("/")))??;
/// assert!(root.is_dir());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If it is polled outside a task, or after its context has gone.
pub async fn submit<O: Operation>(mut operation: O) -> O::Output {
    if operation.end_at_once(|fd| current::with(|ctx| ctx.releases_if_usable_at_once(fd))?) {
        allowance().await;
        return operation.into_output();
    }
    run(operation).await.unwrap_or_else(|error| panic!("{error}"))
}

/// [`submit`], for callers that can report the lack of a context.
///
/// It submits at once, so that the future holds no operation, and is `Send`.
pub(in crate::runtime) fn run<O: Operation>(
    operation: O,
) -> impl Future<Output = io::Result<O::Output>> + Unpin + Send + Sync {
    let awaited = current::with(|ctx| ThreadBound::new(Awaited::operation(ctx, operation)));
    poll_fn(move |cx| {
        let awaited = awaited.as_ref().ok_or_else(no_task)?.get()?;
        let finished = awaited.poll_finished::<O>(cx.waker());
        finished.map(|finished| finished.map(O::into_output).ok_or_else(context_is_gone))
    })
}
