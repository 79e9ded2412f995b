//! The operations' part in [fetching ahead](crate::engine::warming).

use std::rc::Rc;

use super::Operations;
use crate::engine::warming::MOST;
use crate::sys::memory::prefetch_lines;

impl Operations {
    /// Fetches these records, and what they point to.
    #[inline(never)]
    pub(super) fn warm(&self, indexes: impl Iterator<Item = u32> + Clone) {
        indexes.clone().for_each(|index| self.records.prefetch(index));
        for record in indexes.filter_map(|index| self.records.at(index)) {
            prefetch_lines(record.op.address(), 2);
            record.target.iter().for_each(|fd| prefetch_lines(Rc::as_ptr(&fd.0), 3));
        }
    }

    /// Fetches the first operation that waits on each of these watches, and gives their owners' slots.
    pub(in crate::engine) fn warm_waiters(
        &self,
        watches: impl Iterator<Item = u32> + Clone,
    ) -> impl Iterator<Item = u32> + Clone {
        watches.clone().for_each(|index| self.watched.prefetch(index));
        let waiters = watches.filter_map(|index| self.watched.at(index)?.first_waiter());
        self.warm(waiters.clone());
        self.owners(waiters)
    }

    /// Whether a round has begun whose owners are worth fetching. It says so once.
    #[inline(always)]
    pub(in crate::engine) fn take_cold_round(&mut self) -> bool {
        std::mem::take(&mut self.round_is_cold)
    }

    pub(in crate::engine) fn coming_owners(&self) -> impl Iterator<Item = u32> + Clone {
        self.owners(self.this_round.iter().take(MOST).map(|key| key.index()))
    }

    fn owners(
        &self,
        indexes: impl Iterator<Item = u32> + Clone,
    ) -> impl Iterator<Item = u32> + Clone {
        indexes.filter_map(|index| Some(self.records.at(index)?.owner?.index()))
    }
}
