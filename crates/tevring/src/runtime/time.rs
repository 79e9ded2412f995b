//! Sleeping, timeouts and intervals, on the clock of the calling task's context.
//!
//! ```
//! use std::time::Duration;
//! use tevring::{Context, VirtualClock, time};
//!
//! let ctx = Context::builder().clock(VirtualClock::new()).build()?;
//! let (hour, day) = (Duration::from_secs(3600), Duration::from_secs(24 * 3600));
//! assert!(ctx.block_on(async { time::timeout(hour, time::sleep(day)).await })?.is_err());
//! # Ok::<(), tevring::Error>(())
//! ```
//!
//! # Panics
//!
//! The futures here panic if they are polled outside a task, where nothing could wake them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::with_current;
use crate::callback::{Awaited, Deadline, current};
use crate::sys::thread_bound::ThreadBound;

/// The time on the calling task's context, or the system's outside a task.
pub fn now() -> Instant {
    current::with(crate::Context::now).unwrap_or_else(Instant::now)
}

/// Waits for `duration` from now, or from its first poll if it is made outside a task.
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(duration)
}

/// Waits until a deadline on either clock.
pub fn sleep_until(deadline: impl Into<Deadline>) -> Sleep {
    let deadline = deadline.into();
    Sleep { deadline: current::with(|ctx| deadline.fixed(ctx)).unwrap_or(deadline), timer: None }
}

/// The future of [`sleep`] and [`sleep_until`]. It never ends early.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct Sleep {
    deadline: Deadline,
    timer: Option<ThreadBound<Awaited>>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = &mut *self;
        let poll = with_current(|ctx| {
            // One that has moved to another thread starts again there.
            if let Some(timer) = this.timer.as_ref().and_then(|timer| timer.get().ok()) {
                ready!(timer.poll_gone::<()>(cx.waker()));
                // It may have gone with its context, rather than fired.
                if this.deadline.has_passed(ctx) {
                    return Poll::Ready(());
                }
            }
            this.deadline = this.deadline.fixed(ctx);
            let timer = Awaited::timer(ctx, this.deadline);
            let poll = timer.poll_gone::<()>(cx.waker()).map(drop);
            this.timer = Some(ThreadBound::new(timer));
            poll
        });
        poll.unwrap_or_else(|error| panic!("{error}"))
    }
}

/// Gives `future` at most `duration`, and then drops it.
///
/// Dropping a read, receive or accept of this crate loses nothing. The time is up only after the
/// loop has looked at I/O once more, so even the shortest timeout lets ready data through.
pub fn timeout<F: IntoFuture>(
    duration: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    let mut limit = sleep(duration);
    async move {
        let mut future = pin!(future.into_future());
        // The last look is as many turns as there may be between two waits.
        let mut last_turns = crate::callback::SWEEPS_PER_WAIT;
        poll_fn(|cx| {
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            ready!(Pin::new(&mut limit).poll(cx));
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

/// Ticks each `period` without drift, starting one period from now. Missed ticks are skipped.
pub fn interval(period: Duration) -> Interval {
    // Within this range, no sum of instants overflows.
    let period = period.clamp(Duration::from_nanos(1), Duration::from_nanos(i64::MAX as u64));
    Interval { period, due: current::with(|ctx| ctx.now() + period), sleep: None }
}

/// See [`interval`].
#[derive(Debug)]
pub struct Interval {
    period: Duration,
    due: Option<Instant>,
    sleep: Option<Sleep>,
}

impl Interval {
    /// Waits for the next tick, and returns when it was due. Dropping this loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    pub(super) fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        let due = *self.due.get_or_insert_with(|| now() + self.period);
        ready!(Pin::new(self.sleep.get_or_insert_with(|| sleep_until(due))).poll(cx));
        let now = now();
        let into_period = now.saturating_duration_since(due).as_nanos() % self.period.as_nanos();
        (self.due, self.sleep) =
            (Some(now + (self.period - Duration::from_nanos(into_period as u64))), None);
        Poll::Ready(due)
    }
}
