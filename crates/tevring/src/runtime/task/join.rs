//! Waiting for a task's result.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, io, thread};

use async_task::{FallibleTask, Task};

/// A future whose panic becomes its output, and something to drop after it.
pub(super) struct Caught<F, G> {
    future: F,
    _guard: G,
}

impl<F, G> Caught<F, G> {
    pub(super) fn new(future: F, guard: G) -> Self {
        Self { future, _guard: guard }
    }
}

// An async block would do, but would hold the future twice.
impl<F: Future, G> Future for Caught<F, G> {
    type Output = thread::Result<F::Output>;

    #[allow(unsafe_code)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // SAFETY: the field is never moved, and this type has no Drop or Unpin of its own.
        let future = unsafe { self.map_unchecked_mut(|this| &mut this.future) };
        match catch_unwind(AssertUnwindSafe(|| future.poll(cx))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        }
    }
}

/// Awaits a task's result. As with a thread's handle, dropping it lets the task run on.
///
/// The result is then thrown away, even if it is an error.
pub struct JoinHandle<T> {
    task: Option<FallibleTask<thread::Result<T>>>,
    /// The error number, if no thread could be started for it.
    no_thread: Option<i32>,
}

impl<T> JoinHandle<T> {
    pub(super) fn new(task: Task<thread::Result<T>>) -> Self {
        Self { task: Some(task.fallible()), no_thread: None }
    }

    pub(super) fn cancelled() -> Self {
        Self { task: None, no_thread: None }
    }

    pub(super) fn without_thread(errno: i32) -> Self {
        Self { task: None, no_thread: Some(errno) }
    }

    /// Drops the task in place of its next poll. Blocking work that has begun runs to its end.
    pub fn abort(mut self) {
        self.task = None;
    }

    /// Whether awaiting it would return at once.
    pub fn is_finished(&self) -> bool {
        self.task.as_ref().is_none_or(FallibleTask::is_finished)
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.task.as_mut().map_or(Poll::Ready(None), |task| Pin::new(task).poll(cx)).map(|ended| {
            match ended {
                Some(result) => result.map_err(|panic| JoinError(Cause::Panic(Mutex::new(panic)))),
                None => Err(JoinError(self.no_thread.map_or(Cause::Dropped, |errno| {
                    Cause::NoThread(io::Error::from_raw_os_error(errno))
                }))),
            }
        })
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        self.task.take().into_iter().for_each(FallibleTask::detach);
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish()
    }
}

/// A task that is aborted when this is dropped.
pub(in crate::runtime) struct Owned<T>(pub(in crate::runtime) Option<JoinHandle<T>>);

impl<T> Owned<T> {
    pub(super) fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(JoinHandle::abort);
    }
}

/// Why a task has no result: it panicked, or was dropped unfinished.
pub struct JoinError(Cause);

enum Cause {
    // The mutex only makes it Sync, as errors should be.
    Panic(Mutex<Box<dyn Any + Send>>),
    Dropped,
    NoThread(io::Error),
}

impl JoinError {
    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0, Cause::Panic(_))
    }

    /// Whether it was dropped unfinished: its context went, or it had none, or no thread could be had.
    pub fn is_cancelled(&self) -> bool {
        !self.is_panic()
    }

    /// The panic, for [`std::panic::resume_unwind`].
    pub fn into_panic(self) -> Option<Box<dyn Any + Send>> {
        let Cause::Panic(panic) = self.0 else { return None };
        Some(panic.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Panic(_) => f.write_str("the task panicked"),
            Cause::Dropped => f.write_str("the task was dropped unfinished, for want of a context"),
            Cause::NoThread(error) => write!(f, "no thread could be started for the task: {error}"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl std::error::Error for JoinError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let Cause::NoThread(error) = &self.0 else { return None };
        Some(error)
    }
}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        Self::other(error)
    }
}
