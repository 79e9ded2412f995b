//! Pending timers: a heap for each clock.
//!
//! A cancelled timer's entry stays in its heap, which spares both a search and an index that every
//! move would have to update. Such entries are never first, and never more than a third of a heap.

mod heap;

use crate::clock::{NEVER, Nanos, TimeBase, TimeSource};
use crate::sys::memory::prefetch;
use heap::{Entry, Heap};

const NOT_QUEUED: u32 = 0;
/// Small heaps are not worth sweeping.
const SLACK: usize = 32;

pub(super) enum Next {
    /// Taken off its heap.
    Due { slot: u32, deadline: Nanos },
    /// Nothing is due for this long.
    In(Nanos),
}

#[derive(Default)]
pub(super) struct Timers {
    heaps: [Heap; 2],
    /// How many of each heap's entries are cancelled ones.
    stale: [usize; 2],
    /// For each slot, the `order` of the entry that counts.
    orders: Vec<u32>,
    arrivals: u32,
    /// A time that the monotonic clock has reached, which spares overdue timers a look at it.
    reached: Option<Nanos>,
}

impl Timers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !(self.has(TimeBase::Monotonic) || self.has(TimeBase::Wall))
    }

    #[inline]
    pub(super) fn has(&self, base: TimeBase) -> bool {
        self.heaps[base as usize].len() > 0
    }

    #[inline]
    pub(super) fn contains(&self, slot: u32) -> bool {
        self.orders.get(slot as usize).is_some_and(|&order| order != NOT_QUEUED)
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, slot: u32) {
        prefetch(self.orders.as_ptr().wrapping_add(slot as usize));
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, slot: u32, base: TimeBase, deadline: Nanos) {
        if self.orders.len() <= slot as usize {
            self.orders.resize(slot as usize + 1, NOT_QUEUED);
        }
        if self.arrivals == u32::MAX {
            self.renumber();
        }
        self.arrivals += 1;
        self.orders[slot as usize] = self.arrivals;
        self.heaps[base as usize].push(Entry { deadline, order: self.arrivals, slot });
    }

    /// Starts counting arrivals afresh, keeping their order.
    #[cold]
    fn renumber(&mut self) {
        [TimeBase::Monotonic, TimeBase::Wall].into_iter().for_each(|base| self.sweep(base));
        let mut all: Vec<_> = self.heaps.iter_mut().flat_map(Heap::entries).collect();
        all.sort_unstable_by_key(|entry| entry.order);
        self.arrivals = all.len() as u32;
        for (order, entry) in (1..).zip(all) {
            (entry.order, self.orders[entry.slot as usize]) = (order, order);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: u32, base: TimeBase) {
        if std::mem::replace(&mut self.orders[slot as usize], NOT_QUEUED) == NOT_QUEUED {
            return;
        }
        let (heap, stale) = (&mut self.heaps[base as usize], &mut self.stale[base as usize]);
        if heap.first().is_some_and(|first| first.slot == slot) {
            heap.remove_first();
            let mut patience = heap.len() / 64 + SLACK;
            while *stale > 0
                && heap.first().is_some_and(|first| self.orders[first.slot as usize] != first.order)
            {
                // One sweep is quicker than taking off a long run of them.
                if patience == 0 {
                    return self.sweep(base);
                }
                heap.remove_first();
                (*stale, patience) = (*stale - 1, patience - 1);
            }
        } else {
            *stale += 1;
        }
        if *stale > heap.len() / 3 + SLACK {
            self.sweep(base);
        }
    }

    #[inline(never)]
    fn sweep(&mut self, base: TimeBase) {
        self.heaps[base as usize].retain(|entry| self.orders[entry.slot as usize] == entry.order);
        self.stale[base as usize] = 0;
    }

    /// The timer that is soonest, or longest overdue, and how far off it is.
    #[inline(always)]
    fn nearest(&self, time: &TimeSource) -> Option<(Nanos, TimeBase, Entry)> {
        let first = |base: TimeBase| {
            let entry = *self.heaps[base as usize].first()?;
            let gap = match entry.deadline {
                NEVER => NEVER,
                // The wall clock is past its origin; C programs use that deadline for "at once".
                0 if base == TimeBase::Wall && time.0.is_none() => Nanos::MIN,
                // With one clock in use there is nothing to compare, so a glance may do.
                deadline if !self.has(TimeBase::Monotonic) && time.wall_has_passed(deadline) => 0,
                deadline => deadline.saturating_sub(time.read(base)),
            };
            Some((gap, base, entry))
        };
        match (first(TimeBase::Monotonic), first(TimeBase::Wall)) {
            (Some(a), Some(b)) => Some(if (a.0, a.2.order) < (b.0, b.2.order) { a } else { b }),
            (a, b) => a.or(b),
        }
    }

    /// Takes off a timer that was due already when the clock was last read.
    #[inline(always)]
    pub(super) fn next_overdue(&mut self) -> Option<(u32, Nanos)> {
        let &Entry { slot, deadline, .. } = self.heaps[TimeBase::Monotonic as usize].first()?;
        (deadline <= self.reached? && !self.has(TimeBase::Wall)).then(|| {
            self.remove(slot, TimeBase::Monotonic);
            (slot, deadline)
        })
    }

    /// Whether a glance at the clock shows that no timer is due.
    #[inline(always)]
    pub(super) fn all_far_off(&self, time: &TimeSource) -> bool {
        let [monotonic, wall] = &self.heaps;
        monotonic.first().is_none_or(|first| time.is_far_from(TimeBase::Monotonic, first.deadline))
            && wall.first().is_none_or(|first| time.is_far_from(TimeBase::Wall, first.deadline))
    }

    /// The slot of the first timer on one clock.
    #[inline]
    pub(super) fn first(&self, base: TimeBase) -> Option<u32> {
        self.heaps[base as usize].first().map(|entry| entry.slot)
    }

    /// How long until a timer is due.
    pub(super) fn gap(&self, time: &TimeSource) -> Nanos {
        self.nearest(time).map_or(NEVER, |(gap, ..)| gap.max(0))
    }

    #[inline(always)]
    pub(super) fn next(&mut self, time: &TimeSource) -> Next {
        match self.nearest(time) {
            None => Next::In(NEVER),
            Some((gap, ..)) if gap > 0 => Next::In(gap),
            Some((gap, base, Entry { slot, deadline, .. })) => {
                if base == TimeBase::Monotonic {
                    self.reached = deadline.checked_sub(gap).filter(|_| gap != Nanos::MIN);
                }
                self.remove(slot, base);
                Next::Due { slot, deadline }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds, resets, cancels and fires at random, beside a sorted list.
    fn agrees_with_a_list(first_arrival: u32, seed: u64) {
        let mut timers = Timers { arrivals: first_arrival, ..Timers::default() };
        let (mut random, mut list) = (fastrand::Rng::with_seed(seed), Vec::<(Nanos, u32)>::new());
        for step in 0..20_000 {
            let slot = random.u32(..500);
            if timers.contains(slot) {
                timers.remove(slot, TimeBase::Wall);
                list.retain(|&(_, listed)| listed != slot);
            }
            match random.u8(..8) {
                0 if step % 4000 > 2000 => {
                    let fired = match timers.next(&TimeSource::default()) {
                        Next::Due { slot, deadline } => Some((deadline, slot)),
                        Next::In(_) => None,
                    };
                    assert_eq!(fired, (!list.is_empty()).then(|| list.remove(0)));
                }
                0 | 1 => {}
                _ => {
                    let deadline = random.i64(1..40);
                    timers.insert(slot, TimeBase::Wall, deadline);
                    list.insert(
                        list.partition_point(|&(due, _)| due <= deadline),
                        (deadline, slot),
                    );
                }
            }
            assert_eq!(timers.first(TimeBase::Wall), list.first().map(|&(_, slot)| slot));
            assert!(timers.heaps[TimeBase::Wall as usize].len() <= 2 * (list.len() + SLACK));
        }
    }

    #[test]
    fn timers_come_out_by_deadline_then_arrival_after_any_changes() {
        agrees_with_a_list(0, 1);
    }

    #[test]
    fn the_order_survives_running_out_of_arrival_numbers() {
        agrees_with_a_list(u32::MAX - 3000, 2);
    }
}
