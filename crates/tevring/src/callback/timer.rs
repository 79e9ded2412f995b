//! Timers never fire early. Equal deadlines fire in the order in which they were set.

use std::time::{Duration, Instant, SystemTime};

use super::closure::Closure;
use super::context::{Context, Engine, Handler};
use super::handle::{Registration, handle_methods};
use crate::clock::{TimeSource, instant_at, monotonic_nanos, span_nanos, wall_nanos};
use crate::engine::{Event, NEVER, Nanos, TimeBase, Token};
use crate::monitor::Origin;

/// When a timer is due. One more than 292 years off never is.
///
/// | Made from | Meaning |
/// |---|---|
/// | [`Duration`] | That long after the timer is set, on the monotonic clock |
/// | [`Instant`] | That moment on the monotonic clock |
/// | [`SystemTime`] | When the wall clock shows that time, however it is set meanwhile |
#[derive(Clone, Copy, Debug)]
pub struct Deadline(When);

#[derive(Clone, Copy, Debug)]
enum When {
    After(Nanos),
    At(TimeBase, Nanos),
}

impl Deadline {
    /// The same deadline, counted from now if it is a span.
    pub(crate) fn fixed(self, ctx: &Context) -> Self {
        let (base, time) = self.resolve(ctx.engine());
        Self(When::At(base, time))
    }

    pub(crate) fn has_passed(self, ctx: &Context) -> bool {
        let (base, time) = self.resolve(ctx.engine());
        time <= ctx.engine().now(base)
    }

    /// When it falls due if the wall clock is not set meanwhile. A span counts from now.
    pub(crate) fn instant(self, ctx: Option<&Context>) -> Instant {
        let clock = ctx.map_or_else(TimeSource::default, |ctx| ctx.engine().time().clone());
        let after = |span| clock.read(TimeBase::Monotonic).saturating_add(span);
        instant_at(match self.0 {
            When::At(TimeBase::Monotonic, time) => time,
            When::At(base, time) => after(time.saturating_sub(clock.read(base))),
            When::After(span) => after(span),
        })
    }

    /// Whether it comes no later than `other`, however the wall clock is set.
    #[inline]
    pub(crate) fn is_no_later_than(self, other: Self) -> bool {
        matches!((self.0, other.0), (When::At(a, first), When::At(b, second)) if a == b && first <= second)
    }

    #[inline]
    pub(super) fn resolve(self, engine: &Engine) -> (TimeBase, Nanos) {
        match self.0 {
            When::After(NEVER) => (TimeBase::Monotonic, NEVER),
            When::After(span) => {
                (TimeBase::Monotonic, engine.now(TimeBase::Monotonic).saturating_add(span))
            }
            When::At(base, time) => (base, time),
        }
    }
}

impl From<Duration> for Deadline {
    #[inline]
    fn from(span: Duration) -> Self {
        Self(When::After(span_nanos(span)))
    }
}

impl From<Instant> for Deadline {
    #[inline]
    fn from(time: Instant) -> Self {
        Self(When::At(TimeBase::Monotonic, monotonic_nanos(time)))
    }
}

impl From<SystemTime> for Deadline {
    #[inline]
    fn from(time: SystemTime) -> Self {
        Self(When::At(TimeBase::Wall, wall_nanos(time)))
    }
}

/// The handle of a timer. Dropping it cancels the timer.
#[derive(Debug)]
#[must_use = "dropping the handle cancels the timer; call detach() to let it run"]
#[doc(alias = "tevent_timer")]
pub struct Timer(Registration);

handle_methods!(Timer);

impl Timer {
    /// Moves the deadline. A repeating timer goes on from there.
    ///
    /// Returns false, and does nothing, if the timer has already run or been cancelled.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let ctx = tevring::Context::new()?;
    /// let idle = ctx.after(Duration::from_secs(3600), |_| println!("timed out"));
    /// assert!(idle.reset(Duration::ZERO));
    /// ctx.run()?;
    /// assert!(!idle.reset(Duration::ZERO));
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[doc(alias = "tevent_update_timer")]
    pub fn reset(&self, deadline: impl Into<Deadline>) -> bool {
        let deadline = deadline.into();
        let reset = self.0.with(|engine, token| {
            let (base, time) = deadline.resolve(engine);
            engine.reset_timer(token, base, time)
        });
        reset == Some(true)
    }

    /// Whether it will run again.
    pub fn is_pending(&self) -> bool {
        self.0.exists()
    }
}

/// One firing of a repeating timer.
#[derive(Debug)]
pub struct Tick<'a> {
    ctx: &'a Context,
    token: Token,
    missed: u64,
}

impl Tick<'_> {
    /// How many ticks were skipped since the last one that ran, because the loop was busy.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// Makes this tick the last.
    pub fn cancel(&self) {
        self.ctx.engine().remove(self.token);
    }
}

impl Context {
    /// Runs `handler` once, when `delay` has passed.
    ///
    /// A closure of up to four words is stored without allocating.
    #[inline]
    #[track_caller]
    pub fn after(&self, delay: Duration, handler: impl FnOnce(&Context) + 'static) -> Timer {
        self.at(delay, handler)
    }

    /// Runs `handler` once, at a [`Deadline`] on either clock.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let ctx = tevring::Context::new()?;
    /// let deadline = ctx.wall_now() + Duration::from_micros(500);
    /// ctx.at(deadline, move |ctx| assert!(ctx.wall_now() >= deadline)).detach();
    /// ctx.run()?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[doc(alias = "tevent_add_timer")]
    #[inline]
    #[track_caller]
    pub fn at(
        &self,
        deadline: impl Into<Deadline>,
        handler: impl FnOnce(&Context) + 'static,
    ) -> Timer {
        let origin = Origin::of_val(&handler);
        self.add_timer(
            deadline.into(),
            origin,
            Handler::Closure(Closure::once(|ctx, _| handler(ctx))),
        )
    }

    /// Runs `handler` each `period`, starting one period from now, without drift.
    ///
    /// Ticks that pass while the loop is busy are skipped and counted, so a slow handler starves
    /// nothing. A period shorter than a pass does starve watches, as due timers go first.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// let mut left = 3;
    /// let _timer = ctx.every(std::time::Duration::from_millis(1), move |_, tick| {
    ///     left -= 1;
    ///     if left == 0 {
    ///         tick.cancel();
    ///     }
    /// });
    /// ctx.run()?;
    /// assert_eq!(ctx.counters().handlers, 3);
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[track_caller]
    pub fn every(
        &self,
        period: Duration,
        mut handler: impl FnMut(&Context, &Tick<'_>) + 'static,
    ) -> Timer {
        let step = span_nanos(period).max(1);
        let (mut skipped, origin) = (0, Origin::of_val(&handler));
        let repeat = move |ctx: &Context, event| {
            let engine = ctx.engine();
            let Event::Timer(token, due) = event else { return };
            let Some(base) = engine.fired_timer(token) else { return };
            let periods_gone = || engine.now(base).saturating_sub(due).max(0) / step;
            let late = periods_gone();
            handler(ctx, &Tick { ctx, token, missed: std::mem::take(&mut skipped) + late as u64 });
            if engine.fired_timer(token).is_some() {
                let gone = periods_gone().max(late);
                skipped = (gone - late) as u64;
                engine.reset_timer(
                    token,
                    base,
                    due.saturating_add(gone.saturating_add(1).saturating_mul(step)),
                );
            }
        };
        self.add_timer(period.into(), origin, Handler::Closure(Closure::recurring(repeat)))
    }

    #[inline(always)]
    fn add_timer(&self, deadline: Deadline, origin: Origin, handler: Handler) -> Timer {
        let (base, time) = deadline.resolve(self.engine());
        Timer(Registration::of_handler(self, origin, self.engine().add_timer(base, time, handler)))
    }

    /// The monotonic time on the context's clock.
    pub fn now(&self) -> Instant {
        self.engine().time().now()
    }

    /// The wall-clock time on the context's clock.
    pub fn wall_now(&self) -> SystemTime {
        self.engine().time().wall_now()
    }
}
