//! Where a context gets the time, and how it counts it.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

/// A source of time, given to [`Builder::clock`](crate::Builder::clock) in place of the system's.
pub trait Clock: Send + Sync + 'static {
    /// The monotonic time. It must never go back.
    fn now(&self) -> Instant;

    /// The wall-clock time. It may be stepped either way.
    fn wall_now(&self) -> SystemTime;

    /// Called when nothing is ready and the context is about to sleep for `gap`.
    ///
    /// A clock that moves itself forward by `gap` returns true, and the context does not sleep.
    fn skip(&self, gap: Duration) -> bool {
        let _ = gap;
        false
    }
}

/// A clock for tests, which moves only when told to or when the loop would otherwise sleep.
///
/// Clones share one time. [`Context::step`](crate::Context::step) never moves it.
///
/// ```
/// use std::time::Duration;
/// use tevring::{Context, VirtualClock};
///
/// let month = Duration::from_secs(30 * 24 * 3600);
/// let ctx = Context::builder().clock(VirtualClock::new()).build()?;
/// let start = ctx.now();
/// ctx.after(month, |_| println!("expired")).detach();
/// ctx.run()?; // returns at once
/// assert_eq!(ctx.now() - start, month);
/// # Ok::<(), tevring::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct VirtualClock(Arc<Mutex<(Instant, SystemTime)>>);

impl VirtualClock {
    /// A clock stopped at the present time.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), SystemTime::now()))))
    }

    /// Moves both times forward, by at most 292 years in one call.
    pub fn advance(&self, by: Duration) {
        let by = by.min(Duration::from_nanos(NEVER as u64));
        let (now, wall) = &mut *self.times();
        *now = now.checked_add(by).unwrap_or(*now);
        *wall = wall.checked_add(by).unwrap_or(*wall);
    }

    /// Steps the wall clock alone, as an administrator might.
    pub fn set_wall(&self, time: SystemTime) {
        self.times().1 = time;
    }

    fn times(&self) -> MutexGuard<'_, (Instant, SystemTime)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for VirtualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Instant {
        self.times().0
    }

    fn wall_now(&self) -> SystemTime {
        self.times().1
    }

    fn skip(&self, gap: Duration) -> bool {
        self.advance(gap);
        true
    }
}

/// Nanoseconds, as a span or since a [`TimeBase`]'s origin. Every conversion saturates.
pub type Nanos = i64;

/// A deadline that is never reached, or a wait without end.
pub const NEVER: Nanos = Nanos::MAX;

/// The clock that a deadline is read against.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TimeBase {
    /// Counts from an instant early in this process.
    Monotonic,
    /// Counts from 1970.
    Wall,
}

/// The origin as the kernel counts it, or a moment before, and as std does.
static ORIGIN: LazyLock<(Nanos, Instant)> =
    LazyLock::new(|| (kernel_time(libc::CLOCK_MONOTONIC), Instant::now()));

/// Several times the most that the kernel's coarse clocks lag.
const COARSE_MARGIN: Nanos = 50_000_000;

/// Through libc, because rustix finds the vDSO by itself, and under valgrind finds one that is gone.
#[inline(always)]
#[allow(unsafe_code)]
fn kernel_time(clock: libc::clockid_t) -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills `time` in.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec)
}

/// The system's monotonic time from an origin of its own, which is quicker than [`real_time`].
#[inline(always)]
pub(crate) fn uptime() -> Nanos {
    kernel_time(libc::CLOCK_MONOTONIC)
}

pub(crate) fn thread_cpu_time() -> Nanos {
    kernel_time(libc::CLOCK_THREAD_CPUTIME_ID)
}

#[inline]
pub(crate) fn span_nanos(span: Duration) -> Nanos {
    Nanos::try_from(span.as_nanos()).unwrap_or(NEVER)
}

#[inline]
pub(crate) fn monotonic_nanos(time: Instant) -> Nanos {
    match time.checked_duration_since(ORIGIN.1) {
        Some(after) => span_nanos(after),
        None => -span_nanos(ORIGIN.1.duration_since(time)),
    }
}

#[inline]
pub(crate) fn wall_nanos(time: SystemTime) -> Nanos {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => span_nanos(after),
        Err(before) => -span_nanos(before.duration()),
    }
}

/// The reverse of [`monotonic_nanos`].
pub(crate) fn instant_at(time: Nanos) -> Instant {
    let span = Duration::from_nanos(time.unsigned_abs());
    if time < 0 { ORIGIN.1.checked_sub(span).unwrap_or(ORIGIN.1) } else { ORIGIN.1 + span }
}

/// The system's monotonic time, whatever clock the context has.
pub(crate) fn real_time() -> Nanos {
    monotonic_nanos(Instant::now())
}

/// The system's clock, or the user's replacement.
#[derive(Clone, Default)]
pub(crate) struct TimeSource(pub(crate) Option<Arc<dyn Clock>>);

impl TimeSource {
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.0.as_ref().map_or_else(Instant::now, |clock| clock.now())
    }

    #[inline]
    pub(crate) fn wall_now(&self) -> SystemTime {
        self.0.as_ref().map_or_else(SystemTime::now, |clock| clock.wall_now())
    }

    /// Whether `deadline` is surely still to come, by a clock that is much cheaper to read.
    #[inline(always)]
    pub(crate) fn is_far_from(&self, base: TimeBase, deadline: Nanos) -> bool {
        self.0.is_none()
            && deadline.saturating_sub(COARSE_MARGIN)
                > match base {
                    TimeBase::Monotonic => kernel_time(libc::CLOCK_MONOTONIC_COARSE) - ORIGIN.0,
                    TimeBase::Wall => kernel_time(libc::CLOCK_REALTIME_COARSE),
                }
    }

    /// Whether the wall clock is surely past `deadline`, by the same cheap clock.
    #[inline(always)]
    pub(crate) fn wall_has_passed(&self, deadline: Nanos) -> bool {
        self.0.is_none() && deadline <= kernel_time(libc::CLOCK_REALTIME_COARSE)
    }

    /// The present, which is always short of [`NEVER`].
    #[inline]
    pub(crate) fn read(&self, base: TimeBase) -> Nanos {
        let now = match base {
            TimeBase::Monotonic => monotonic_nanos(self.now()),
            TimeBase::Wall => wall_nanos(self.wall_now()),
        };
        now.min(NEVER - 1)
    }
}
