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

mod abort;
mod blocking;
mod error;
mod join;
mod join_set;
mod spawning;
mod submit;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

pub use abort::AbortHandle;
pub(super) use blocking::look_up;
pub use blocking::{set_max_blocking_threads, spawn_blocking};
pub use error::JoinError;
pub use join::JoinHandle;
pub(super) use join::{AbortOnDrop, catch_panic};
pub use join_set::JoinSet;
pub(super) use spawning::outlast_aborted;
pub(super) use spawning::spawn_from;
pub use spawning::{spawn, spawn_local};
pub(super) use submit::run;
pub use submit::submit;

use crate::callback::{Context, current};
use crate::error::Result;
use crate::monitor::Origin;

/// Runs `future` on a new [`Context`], which is dropped with any unfinished tasks when it is done.
///
/// It fails only if the loop cannot be made or run. The future's own `Result` is inside, so a
/// `main` that returns `io::Result<()>` ends in `block_on(serve())?`.
#[track_caller]
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Context::new()?.block_on(future)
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
    #[track_caller]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.block_on_from(Origin::of_val(&future), future)
    }

    pub(super) fn block_on_from<T>(
        &self,
        origin: Origin,
        future: impl Future<Output = T>,
    ) -> Result<T> {
        current::activate(self, || self.run_future(origin, future))
    }

    fn run_future<T>(&self, origin: Origin, future: impl Future<Output = T>) -> Result<T> {
        let mut future = pin!(future);
        // The future may borrow, so it cannot be a task. This one takes its turns for it.
        let turn: Rc<Cell<Turn>> = Rc::default();
        let stand_in = || {
            let stand_in = StandIn(turn.clone());
            AbortOnDrop(Some(self.spawn_from(
                None,
                poll_fn(move |cx| {
                    let stand_in = &stand_in;
                    stand_in.0.set(Turn::Due(cx.waker().clone()));
                    Poll::<()>::Pending
                }),
            )))
        };
        let mut task = stand_in();
        let (output, waker) = self.drive(|| {
            loop {
                match turn.take() {
                    Turn::NotDue => return None,
                    Turn::Due(waker) => {
                        let mut cx = std::task::Context::from_waker(&waker);
                        let poll = || self.monitor_poll(origin, || future.as_mut().poll(&mut cx));
                        if let Poll::Ready(output) = self.as_task(poll) {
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
