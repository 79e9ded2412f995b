//! Ticking at a fixed period.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::sleep::{Sleep, now, sleep_until};
use crate::callback::current;

/// No deadline that is further off ever comes.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);
/// Every tick is a little late. One that is no later than this has not been missed.
const USUAL_LATENESS: Duration = Duration::from_millis(5);

fn after(time: Instant, span: Duration) -> Instant {
    time.checked_add(span.min(LONGEST)).unwrap_or(time)
}

/// Ticks each `period` without drift, starting one period from now. Missed ticks are skipped.
///
/// tokio's `interval` ticks at once, and makes up for missed ticks. [`interval_at`] does that.
pub fn interval(period: Duration) -> Interval {
    let period = period.clamp(Duration::from_nanos(1), LONGEST);
    let due = current::with(|ctx| after(ctx.now(), period));
    Interval { period, due, sleep: None, missed: MissedTickBehavior::Skip }
}

/// Ticks at `start`, and then each `period` without drift. Missed ticks come in a
/// [burst](MissedTickBehavior::Burst). A period of zero counts as a nanosecond.
///
/// ```
/// use tevring::time::{self, Duration};
///
/// tevring::block_on(async {
///     let (start, period) = (time::now(), Duration::from_millis(1));
///     let mut ticks = time::interval_at(start, period);
///     assert_eq!(ticks.tick().await, start);
///     assert_eq!(ticks.tick().await, start + period);
/// })?;
/// # Ok::<(), tevring::Error>(())
/// ```
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Interval { due: Some(start), missed: MissedTickBehavior::Burst, ..interval(period) }
}

/// What follows a tick of an [`Interval`] that was taken late.
///
/// With a period of 10, and the tick for 10 taken at 35, the next ones are due as follows.
///
/// | Behaviour | Due at |
/// |---|---|
/// | `Burst` | 20, 30, 40 |
/// | `Delay` | 45, 55, 65 |
/// | `Skip` | 40, 50, 60 |
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum MissedTickBehavior {
    /// Every tick comes, the overdue ones without a pause. [`interval_at`] starts with this.
    #[default]
    Burst,
    /// The ticks start afresh from one that is more than 5 ms, or a period, late.
    Delay,
    /// The ticks that have passed are left out. [`interval`] starts with this.
    Skip,
}

/// See [`interval`] and [`interval_at`].
#[derive(Debug)]
pub struct Interval {
    period: Duration,
    due: Option<Instant>,
    sleep: Option<Sleep>,
    missed: MissedTickBehavior,
}

impl Interval {
    /// Waits for the next tick, and returns when it was due. Dropping this loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// [`tick`](Self::tick), for a future that is written by hand.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        let due = *self.due.get_or_insert_with(|| after(now(), self.period));
        ready!(Pin::new(self.sleep.get_or_insert_with(|| sleep_until(due))).poll(cx));
        (self.due, self.sleep) = (Some(self.tick_after(due, now())), None);
        Poll::Ready(due)
    }

    fn tick_after(&self, due: Instant, now: Instant) -> Instant {
        let (late, period) = (now.saturating_duration_since(due), self.period);
        match self.missed {
            MissedTickBehavior::Skip => {
                let into_period = late.as_nanos() % period.as_nanos();
                after(now, period - Duration::from_nanos(into_period as u64))
            }
            MissedTickBehavior::Delay if late > USUAL_LATENESS.min(period) => after(now, period),
            MissedTickBehavior::Delay | MissedTickBehavior::Burst => after(due, period),
        }
    }

    /// Makes the next tick due one period from now.
    pub fn reset(&mut self) {
        self.reset_after(self.period);
    }

    /// Makes the next tick due now.
    pub fn reset_immediately(&mut self) {
        self.reset_at(now());
    }

    /// Makes the next tick due `span` from now.
    pub fn reset_after(&mut self, span: Duration) {
        self.reset_at(after(now(), span));
    }

    /// Makes the next tick due at `deadline`. Later ones count from there.
    pub fn reset_at(&mut self, deadline: Instant) {
        self.due = Some(deadline);
        self.sleep.iter_mut().for_each(|sleep| Pin::new(sleep).reset(deadline));
    }

    /// What follows a late tick.
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.missed
    }

    /// Chooses what follows a late tick.
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.missed = behavior;
    }

    /// The time between two ticks.
    pub fn period(&self) -> Duration {
        self.period
    }
}
