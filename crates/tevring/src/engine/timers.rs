//! Pending timers: a four-way heap for each clock, with an index for changing any entry.

use std::hint::select_unpredictable;

use crate::clock::{NEVER, Nanos, TimeBase, TimeSource};

const WAYS: usize = 4;
const NOT_QUEUED: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Entry {
    deadline: Nanos,
    /// Puts equal deadlines in order of arrival.
    order: u64,
    slot: u32,
}

impl Entry {
    /// One wide number, which compares without a branch.
    #[inline(always)]
    fn rank(&self) -> i128 {
        i128::from(self.deadline) << 64 | i128::from(self.order)
    }

    #[inline(always)]
    fn precedes(&self, other: &Self) -> bool {
        self.rank() < other.rank()
    }
}

pub(super) enum Next {
    /// Taken off its heap.
    Due { slot: u32, deadline: Nanos },
    /// Nothing is due for this long.
    In(Nanos),
}

#[derive(Default)]
pub(super) struct Timers {
    heaps: [Vec<Entry>; 2],
    /// For each slot, where it is in its heap.
    positions: Vec<u32>,
    arrivals: u64,
    /// A time that the monotonic clock has reached, which spares overdue timers a look at it.
    reached: Option<Nanos>,
}

impl Timers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.heaps.iter().all(Vec::is_empty)
    }

    #[inline]
    pub(super) fn has(&self, base: TimeBase) -> bool {
        !self.heaps[base as usize].is_empty()
    }

    #[inline]
    pub(super) fn contains(&self, slot: u32) -> bool {
        self.positions.get(slot as usize).is_some_and(|&position| position != NOT_QUEUED)
    }

    #[inline]
    pub(super) fn insert(&mut self, slot: u32, base: TimeBase, deadline: Nanos) {
        if self.positions.len() <= slot as usize {
            self.positions.resize(slot as usize + 1, NOT_QUEUED);
        }
        self.arrivals += 1;
        let entry = Entry { deadline, order: self.arrivals, slot };
        let heap = &mut self.heaps[base as usize];
        let end = heap.len();
        heap.push(entry);
        sift_up(heap, &mut self.positions, end, entry);
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: u32, base: TimeBase) {
        let position = std::mem::replace(&mut self.positions[slot as usize], NOT_QUEUED) as usize;
        let heap = &mut self.heaps[base as usize];
        if position < heap.len()
            && let Some(last) = heap.pop()
            && position < heap.len()
        {
            let leaf = sink_hole(heap, &mut self.positions, position);
            sift_up(heap, &mut self.positions, leaf, last);
        }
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

#[inline]
fn place(heap: &mut [Entry], positions: &mut [u32], position: usize, entry: Entry) {
    heap[position] = entry;
    positions[entry.slot as usize] = position as u32;
}

#[inline]
fn sift_up(heap: &mut [Entry], positions: &mut [u32], mut hole: usize, entry: Entry) {
    while hole > 0 {
        let parent = (hole - 1) / WAYS;
        if !entry.precedes(&heap[parent]) {
            break;
        }
        place(heap, positions, hole, heap[parent]);
        hole = parent;
    }
    place(heap, positions, hole, entry);
}

/// Moves a hole all the way down. The entry that fills it usually belongs near the bottom, so
/// this takes fewer comparisons than stopping on the way.
fn sink_hole(heap: &mut [Entry], positions: &mut [u32], mut hole: usize) -> usize {
    loop {
        let first = hole * WAYS + 1;
        let earlier = |a: usize, b: usize| select_unpredictable(heap[b].precedes(&heap[a]), b, a);
        let least = if first + WAYS <= heap.len() {
            earlier(earlier(first, first + 1), earlier(first + 2, first + 3))
        } else {
            let Some(least) = (first..heap.len()).reduce(earlier) else { return hole };
            least
        };
        place(heap, positions, hole, heap[least]);
        hole = least;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_come_out_by_deadline_then_arrival_after_any_removals() {
        let (mut timers, mut expected) = (Timers::default(), Vec::new());
        let deadline_of = |slot: u32| Nanos::from(slot.wrapping_mul(2_654_435_761) % 97) + 1;
        for slot in 0..1000 {
            timers.insert(slot, TimeBase::Wall, deadline_of(slot));
        }
        for slot in 0..1000 {
            match slot % 3 {
                0 => timers.remove(slot, TimeBase::Wall),
                _ => expected.push((deadline_of(slot), slot)),
            }
        }
        expected.sort_unstable();
        let fired = std::iter::from_fn(|| match timers.next(&TimeSource::default()) {
            Next::Due { slot, deadline } => Some((deadline, slot)),
            Next::In(_) => None,
        });
        assert_eq!(fired.collect::<Vec<_>>(), expected);
    }
}
