//! tevring and tokio on one thread, for libraries that need tokio's timers, sockets or `spawn`.
//!
//! Under [`block_on`], both runtimes' sockets, timers and `spawn` work from either's tasks. Our
//! streams and files also implement tokio's I/O traits, which need no runtime.
//!
//! ```
//! use std::time::Duration;
//!
//! let sum = tevring::tokio::block_on(async {
//!     let theirs = tokio::spawn(async {
//!         tevring::time::sleep(Duration::from_millis(1)).await;
//!         1
//!     });
//!     let ours = tevring::task::spawn(async {
//!         tokio::time::sleep(Duration::from_millis(1)).await;
//!         2
//!     });
//!     theirs.await.unwrap() + ours.await.unwrap()
//! })?;
//! assert_eq!(sum, 3);
//! # Ok::<(), tevring::Error>(())
//! ```

mod driver;
mod edges;

use std::future::poll_fn;
use std::panic;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use tokio::runtime::{Builder, Runtime};

use self::driver::{Driver, Idleness, MainWaker};
use self::edges::failure;
use crate::callback::Context;
use crate::callback::in_tokio::is_on_tokio_worker;
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Origin;
use crate::runtime::signal::PlacesScope;

/// Like [`tevring::block_on`](crate::block_on), with a current-thread tokio runtime beside the
/// new context.
///
/// When `future` is done, the unfinished tasks of both are dropped. As with tokio's own runtime,
/// it then waits for the work of `tokio::task::spawn_blocking` that has begun.
///
/// Inside another tokio runtime it fails with [`ErrorKind::Nested`]. In a forked child it ends with
/// [`ErrorKind::Closed`], since tokio cannot go on there.
#[track_caller]
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    block_on_with(&Context::new()?, future)
}

/// Like [`block_on`], on a context of your own. Its tasks end with the call, and its other events stay.
///
/// A [`VirtualClock`](crate::VirtualClock) moves on when neither runtime has anything to do.
/// tokio's timers keep to real time, and an exchange of more than a dozen messages between its own
/// sockets counts as nothing to do.
///
/// ```
/// use std::time::Duration;
/// use tevring::{Context, VirtualClock};
///
/// let ctx = Context::builder().clock(VirtualClock::new()).build()?;
/// let hour = tevring::time::sleep(Duration::from_secs(3600));
/// tevring::tokio::block_on_with(&ctx, async { tokio::spawn(hour).await.unwrap() })?;
/// # Ok::<(), tevring::Error>(())
/// ```
#[track_caller]
pub fn block_on_with<T>(ctx: &Context, future: impl Future<Output = T>) -> Result<T> {
    block_on_from(ctx, Origin::of_val(&future), future)
}

pub(in crate::runtime) fn block_on_from<T>(
    ctx: &Context,
    origin: Origin,
    future: impl Future<Output = T>,
) -> Result<T> {
    if is_on_tokio_worker() || is_polled_by_tokio() {
        let error = Error::new(ErrorKind::Nested, "a tokio runtime cannot start inside another");
        return Err(error.advise("call tevring::tokio::block_on in place of #[tokio::main]"));
    }
    let idleness = ctx.has_replaced_clock().then(Arc::<Idleness>::default);
    let _places = PlacesScope::new();
    let runtime = runtime(idleness.clone())?;
    ctx.as_guest(|| {
        let runtimes = Runtimes { ctx, tokio: runtime };
        runtimes.tokio.block_on(async {
            let tokios = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            let main = Arc::new(MainWaker { tokios, is_woken: false.into() });
            let (driver, waker) = (Driver::new(ctx, idleness, main.clone())?, main.clone().into());
            let (mut driver, mut future) = (tokio::spawn(driver.run()), pin!(future));
            poll_fn(|_| {
                main.is_woken.store(false, Relaxed);
                let cx = &mut std::task::Context::from_waker(&waker);
                if let Poll::Ready(output) = ctx.monitor_poll(origin, || future.as_mut().poll(cx)) {
                    return Poll::Ready(Ok(output));
                }
                Poll::Ready(Err(match ready!(Pin::new(&mut driver).poll(cx)) {
                    Ok(Err(error)) => error,
                    // A callback's panic leaves the call that ran it.
                    Err(error) => panic::resume_unwind(error.into_panic()),
                }))
            })
            .await
        })
    })?
}

struct Runtimes<'a> {
    ctx: &'a Context,
    tokio: Runtime,
}

/// Our tasks go first. They may need tokio to be dropped, and its blocking work may wait for them.
impl Drop for Runtimes<'_> {
    fn drop(&mut self) {
        let _in_tokio = self.tokio.enter();
        self.ctx.set_driver(None);
        self.ctx.scheduler().clear();
        self.ctx.release_at_once();
    }
}

fn runtime(idleness: Option<Arc<Idleness>>) -> Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    if let Some(idleness) = idleness {
        builder.on_thread_park(move || idleness.note());
    }
    builder.enable_all().build().map_err(|error| failure("starting tokio", &error))
}

/// Whether there is a budget to run out of, as in the `block_on` of a runtime with worker threads.
fn is_polled_by_tokio() -> bool {
    use tokio::task::coop::{has_budget_remaining, poll_proceed};
    fn runs_out(within: u8) -> bool {
        if !has_budget_remaining() {
            return true;
        }
        // Dropping this gives the unit back.
        let _unit = poll_proceed(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        within > 0 && runs_out(within - 1)
    }
    runs_out(u8::MAX)
}
