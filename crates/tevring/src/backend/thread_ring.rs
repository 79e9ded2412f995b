//! The ring in which a thread waits for contexts that may move between threads.
//!
//! A ring of such a context's own could not defer its task work, and would interrupt the program's
//! blocking calls. This one has no request in it between waits, so it serves any context, and it
//! lasts as long as the thread.

use std::cell::Cell;

use super::ring_driver::RingDriver;
use crate::config::{Config, Feature};
use crate::error::Result;
use crate::sys::fork::Process;
use crate::sys::ring::Ring;

/// An error here is a lasting one.
type Kept = (Process, Result<Box<RingDriver>>);

thread_local! {
    static KEPT: Cell<Option<Kept>> = const { Cell::new(None) };
}

/// Lends the ring to `work`, making it if need be. If `work` fails, the next call makes another.
#[inline]
pub(super) fn lend<T>(
    config: &Config,
    work: impl FnOnce(&mut RingDriver) -> Result<T>,
) -> Result<T> {
    if !config.allows(Feature::IoUring) {
        return Err(crate::sys::ring::switched_off());
    }
    let (process, mut kept) = match KEPT.try_with(Cell::take) {
        Ok(Some(kept)) if kept.0.is_current() => kept,
        _ => make(config)?,
    };
    let outcome = match &mut kept {
        Ok(driver) => Ok(work(driver)?),
        Err(refusal) => Err(refusal.clone()),
    };
    let _ = KEPT.try_with(|place| place.set(Some((process, kept))));
    outcome
}

#[cold]
fn make(config: &Config) -> Result<Kept> {
    let ring = Ring::for_thread(config)?;
    Ok((Process::current(), ring.map(|ring| Box::new(RingDriver::shared(ring, config)))))
}
