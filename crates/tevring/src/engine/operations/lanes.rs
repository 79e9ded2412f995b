//! Each descriptor's lists of operations: one for input, one for output, and one for the rest.

use std::rc::Rc;

use super::{Operations, Stage};
use crate::op::describe::Lane;
use crate::resource::descriptor::Descriptor;

#[inline]
fn same(first: Option<&Descriptor>, second: Option<&Descriptor>) -> bool {
    first.map(|fd| Rc::as_ptr(&fd.0)) == second.map(|fd| Rc::as_ptr(&fd.0))
}

impl Operations {
    /// Puts an operation at the end of its present step's list. Returns whether it may start.
    #[inline(always)]
    pub(super) fn join_lane(&mut self, index: u32) -> bool {
        let record = &mut self.records[index];
        let (target, second) = (record.op.common().fd.as_ref(), record.op.second());
        if target.into_iter().chain(second).any(|fd| !Rc::ptr_eq(&fd.0.hub, &self.hub)) {
            // Its lists are another context's, so it will fail without joining one.
            return true;
        }
        (record.target, record.second, record.lane, record.listed) =
            (target.cloned(), second.cloned(), record.op.lane(), true);
        record.second.iter().for_each(|fd| fd.0.guests.set(fd.0.guests.get() + 1));
        let Some(target) = &record.target else { return true };
        let list = &target.0.lanes[record.lane as usize];
        let Some((first, last)) = list.replace(Some((index, index))) else { return true };
        list.set(Some((first, index)));
        record.previous = Some(last);
        let free = record.lane == Lane::Free;
        self.records[last].next = Some(index);
        free
    }

    /// Takes an operation off its list, and lets the next one start if it was the first.
    #[inline(always)]
    pub(super) fn leave_lane(&mut self, index: u32) {
        let record = &mut self.records[index];
        record.listed = false;
        record.second.take().inspect(|fd| fd.0.guests.set(fd.0.guests.get() - 1));
        let Some(target) = record.target.take() else { return };
        let (previous, next, list) =
            (record.previous.take(), record.next.take(), &target.0.lanes[record.lane as usize]);
        let ends = list.get().and_then(|(first, last)| {
            Some((
                if first == index { next? } else { first },
                if last == index { previous? } else { last },
            ))
        });
        list.set(ends);
        if let Some(previous) = previous {
            self.records[previous].next = next;
        }
        if let Some(next) = next {
            self.records[next].previous = previous;
            if previous.is_none() && self.records[next].stage == Stage::Behind {
                self.queue(next);
            }
        }
        if target.0.closer.get().is_some_and(|closer| closer.index() == index) {
            target.0.closer.set(None);
            target.0.close();
        }
    }

    /// Follows a chain to its next link. Returns whether that may start.
    #[inline]
    pub(super) fn change_lane(&mut self, index: u32) -> bool {
        let record = &self.records[index];
        if record.listed
            && record.lane == record.op.lane()
            && same(record.target.as_ref(), record.op.common().fd.as_ref())
            && same(record.second.as_ref(), record.op.second())
        {
            return true;
        }
        self.leave_lane(index);
        self.join_lane(index)
    }

    /// Every operation that refers to `fd`.
    pub(super) fn operations_on(&self, fd: &Descriptor) -> Vec<crate::arena::Key> {
        let firsts = fd.0.lanes.iter().map(|list| list.get().map(|(first, _)| first));
        let listed = firsts
            .flat_map(|first| std::iter::successors(first, |&index| self.records[index].next));
        let mut keys: Vec<_> = listed.filter_map(|index| self.records.key_at(index)).collect();
        if fd.0.guests.get() > 0 {
            let guests = self.records.iter().filter(|(_, record)| {
                same(record.second.as_ref(), Some(fd)) && !same(record.target.as_ref(), Some(fd))
            });
            keys.extend(guests.map(|(key, _)| key));
        }
        keys
    }
}
