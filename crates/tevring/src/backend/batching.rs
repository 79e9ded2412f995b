//! Deciding when a wait in the ring holds out for several completions.
//!
//! A server that keeps pace with its clients wakes for every message or two. Letting a few gather
//! saves those sleeps and system calls, and costs a delay, so the user has to ask for it.

use crate::clock::Nanos;
use crate::sys::ring::Batch;

/// How many completions to hold out for, beyond one for each request that is being submitted.
const FURTHER: usize = 8;
/// The kernel makes as many completions as it is asked for before we see any. With many more, the
/// first sockets have left the cache by the time that their handlers run.
const LARGEST: usize = 28;
/// With fewer operations in the ring, waiting for some would leave too few to keep the peers busy.
const FEWEST_IN_FLIGHT: usize = 3 * FURTHER;
const LONGEST_REST: u16 = 1023;

pub(super) struct Batching {
    /// Zero for never.
    patience_micros: u32,
    /// How many waits to let pass after one that was in vain, and how many of those are left.
    rest: u16,
    rest_left: u16,
}

impl Batching {
    pub(super) fn new(patience_micros: u32) -> Self {
        Self { patience_micros, rest: 0, rest_left: 0 }
    }

    #[inline(always)]
    pub(super) fn is_on(&self, in_flight: usize) -> bool {
        self.patience_micros > 0 && in_flight >= FEWEST_IN_FLIGHT
    }

    /// What a wait of at most `timeout` should hold out for, if anything.
    #[inline(always)]
    pub(super) fn plan(
        &mut self,
        in_flight: usize,
        unsent: usize,
        timeout: Nanos,
    ) -> Option<Batch> {
        if !self.is_on(in_flight)
            || !(1..=LARGEST - FURTHER).contains(&unsent)
            || timeout <= Nanos::from(self.patience_micros) * 1000
        {
            return None;
        }
        let resting = self.rest_left > 0;
        self.rest_left -= u16::from(resting);
        let count = (unsent + FURTHER) as u32;
        (!resting).then_some(Batch { count, patience_micros: self.patience_micros })
    }

    pub(super) fn learn(&mut self, batch: Batch, completions: usize) {
        if completions + FURTHER / 2 >= batch.count as usize {
            self.rest /= 2;
        } else {
            self.rest = LONGEST_REST.min(self.rest * 2 + 1);
            self.rest_left = self.rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::NEVER;

    /// How many of 10,000 waits hold out, if each would get this many completions.
    fn holding_out(batching: &mut Batching, completions: usize) -> usize {
        let mut wait =
            || batching.plan(100, 1, NEVER).map(|batch| batching.learn(batch, completions));
        (0..10_000).filter_map(|_| wait()).count()
    }

    #[test]
    fn it_backs_off_for_a_lone_client_and_returns_for_a_crowd() {
        let batching = &mut Batching::new(100);
        assert!((1..25).contains(&holding_out(batching, 2)));
        assert!(holding_out(batching, 1 + FURTHER) > 10_000 - usize::from(LONGEST_REST) - 1);
    }

    #[test]
    fn it_never_holds_out_unasked_or_past_a_timeout() {
        assert_eq!(holding_out(&mut Batching::new(0), 20), 0);
        assert!(Batching::new(100).plan(100, 1, 100_000).is_none());
        assert!(Batching::new(100).plan(FEWEST_IN_FLIGHT - 1, 1, NEVER).is_none());
    }
}
