//! A four-way heap of deadlines. An entry's four children take one cache line's worth.

use std::hint::select_unpredictable;

use crate::clock::Nanos;
use crate::sys::memory::prefetch;

const WAYS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) deadline: Nanos,
    /// Puts equal deadlines in order of arrival.
    pub(super) order: u32,
    pub(super) slot: u32,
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

#[derive(Default)]
pub(super) struct Heap(Vec<Entry>);

impl Heap {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Entry> {
        self.0.first()
    }

    /// Whoever changes these must keep their ranks in the same order.
    pub(super) fn entries(&mut self) -> &mut [Entry] {
        &mut self.0
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        self.0.push(entry);
        self.sift_up(self.0.len() - 1, entry);
    }

    #[inline]
    pub(super) fn remove_first(&mut self) {
        if let Some(last) = self.0.pop()
            && !self.0.is_empty()
        {
            let leaf = self.sink_hole();
            self.sift_up(leaf, last);
        }
    }

    /// Rebuilds the heap from the entries that are wanted.
    pub(super) fn retain(&mut self, wanted: impl Fn(&Entry) -> bool) {
        let mut kept = 0;
        for index in 0..self.0.len() {
            let entry = self.0[index];
            self.0[kept] = entry;
            kept += usize::from(wanted(&entry));
        }
        self.0.truncate(kept);
        (1..kept).for_each(|index| self.sift_up(index, self.0[index]));
    }

    #[inline(always)]
    fn sift_up(&mut self, mut hole: usize, entry: Entry) {
        let heap = &mut self.0[..];
        while hole > 0 && entry.precedes(&heap[(hole - 1) / WAYS]) {
            heap[hole] = heap[(hole - 1) / WAYS];
            hole = (hole - 1) / WAYS;
        }
        heap[hole] = entry;
    }

    /// Moves a hole from the top all the way down. The entry that fills it usually belongs near
    /// the bottom, so this takes fewer comparisons than stopping on the way.
    fn sink_hole(&mut self) -> usize {
        let (heap, mut hole) = (&mut self.0[..], 0);
        loop {
            let first = hole * WAYS + 1;
            let earlier =
                |a: usize, b: usize| select_unpredictable(heap[b].precedes(&heap[a]), b, a);
            let least = if first + WAYS <= heap.len() {
                // One of these families comes next, and in a large heap it is not in the cache.
                (first..first + WAYS)
                    .for_each(|child| prefetch(heap.as_ptr().wrapping_add(child * WAYS + 1)));
                prefetch(heap.as_ptr().wrapping_add((first + WAYS) * WAYS));
                earlier(earlier(first, first + 1), earlier(first + 2, first + 3))
            } else {
                let Some(least) = (first..heap.len()).reduce(earlier) else { return hole };
                least
            };
            heap[hole] = heap[least];
            hole = least;
        }
    }
}
