//! Rates, from the difference between two samples.

use std::collections::HashMap;

/// A thread's record or one of its loops. The time tells it from an earlier one with the same ids.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct Source {
    pub pid: u32,
    pub tid: u32,
    pub loop_id: Option<u32>,
    pub began: u64,
}

/// Totals since a source began.
#[derive(Clone, Copy)]
pub struct Counters {
    pub taken: u64,
    pub busy: u64,
    pub events: u64,
}

#[derive(Default)]
pub struct Rates {
    previous: HashMap<Source, Counters>,
    current: HashMap<Source, Counters>,
}

impl Rates {
    /// Forgets the sources that the last sample did not have.
    pub fn begin_sample(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// The busy share and the events a second, since the last sample or else since it began.
    pub fn measure(&mut self, source: Source, now: Counters) -> (f64, f64) {
        let start = Counters { taken: source.began, busy: 0, events: 0 };
        let before = self.previous.get(&source).unwrap_or(&start);
        self.current.insert(source, now);
        let Some(elapsed @ 1..) = now.taken.checked_sub(before.taken) else { return (0.0, 0.0) };
        let rate = |now: u64, before: u64| now.saturating_sub(before) as f64 / elapsed as f64;
        (rate(now.busy, before.busy).min(1.0), rate(now.events, before.events) * 1e9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_of_the_time_since_the_last_sample() {
        const SECOND: u64 = 1_000_000_000;
        let source = Source { pid: 1, tid: 1, loop_id: None, began: 10 * SECOND };
        let mut rates = Rates::default();
        let mut sample = |taken, busy, events| {
            rates.begin_sample();
            rates.measure(source, Counters { taken: taken * SECOND, busy: busy * SECOND, events })
        };
        assert_eq!(sample(14, 1, 8), (0.25, 2.0));
        assert_eq!(sample(16, 2, 18), (0.5, 5.0));
        // Only a damaged record goes backwards, or is busier than the clock.
        assert_eq!(sample(17, 9, 0), (1.0, 0.0));
        assert_eq!(sample(17, 10, 5), (0.0, 0.0));
    }
}
