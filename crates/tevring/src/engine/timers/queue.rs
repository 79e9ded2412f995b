//! The deadlines on one clock, as a quickheap: an array that is sorted only as far as is needed.
//!
//! Adding a late deadline is one push. Finding the first splits the array at its median, then the
//! earlier half, and so on, and those splits serve the following ones too. So the work for each
//! item is logarithmic, as in a binary heap, but runs through memory in order.
//!
//! A cancelled timer's item stays, which spares an index that every move would have to update.

use std::num::NonZeroU32;

use crate::clock::{NEVER, Nanos};

/// A part that is no longer than this is sorted rather than split.
const SHORT: usize = 32;
/// Twice what parts that double in length can come to.
const MOST_SPLITS: usize = 64;

#[derive(Clone, Copy)]
pub(in crate::engine) struct Item {
    pub(in crate::engine) deadline: Nanos,
    /// Puts equal deadlines in order of arrival.
    pub(super) order: NonZeroU32,
    /// The timer's entry in the table.
    pub(in crate::engine) index: u32,
}

impl Item {
    const LAST: Self = Self { deadline: NEVER, order: NonZeroU32::MAX, index: u32::MAX };

    /// One wide number, which compares without a branch.
    #[inline(always)]
    fn rank(&self) -> i128 {
        i128::from(self.deadline) << 64 | i128::from(self.order.get())
    }
}

/// The items before `position` rank below `rank`, and the others do not.
struct Split {
    rank: i128,
    position: usize,
}

pub(super) struct Queue {
    items: Vec<Item>,
    /// The items before this have been taken.
    start: usize,
    /// From the latest to the earliest.
    splits: Vec<Split>,
    /// The items from `start` to here are sorted, and precede all the others.
    sorted_end: usize,
    pub(super) live: usize,
    /// No live item precedes it. It may itself have been cancelled or taken.
    pub(super) earliest: Item,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            start: 0,
            splits: Vec::new(),
            sorted_end: 0,
            live: 0,
            earliest: Item::LAST,
        }
    }
}

impl Queue {
    #[inline(always)]
    pub(super) fn push(&mut self, item: Item, is_live: impl Fn(&Item) -> bool) {
        if self.items.len() > 2 * self.live + SHORT {
            self.sweep(is_live);
        }
        self.live += 1;
        if item.rank() < self.earliest.rank() {
            self.earliest = item;
        }
        let mut hole = self.items.len();
        self.items.push(item);
        // Each later part moves up by one, by moving its first item to its end.
        for split in self.splits.iter_mut().take_while(|split| item.rank() < split.rank) {
            self.items.swap(hole, split.position);
            (hole, split.position) = (split.position, split.position + 1);
        }
        if hole == self.sorted_end {
            self.sorted_end = self.start;
        }
    }

    /// Notes that an item is no longer live.
    #[inline(always)]
    pub(super) fn cancelled(&mut self) {
        self.live -= 1;
        if self.live == 0 {
            self.items.clear();
            self.splits.clear();
            (self.start, self.sorted_end, self.earliest) = (0, 0, Item::LAST);
        }
    }

    #[inline(always)]
    pub(super) fn first(
        &mut self,
        is_live: impl Fn(&Item) -> bool,
        prefetch: impl Fn(&Item),
    ) -> Option<Item> {
        if self.live == 0 {
            return None;
        }
        while !is_live(&self.earliest) {
            if self.start == self.sorted_end {
                self.sort_first_part(&is_live);
                self.items[self.start..self.sorted_end].iter().for_each(&prefetch);
            }
            self.earliest = self.items[self.start];
            self.start += usize::from(!is_live(&self.earliest));
        }
        Some(self.earliest)
    }

    #[inline(never)]
    fn sort_first_part(&mut self, is_live: impl Fn(&Item) -> bool) {
        if self.items.len() - self.start > 2 * self.live + SHORT {
            self.sweep(is_live);
        }
        self.splits.pop_if(|split| split.position == self.start);
        if self.splits.len() > MOST_SPLITS {
            self.merge_parts();
        }
        let mut end = self.splits.last().map_or(self.items.len(), |split| split.position);
        while end - self.start > SHORT {
            let half = (end - self.start) / 2;
            let (_, median, _) =
                self.items[self.start..end].select_nth_unstable_by_key(half, Item::rank);
            end = self.start + half;
            self.splits.push(Split { rank: median.rank(), position: end });
        }
        self.items[self.start..end].sort_unstable_by_key(Item::rank);
        self.sorted_end = end;
    }

    /// Ever earlier deadlines make many short parts, each of which a push would have to pass.
    #[cold]
    fn merge_parts(&mut self) {
        let mut longer = usize::MAX;
        self.splits.retain(|split| {
            let length = split.position - self.start;
            (length <= longer / 2).then(|| longer = length).is_some()
        });
    }

    /// Drops the items that are not live.
    #[inline(never)]
    fn sweep(&mut self, is_live: impl Fn(&Item) -> bool) {
        self.items.drain(..self.start);
        self.items.retain(is_live);
        self.splits.clear();
        (self.start, self.sorted_end) = (0, 0);
    }

    /// The live items, for giving them new orders that rank as the old ones did.
    pub(super) fn items_to_renumber(&mut self, is_live: impl Fn(&Item) -> bool) -> &mut [Item] {
        self.sweep(is_live);
        self.earliest = Item { deadline: Nanos::MIN, order: NonZeroU32::MIN, ..Item::LAST };
        &mut self.items
    }
}
