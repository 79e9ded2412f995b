//! Limiting the time that a future may take.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::sleep::{Sleep, sleep, sleep_until};

/// Gives `future` at most `duration`, and then drops it.
///
/// Dropping a read, receive or accept of this crate loses nothing. The time is up only after the
/// loop has looked at I/O once more, so even the shortest timeout lets ready data through.
pub fn timeout<F: IntoFuture>(
    duration: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    within(sleep(duration), future)
}

/// Like [`timeout`], until a deadline that several calls can share.
///
/// ```
/// use tevring::time::{self, Duration};
///
/// tevring::block_on(async {
///     let deadline = time::now() + Duration::from_millis(1);
///     assert_eq!(time::timeout_at(deadline, async { 7 }).await, Ok(7));
///     assert!(time::timeout_at(deadline, std::future::pending::<()>()).await.is_err());
/// })?;
/// # Ok::<(), tevring::Error>(())
/// ```
pub fn timeout_at<F: IntoFuture>(
    deadline: Instant,
    future: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    within(sleep_until(deadline), future)
}

#[expect(clippy::manual_async_fn, reason = "an async fn would hold the sleep twice")]
fn within<F: IntoFuture>(
    mut limit: Sleep,
    future: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    async move {
        let mut future = pin!(future.into_future());
        // The last look is as many turns as there may be between two waits.
        let mut last_turns = crate::callback::SWEEPS_PER_WAIT;
        #[cfg(feature = "tokio")]
        let mut last_look = None;
        poll_fn(|cx| {
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            ready!(Pin::new(&mut limit).poll(cx));
            #[cfg(feature = "tokio")]
            if last_turns == crate::callback::SWEEPS_PER_WAIT {
                last_look = last_look.take().or_else(look_beside_tokio);
                if let Some(look) = &mut last_look {
                    _ = ready!(Pin::new(&mut **look).poll(cx));
                }
            }
            let Some(fewer) = last_turns.checked_sub(1) else {
                return Poll::Ready(Err(Elapsed(())));
            };
            last_turns = fewer;
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }
}

/// Beside tokio a caller's turns say nothing of the loop's waits, so a task counts those. What the
/// first finds has been served by the second.
#[cfg(feature = "tokio")]
#[cold]
fn look_beside_tokio() -> Option<Box<crate::runtime::task::JoinHandle<()>>> {
    use crate::callback::current;
    let waits = || current::with(|ctx| ctx.counters().waits);
    let enough = waits()? + 2;
    let look = async move {
        while waits().is_some_and(|waits| waits < enough) {
            crate::runtime::task::yield_now().await;
        }
    };
    current::with(|ctx| ctx.is_guest().then(|| Box::new(ctx.spawn(look))))?
}

/// A [`timeout`] ran out. It converts into an [`io::Error`] of kind `TimedOut`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Elapsed(());

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the time allowed has run out")
    }
}

impl std::error::Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}
