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

mod interval;
mod sleep;
mod timeout;

#[doc(no_inline)]
pub use std::time::{Duration, Instant};

pub use interval::{Interval, MissedTickBehavior, interval, interval_at};
pub use sleep::{Sleep, now, sleep, sleep_until};
pub use timeout::{Elapsed, timeout, timeout_at};

/// The errors of this module, at the path that tokio has for them.
pub mod error {
    #[doc(no_inline)]
    pub use super::timeout::Elapsed;
}
