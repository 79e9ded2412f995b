//! Adds timers with random deadlines, cancels a random half, and fires the rest.

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Result, ensure};

use crate::meter::{cpu_each, resident_bytes, take_turns};

const SEED: u64 = 1;
/// More than any loop rounds a deadline up by.
const ROUNDING: Duration = Duration::from_millis(5);

/// A loop with room for a handle to each timer.
pub trait Timers {
    /// Reads the clock. Delays count from here, so that no loop has to read it for each timer.
    fn start(&mut self);
    /// Timers are added in the order of `index`. Each calls [`fired`] when it fires.
    fn add(&mut self, index: usize, delay: Duration);
    fn cancel(&mut self, index: usize);
    /// Runs until `count` timers have fired, all of which are due, and lets go of their handles.
    fn fire(&mut self, count: usize) -> Result<()>;
}

/// Stands for a set of timers. A flag for each would add a cache miss to every firing.
#[derive(Clone, Copy, Default, PartialEq)]
struct Tally {
    count: usize,
    checksum: u64,
}

impl Tally {
    fn with(self, index: usize) -> Self {
        let mixed = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { count: self.count + 1, checksum: self.checksum.wrapping_add(mixed ^ (mixed >> 29)) }
    }
}

thread_local! {
    static FIRED: Cell<Tally> = const { Cell::new(Tally { count: 0, checksum: 0 }) };
}

/// The handler.
pub fn fired(index: usize) {
    FIRED.set(FIRED.get().with(index));
}

/// How many have fired in this turn.
pub fn fired_count() -> usize {
    FIRED.get().count
}

struct Plan {
    delays: Vec<u32>,
    /// When the last timer is due.
    span: Duration,
    cancelled: Vec<usize>,
    survivors: Tally,
}

pub fn compete<T: Timers>(count: usize, set_up: impl FnOnce() -> Result<T>) -> Result<()> {
    let plan = Plan::new(count)?;
    let before = resident_bytes(process::id())?;
    let mut timers = set_up()?;
    let mut memory = None;
    take_turns(|| {
        let [add, cancel, fire] = plan.play(&mut timers, || {
            if memory.is_none() {
                memory = Some((resident_bytes(process::id())? - before) / count as f64);
            }
            Ok(())
        })?;
        Ok([("add", add), ("cancel", cancel), ("fire", fire), ("memory", memory.unwrap_or(0.0))])
    })
}

impl Plan {
    /// The span is a microsecond for each timer, and the deadlines fall in its second half.
    fn new(count: usize) -> Result<Self> {
        ensure!(count >= 2, "there must be a timer to cancel and one to fire");
        let micros = u32::try_from(count)?;
        let mut random = fastrand::Rng::with_seed(SEED);
        let delays = (0..count).map(|_| random.u32(micros / 2..micros)).collect();
        let mut cancelled: Vec<usize> = (0..count).collect();
        random.shuffle(&mut cancelled);
        let survivors = cancelled.drain(count / 2..).fold(Tally::default(), Tally::with);
        Ok(Self { delays, span: Duration::from_micros(micros.into()), cancelled, survivors })
    }

    fn play(
        &self,
        timers: &mut impl Timers,
        when_full: impl FnOnce() -> Result<()>,
    ) -> Result<[f64; 3]> {
        FIRED.take();
        timers.start();
        let all_due = Instant::now() + self.span + ROUNDING;
        let add = cpu_each(|| {
            for (index, &delay) in self.delays.iter().enumerate() {
                timers.add(index, Duration::from_micros(delay.into()));
            }
            Ok(self.delays.len() as u64)
        })?;
        when_full()?;
        let cancel = cpu_each(|| {
            self.cancelled.iter().for_each(|&index| timers.cancel(index));
            Ok(self.cancelled.len() as u64)
        })?;
        // Waiting in the loop would measure its resolution: a coarser one wakes less often.
        thread::sleep(all_due.saturating_duration_since(Instant::now()));
        let due = self.survivors.count;
        let fire = cpu_each(|| timers.fire(due).map(|()| due as u64))?;
        let fired = FIRED.get();
        ensure!(fired == self.survivors, "{} fired, and not just the {due} due", fired.count);
        Ok([add, cancel, fire])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cancels the timer `slip` places after the one it is told to.
    struct List {
        pending: [bool; 100],
        slip: usize,
    }

    impl Timers for List {
        fn start(&mut self) {}

        fn add(&mut self, index: usize, _: Duration) {
            self.pending[index] = true;
        }

        fn cancel(&mut self, index: usize) {
            self.pending[(index + self.slip) % 100] = false;
        }

        fn fire(&mut self, _: usize) -> Result<()> {
            (0..100).filter(|&index| self.pending[index]).for_each(fired);
            Ok(())
        }
    }

    #[test]
    fn the_right_number_of_wrong_timers_is_noticed() {
        let plan = Plan::new(100).unwrap();
        let play = |slip| plan.play(&mut List { pending: [false; 100], slip }, || Ok(()));
        play(0).unwrap();
        assert_eq!(play(1).unwrap_err().to_string(), "50 fired, and not just the 50 due");
    }
}
