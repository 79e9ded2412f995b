//! Starting a task.

use super::join::{CatchUnwind, JoinHandle};
use crate::callback::{Context, current};
use crate::monitor::Origin;
use crate::runtime::no_task;

/// Like [`Context::spawn`], on the context that is running the calling task, handler or destructor.
///
/// A context that is being dropped takes no more tasks. What its destructors spawn goes to the
/// context that is running around it; if there is none, the handle says it was cancelled.
///
/// ```
/// let ctx = tevring::Context::new()?;
/// ctx.immediate(|_| drop(tevring::task::spawn(async { println!("a task") }))).detach();
/// ctx.run()?;
/// assert_eq!(ctx.counters().handlers, 2);
/// # Ok::<(), tevring::Error>(())
/// ```
///
/// # Panics
///
/// If no context is running on this thread, since the future could never run. While another panic
/// unwinds, the handle says it was cancelled instead.
#[track_caller]
pub fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> JoinHandle<T> {
    spawn_from(Origin::of_val(&future), future)
}

/// [`spawn`], for a future of ours that runs one of the user's.
#[track_caller]
#[inline]
pub(in crate::runtime) fn spawn_from<T: 'static>(
    origin: Origin,
    future: impl Future<Output = T> + 'static,
) -> JoinHandle<T> {
    match current::with_active(|ctx| ctx.spawn_from(Some(origin), future)) {
        Some(handle) => handle,
        // The caller is a destructor, whose panic could abort the process.
        None if current::is_closing() || std::thread::panicking() => JoinHandle::cancelled(),
        None => panic!("a task cannot be spawned: {}", no_task()),
    }
}

/// The same as [`spawn`], since every task stays on its thread. It needs no `LocalSet`.
///
/// ```
/// let shared = std::rc::Rc::new(7);
/// let seven = tevring::block_on(async { tevring::task::spawn_local(async move { *shared }).await })?;
/// assert_eq!(seven.unwrap(), 7);
/// # Ok::<(), tevring::Error>(())
/// ```
#[track_caller]
pub fn spawn_local<T: 'static>(future: impl Future<Output = T> + 'static) -> JoinHandle<T> {
    spawn(future)
}

/// Waits for the tasks that have been aborted by now to be dropped. False if there are none.
pub(in crate::runtime) async fn outlast_aborted() -> bool {
    // Tasks run in order, so a new one comes after them.
    let next = |ctx: &Context| ctx.scheduler().has_aborted().then(|| ctx.spawn(async {}));
    let Some(next) = current::with(next).flatten() else { return false };
    next.await.is_ok()
}

impl Context {
    /// Adds a task, which runs on this thread and need not be `Send`.
    ///
    /// It keeps [`Context::run`] going until it is done, and is dropped with the context. If it
    /// panics, the panic goes to its handle. If a destructor panics while an unfinished task or an
    /// unwanted result is dropped, only the panic hook hears of it.
    #[track_caller]
    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        self.spawn_from(Some(Origin::of_val(&future)), future)
    }

    /// One with no origin is not monitored.
    #[inline]
    pub(super) fn spawn_from<T: 'static>(
        &self,
        origin: Option<Origin>,
        future: impl Future<Output = T> + 'static,
    ) -> JoinHandle<T> {
        JoinHandle::new(
            self.scheduler().spawn(origin, |registration| CatchUnwind::new(future, registration)),
        )
    }
}
