//! Changing watches, and the queue in which ready ones take turns.

use super::entries::{Source, Table};
use super::watch::{Age, Ownership, Place, Watch};
use crate::interest::Condition;
use crate::token::Token;

impl<P: Default> Table<P> {
    pub(crate) fn insert_watch(&mut self, watch: Watch) -> Token {
        self.watches.wanting[watch.ownership as usize] += u32::from(!watch.wanted().is_empty());
        self.insert(P::default(), Source::Watch(watch))
    }

    pub(crate) fn remove_watch(&mut self, index: u32) -> P {
        self.change_watch(index, |watch| watch.place = Place::Ended);
        self.remove(index).0
    }
}

impl<P> Table<P> {
    /// Applies `edit`, and returns whether it changed what the watch wants.
    ///
    /// A changed watch keeps its turn, or a neighbour that keeps changing it could starve it.
    pub(crate) fn change_watch(&mut self, index: u32, edit: impl FnOnce(&mut Watch)) -> bool {
        let watch = self.watch_mut(index);
        let before = watch.wanted();
        edit(watch);
        let (after, ownership) = (watch.wanted(), watch.ownership);
        if before != after {
            watch.age = watch.age.and(Some(Age::Suspect));
        }
        let wanting = &mut self.watches.wanting[ownership as usize];
        *wanting = *wanting + u32::from(!after.is_empty()) - u32::from(!before.is_empty());
        before != after
    }

    /// Ends a watch whose descriptor is gone. It stays until its owner removes it.
    pub(crate) fn end_watch(&mut self, index: u32) {
        self.change_watch(index, |watch| watch.place = Place::Ended);
        let mut ended = std::mem::take(&mut self.watches.ended);
        // A context that never runs must not collect the tokens of removed watches for ever.
        if ended.len() > 2 * self.len() + 16 {
            ended.retain(|token| self.get(token).is_some());
        }
        ended.push(self.token_at(index));
        self.watches.ended = ended;
    }

    #[inline(always)]
    pub(crate) fn wanting(&self, ownership: Ownership) -> u32 {
        self.watches.wanting[ownership as usize]
    }

    /// From here on, earlier reports are no longer fresh.
    #[inline(always)]
    pub(crate) fn begin_pass(&mut self) {
        self.watches.pass = self.watches.pass.wrapping_add(1);
    }

    #[inline(always)]
    pub(crate) fn pass(&self) -> u32 {
        self.watches.pass
    }

    /// Queues the watch if `condition` is of interest to it.
    #[inline(always)]
    pub(crate) fn report(&mut self, index: u32, condition: Condition, age: Age) {
        let pass = self.pass();
        if std::mem::replace(&mut self.watches.reported_in, pass) != pass && self.has_ready() {
            self.age_reports();
        }
        let token = self.token_at(index);
        let watch = self.watch_mut(index);
        if !condition.ready_for(watch.wanted()).is_empty() {
            watch.condition = condition;
            if watch.age.replace(age).is_none() {
                self.watches.queue.push(token);
            }
        }
    }

    #[cold]
    fn age_reports(&mut self) {
        for at in 0..self.watches.queue.len() {
            if let Some(watch) = self.watches.queue.get(at).and_then(|token| self.find_watch(token))
            {
                watch.age = watch.age.map(|age| if age == Age::Fresh { Age::Old } else { age });
            }
        }
    }

    #[inline(always)]
    pub(crate) fn has_ready(&self) -> bool {
        !(self.watches.queue.is_empty() && self.watches.ended.is_empty())
    }

    /// The watch whose turn comes after this many others.
    #[inline(always)]
    pub(crate) fn ready_after(&self, others: usize) -> Option<u32> {
        self.watches.queue.get(others).map(|token| token.index)
    }

    #[inline(always)]
    pub(crate) fn pop_ended(&mut self) -> Option<Token> {
        self.watches.ended.pop()
    }

    /// The next watch that has been reported, and how old that report is now.
    #[inline(always)]
    pub(crate) fn pop_ready(&mut self) -> Option<(Token, &Watch, Age)> {
        loop {
            let token = self.watches.queue.pop()?;
            let Some(age) = self.find_watch(token).and_then(|watch| watch.age.take()) else {
                continue;
            };
            let has_aged = age == Age::Fresh && self.watches.reported_in != self.pass();
            return Some((token, self.watch(token.index), if has_aged { Age::Old } else { age }));
        }
    }
}
