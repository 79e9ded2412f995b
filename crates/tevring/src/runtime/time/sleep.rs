//! Waiting for a deadline.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::callback::{Awaited, Deadline, current};
use crate::runtime::with_current;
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
    /// It is due no later than the deadline.
    timer: Option<ThreadBound<Awaited>>,
}

impl Sleep {
    /// When it ends. For a deadline on the wall clock, that is if the clock is not set meanwhile.
    pub fn deadline(&self) -> Instant {
        let instant = current::with(|ctx| self.deadline.instant(Some(ctx)));
        instant.unwrap_or_else(|| self.deadline.instant(None))
    }

    /// Whether the deadline has come.
    pub fn is_elapsed(&self) -> bool {
        self.deadline() <= now()
    }

    /// Moves the deadline, even after the sleep has ended. A task that waits for it goes on waiting.
    ///
    /// Putting it off only stores the new time, so an idle timeout can be reset for each message.
    ///
    /// ```
    /// use tevring::time::{self, Duration};
    ///
    /// tevring::block_on(async {
    ///     let mut idle = std::pin::pin!(time::sleep(Duration::from_secs(3600)));
    ///     let soon = time::now() + Duration::from_millis(1);
    ///     idle.as_mut().reset(soon);
    ///     assert_eq!(idle.deadline(), soon);
    ///     idle.as_mut().await;
    ///     assert!(idle.is_elapsed());
    /// })?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[inline]
    pub fn reset(mut self: Pin<&mut Self>, deadline: Instant) {
        let former = std::mem::replace(&mut self.deadline, deadline.into());
        if !former.is_no_later_than(self.deadline)
            && let Some(timer) = self.timer.take()
        {
            // The task that this wakes sets the next timer.
            timer.owner().run(|| timer.into_inner().into_iter().for_each(Awaited::dismiss));
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = &mut *self;
        let poll = with_current(|ctx| {
            // One that has moved to another thread starts again there.
            if let Some(timer) = this.timer.as_ref().and_then(|timer| timer.get().ok()) {
                ready!(timer.poll_gone::<()>(cx.waker()));
                // It may have gone with its context, or the deadline may have been put off.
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
