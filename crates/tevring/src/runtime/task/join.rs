//! Waiting for a task's result.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, thread};

use async_task::FallibleTask;

use super::abort::{AbortHandle, BlockingState, Guard, Target, close_sockets};
use super::error::{Cause, JoinError};
use crate::callback::scheduler::{Metadata, Task, TaskId};

/// Runs destructors where a panic has nobody to go to, and async-task would abort the process.
/// The panic hook has reported it by then.
fn contain(destroy: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(destroy)) {
        // The payload's destructor may panic too, and so on without end.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
    }
}

/// A task's result, which is safe to drop unclaimed. `None` if the task was aborted.
pub(super) struct Outcome<T>(Option<thread::Result<T>>);

impl<T> Outcome<T> {
    fn into_result(mut self) -> Result<T, JoinError> {
        let result = self.0.take().ok_or(JoinError(Cause::Aborted))?;
        result.map_err(JoinError::from_panic)
    }
}

impl<T> Drop for Outcome<T> {
    fn drop(&mut self) {
        contain(|| self.0 = None);
    }
}

/// A future whose panic becomes its output, and something to drop after it.
pub(super) struct CatchUnwind<F, G> {
    future: ManuallyDrop<F>,
    /// Present while the future is. An `Option` of that would make every task a word larger.
    guard: Option<G>,
}

impl<F, G> CatchUnwind<F, G> {
    pub(super) fn new(future: F, guard: G) -> Self {
        Self { future: ManuallyDrop::new(future), guard: Some(guard) }
    }

    #[allow(unsafe_code)]
    fn drop_future(&mut self) {
        if let Some(_guard) = self.guard.take() {
            // SAFETY: the guard was there, so the future is; without it, it is never touched again.
            unsafe { ManuallyDrop::drop(&mut self.future) };
        }
    }
}

// An async block would do, but would hold the future twice.
impl<F: Future, G: Guard> Future for CatchUnwind<F, G> {
    type Output = Outcome<F::Output>;

    #[allow(unsafe_code)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // SAFETY: the future is never moved: it is only pinned again, or dropped in place.
        let this = unsafe { self.get_unchecked_mut() };
        let Some(guard) = &this.guard else { return Poll::Pending };
        if guard.is_aborted() {
            contain(|| this.drop_future());
            close_sockets();
            return Poll::Ready(Outcome(None));
        }
        // SAFETY: as above, and this type has no Unpin of its own.
        let poll = || unsafe { Pin::new_unchecked(&mut *this.future) }.poll(cx);
        let mut result = match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(poll) => Ok(ready!(poll)),
            Err(panic) => Err(panic),
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| this.drop_future())) {
            // The handle gets the first panic.
            let unwanted = if result.is_ok() {
                std::mem::replace(&mut result, Err(panic))
            } else {
                Err(panic)
            };
            contain(|| drop(unwanted));
        }
        Poll::Ready(Outcome(Some(result)))
    }
}

impl<F, G> Drop for CatchUnwind<F, G> {
    fn drop(&mut self) {
        contain(|| self.drop_future());
    }
}

/// Gives a future's output, or its panic.
pub(in crate::runtime) async fn catch_panic<F: Future>(future: F) -> thread::Result<F::Output> {
    CatchUnwind::new(future, ()).await.0.take().expect("nothing can abort it")
}

/// Awaits a task's result. As with a thread's handle, dropping it lets the task run on.
///
/// The result is then thrown away, even if it is an error or its destructor panics.
pub struct JoinHandle<T> {
    task: Option<FallibleTask<Outcome<T>, Metadata>>,
    place: Place,
}

/// Where a task runs.
enum Place {
    Context(TaskId),
    Thread(Arc<BlockingState>),
    /// No context would take it.
    Refused,
    /// No thread could be started, with this error number.
    Nowhere(i32),
}

impl<T> JoinHandle<T> {
    pub(super) fn new((task, id): (Task<Outcome<T>>, TaskId)) -> Self {
        Self { task: Some(task.fallible()), place: Place::Context(id) }
    }

    pub(super) fn on_thread(task: Task<Outcome<T>>, state: Arc<BlockingState>) -> Self {
        Self { task: Some(task.fallible()), place: Place::Thread(state) }
    }

    pub(super) fn cancelled() -> Self {
        Self { task: None, place: Place::Refused }
    }

    pub(super) fn without_thread(errno: i32) -> Self {
        Self { task: None, place: Place::Nowhere(errno) }
    }

    /// Whether a fork has left its thread behind.
    fn is_stranded(&self) -> bool {
        matches!(&self.place, Place::Thread(state) if !state.is_ours())
            && self.task.as_ref().is_some_and(|task| !task.is_finished())
    }

    /// Drops the task in place of its next poll. Blocking work that has begun runs to its end.
    ///
    /// An async `bind` on the same context waits for that, if the task holds its address. To wait
    /// for it yourself, abort through [`abort_handle`](Self::abort_handle) and await this handle.
    pub fn abort(mut self) {
        self.task = None;
    }

    /// A way to abort the task that any thread may use, and that leaves this handle to be awaited.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle(match &self.place {
            Place::Context(id) => id.find().map_or(Target::Ended, Target::Task),
            Place::Thread(state) => Target::Blocking(state.clone()),
            Place::Refused | Place::Nowhere(_) => Target::Ended,
        })
    }

    /// Whether awaiting it would return at once.
    pub fn is_finished(&self) -> bool {
        self.task.as_ref().is_none_or(FallibleTask::is_finished) || self.is_stranded()
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_stranded() {
            return Poll::Ready(Err(JoinError(Cause::Forked)));
        }
        self.task.as_mut().map_or(Poll::Ready(None), |task| Pin::new(task).poll(cx)).map(|ended| {
            match ended {
                Some(outcome) => outcome.into_result(),
                None => Err(JoinError(match self.place {
                    Place::Nowhere(errno) => Cause::NoThread(io::Error::from_raw_os_error(errno)),
                    Place::Context(_) | Place::Thread(_) | Place::Refused => Cause::Dropped,
                })),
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
pub(in crate::runtime) struct AbortOnDrop<T>(pub(in crate::runtime) Option<JoinHandle<T>>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(JoinHandle::abort);
    }
}
