//! Tasks: futures that run on a [`Context`], among its callbacks.
//!
//! Each poll is one pass. Tasks take turns with I/O, so one that wakes itself for ever starves
//! nothing. Their wakers work from any thread, so any executor-neutral channel does too.
//!
//! ```
//! use tevring::task;
//!
//! let sum = tevring::block_on(async {
//!     let here = task::spawn(async { 1 });
//!     let elsewhere = task::spawn_blocking(|| 2);
//!     here.await.unwrap() + elsewhere.await.unwrap()
//! })?;
//! assert_eq!(sum, 3);
//! # Ok::<(), tevring::Error>(())
//! ```

mod blocking;
mod join;
mod submit;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

pub(super) use blocking::look_up;
pub use blocking::{set_max_blocking_threads, spawn_blocking};
pub(super) use join::AbortOnDrop;
pub use join::{JoinError, JoinHandle};
pub(super) use submit::run;
pub use submit::submit;

use crate::callback::{Context, current};
use crate::error::Result;
use join::CatchUnwind;

/// Runs `future` on a new [`Context`], which is dropped with any unfinished tasks when it is done.
///
/// It fails only if the loop cannot be made or run. The future's own `Result` is inside, so a
/// `main` that returns `io::Result<()>` ends in `block_on(serve())?`.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Context::new()?.block_on(future)
}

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
    match current::with_active(|ctx| ctx.spawn(future)) {
        Some(handle) => handle,
        // The caller is a destructor, whose panic could abort the process.
        None if current::is_closing() || std::thread::panicking() => JoinHandle::cancelled(),
        None => panic!("a task cannot be spawned: {}", super::no_task()),
    }
}

/// Lends out the context of the calling task, for instance to add a callback. `None` outside a task.
pub fn with_context<T>(work: impl FnOnce(&Context) -> T) -> Option<T> {
    current::with(work)
}

/// Lets the other tasks that are ready run first.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// What a stand-in task has to tell `block_on`.
#[derive(Default)]
enum Turn {
    #[default]
    NotDue,
    Due(Waker),
    /// The context has been cleared.
    Lost,
}

struct StandIn(Rc<Cell<Turn>>);

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.set(Turn::Lost);
    }
}

impl Context {
    /// Adds a task, which runs on this thread and need not be `Send`.
    ///
    /// It keeps [`Context::run`] going until it is done, and is dropped with the context. If it
    /// panics, the panic goes to its handle. If a destructor panics while an unfinished task or an
    /// unwanted result is dropped, only the panic hook hears of it.
    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        JoinHandle::new(
            self.scheduler().spawn(|registration| CatchUnwind::new(future, registration)),
        )
    }

    /// Runs the context until `future` is done. Other tasks and callbacks run meanwhile, and stay
    /// as they are afterwards. It fails as [`Context::run`] does.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let ctx = tevring::Context::new()?;
    /// let timer = ctx.after(Duration::from_millis(1), |_| println!("a callback"));
    /// ctx.block_on(tevring::time::sleep(Duration::from_millis(2)))?;
    /// assert!(!timer.is_pending());
    /// # Ok::<(), tevring::Error>(())
    /// ```
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        current::activate(self, || self.run_future(future))
    }

    fn run_future<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let mut future = pin!(future);
        // The future may borrow, so it cannot be a task. This one takes its turns for it.
        let turn: Rc<Cell<Turn>> = Rc::default();
        let stand_in = || {
            let stand_in = StandIn(turn.clone());
            AbortOnDrop(Some(self.spawn(poll_fn(move |cx| {
                let stand_in = &stand_in;
                stand_in.0.set(Turn::Due(cx.waker().clone()));
                Poll::<()>::Pending
            }))))
        };
        let mut task = stand_in();
        let (output, waker) = self.drive(|| {
            loop {
                match turn.take() {
                    Turn::NotDue => return None,
                    Turn::Due(waker) => {
                        let mut cx = std::task::Context::from_waker(&waker);
                        if let Poll::Ready(output) = self.as_task(|| future.as_mut().poll(&mut cx))
                        {
                            return Some((output, waker));
                        }
                    }
                    Turn::Lost => task = stand_in(),
                }
            }
        })?;
        drop(task);
        self.scheduler().withdraw(&waker);
        self.submit_queued();
        Ok(output)
    }
}
