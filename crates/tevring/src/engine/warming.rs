//! Fetching what the next handlers will touch.
//!
//! The kernel's work for one round pushes ours out of the cache. Asking for a few dozen events'
//! memory at once, one level of pointers at a time, lets those misses overlap.

use super::{Engine, Slot, State};
use crate::arena::Arena;
use crate::backend::Ownership;

/// With fewer events waiting than this, it costs more than it saves.
pub(super) const FEWEST: usize = 4;
/// More would be pushed out again before their turns came.
pub(super) const MOST: usize = 48;

impl<P> Engine<P> {
    /// To be called before a handler. Now and then it shows `warm` the payloads of the coming
    /// events, to fetch what those point to. `warm` must not call the engine.
    #[inline(always)]
    pub fn look_ahead(&self, warm: impl Fn(&P)) {
        let state = &mut *self.0.borrow_mut();
        if state.poller.as_ref().is_some_and(|poller| poller.cold_watches() >= FEWEST) {
            state.warm_watches(&warm);
        }
        if state.operations.as_mut().is_some_and(|operations| operations.take_cold_round()) {
            state.warm_completions(&warm);
        }
    }
}

impl<P> State<P> {
    #[inline(never)]
    fn warm_watches(&mut self, warm: &impl Fn(&P)) {
        let Some(poller) = self.poller.as_deref_mut() else { return };
        let coming = poller.warm_watches(MOST);
        let owners = |of_operations| {
            let is_of_kind = move |&(_, kind): &_| (kind == Ownership::Operation) == of_operations;
            coming.clone().filter(is_of_kind).map(|(owner, _)| owner.index())
        };
        match self.operations.as_deref().filter(|_| owners(true).next().is_some()) {
            Some(operations) => {
                warm_slots(&self.slots, operations.warm_waiters(owners(true)), warm)
            }
            None => warm_slots(&self.slots, owners(false), warm),
        }
    }

    #[inline(never)]
    fn warm_completions(&self, warm: &impl Fn(&P)) {
        if let Some(operations) = &self.operations {
            warm_slots(&self.slots, operations.coming_owners(), warm);
        }
    }
}

#[inline(always)]
fn warm_slots<P>(
    slots: &Arena<Slot<P>>,
    indexes: impl Iterator<Item = u32> + Clone,
    warm: &impl Fn(&P),
) {
    indexes.clone().for_each(|index| slots.prefetch(index));
    indexes.filter_map(|index| slots.at(index)?.payload.as_ref()).for_each(warm);
}
