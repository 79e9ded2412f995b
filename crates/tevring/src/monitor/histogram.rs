//! Spans of time, counted in four buckets for each doubling.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

const BUCKETS: usize = 128;
/// The first bucket has all that is shorter than two to this power, in nanoseconds.
const LEAST_POWER: u32 = 6;

/// Only its own thread writes to a record, so this needs no locked instruction.
#[inline(always)]
pub(super) fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

#[inline(always)]
fn bucket_of(nanos: u64) -> usize {
    match nanos.checked_ilog2() {
        Some(power @ LEAST_POWER..) => {
            let quarter = (nanos >> (power - 2)) as usize % 4;
            (1 + 4 * (power - LEAST_POWER) as usize + quarter).min(BUCKETS - 1)
        }
        _ => 0,
    }
}

fn middle_of(bucket: usize) -> u64 {
    let Some(index) = bucket.checked_sub(1) else { return 1 << (LEAST_POWER - 1) };
    (9 + 2 * (index as u64 % 4)) << (LEAST_POWER - 3 + index as u32 / 4)
}

#[repr(C)]
pub(super) struct Histogram {
    count: AtomicU64,
    total: AtomicU64,
    longest: AtomicU64,
    buckets: [AtomicU32; BUCKETS],
}

impl Histogram {
    #[inline(always)]
    pub(super) fn note(&self, nanos: u64) {
        add(&self.count, 1);
        add(&self.total, nanos);
        if nanos > self.longest.load(Relaxed) {
            self.longest.store(nanos, Relaxed);
        }
        let bucket = &self.buckets[bucket_of(nanos)];
        match bucket.load(Relaxed).checked_add(1) {
            Some(count) => bucket.store(count, Relaxed),
            None => self.halve(),
        }
    }

    #[cold]
    fn halve(&self) {
        self.buckets
            .iter()
            .for_each(|bucket| bucket.store(bucket.load(Relaxed).div_ceil(2), Relaxed));
    }

    pub(super) fn clear(&self) {
        if self.count.load(Relaxed) > 0 {
            [&self.count, &self.total, &self.longest]
                .iter()
                .for_each(|word| word.store(0, Relaxed));
            self.buckets.iter().for_each(|bucket| bucket.store(0, Relaxed));
        }
    }

    pub(super) fn read(&self) -> Distribution {
        let [count, total, longest] =
            [&self.count, &self.total, &self.longest].map(|word| word.load(Relaxed));
        let buckets = self.buckets.iter().map(|bucket| bucket.load(Relaxed).into()).collect();
        Distribution { count, total, longest, buckets }
    }
}

/// Spans of time, in nanoseconds, as a reader sees them.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// How many there were.
    pub count: u64,
    /// Their sum.
    pub total: u64,
    /// The longest of them.
    pub longest: u64,
    buckets: Vec<u64>,
}

impl Distribution {
    /// Adds another's spans.
    pub fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.total = self.total.saturating_add(other.total);
        self.longest = self.longest.max(other.longest);
        self.buckets.resize(BUCKETS, 0);
        for (ours, theirs) in self.buckets.iter_mut().zip(&other.buckets) {
            *ours = ours.saturating_add(*theirs);
        }
    }

    /// The span that `share` of them do not exceed, within an eighth. 0 if there were none.
    pub fn quantile(&self, share: f64) -> u64 {
        let all: f64 = self.buckets.iter().map(|&count| count as f64).sum();
        let (rank, mut seen) = ((all * share).ceil().max(1.0), 0.0);
        let bucket = self.buckets.iter().position(|&count| {
            seen += count as f64;
            seen >= rank
        });
        match bucket {
            Some(bucket) if rank < all && bucket < BUCKETS - 1 => {
                middle_of(bucket).min(self.longest)
            }
            _ => self.longest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Histogram {
        let [count, total, longest] = Default::default();
        Histogram { count, total, longest, buckets: std::array::from_fn(|_| 0.into()) }
    }

    #[test]
    fn quantiles_are_within_an_eighth_of_the_sorted_spans() {
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..200 {
            let (halves, mut merged) = ([empty(), empty()], Distribution::default());
            let mut span = || 64 + (random.u64(..1 << 37) >> random.u32(..37));
            let mut spans: Vec<_> = (0..300).map(|_| span()).collect();
            spans.iter().for_each(|&span| halves[span as usize % 2].note(span));
            halves.iter().for_each(|half| merged.merge(&half.read()));
            spans.sort();
            assert_eq!(
                (merged.count, merged.total, merged.longest),
                (300, spans.iter().sum(), spans[299])
            );
            for (share, exact) in [(0.5, spans[149]), (0.99, spans[296]), (1.0, spans[299])] {
                assert!(merged.quantile(share).abs_diff(exact) <= exact / 8, "{share}: {exact}");
            }
        }
    }

    #[test]
    fn a_full_bucket_keeps_the_proportions() {
        let histogram = empty();
        histogram.note(u64::MAX);
        histogram.buckets[bucket_of(1000)].store(u32::MAX, Relaxed);
        histogram.buckets[bucket_of(5000)].store(u32::MAX / 2, Relaxed);
        histogram.note(1000);
        assert_eq!([0.6, 0.7].map(|share| histogram.read().quantile(share)), [960, 4608]);
        assert_eq!(empty().read().quantile(0.5), 0);
    }
}
