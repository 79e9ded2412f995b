//! Each descriptor's lists of operations: one for input, one for output, and one for the rest.

use std::rc::Rc;

use super::{Operations, Record, Stage};
use crate::backend::Poller;
use crate::op::describe::{Describe, Lane};
use crate::resource::Hub;
use crate::resource::descriptor::{Descriptor, Inner};

#[inline]
fn same(first: Option<&Descriptor>, second: Option<&Descriptor>) -> bool {
    first.map(|fd| Rc::as_ptr(&fd.0)) == second.map(|fd| Rc::as_ptr(&fd.0))
}

/// The list on which an operation's present step belongs.
pub(super) struct Seat {
    target: Option<Descriptor>,
    second: Option<Descriptor>,
    lane: Lane,
}

impl Seat {
    /// `None` if its lists are another context's, so that it will fail without joining one.
    #[inline(always)]
    pub(super) fn of(op: &(impl Describe + ?Sized), hub: &Rc<Hub>) -> Option<Self> {
        let (target, second) = (op.common().fd.as_ref(), op.second());
        let is_ours = |fd: &Descriptor| Rc::ptr_eq(&fd.0.hub, hub);
        (target.is_none_or(is_ours) && second.is_none_or(is_ours)).then(|| Self {
            target: target.cloned(),
            second: second.cloned(),
            lane: op.lane(),
        })
    }
}

/// The operations before and after one on its list.
type Neighbours = (Option<u32>, Option<u32>);

impl Record {
    /// Joins the end of a list, and returns the operation that was there.
    #[inline(always)]
    pub(super) fn take_seat(&mut self, index: u32, seat: Option<Seat>) -> Option<u32> {
        Seat { target: self.target, second: self.second, lane: self.lane } = seat?;
        self.listed = true;
        self.second.iter().for_each(|fd| fd.0.guests.set(fd.0.guests.get() + 1));
        let list = &self.target.as_ref()?.0.lanes[self.lane as usize];
        let (first, last) = list.replace(Some((index, index)))?;
        list.set(Some((first, index)));
        self.previous = Some(last);
        self.previous
    }

    /// Leaves its list, and returns its neighbours if it had any.
    #[inline(always)]
    pub(super) fn leave_seat(&mut self, index: u32) -> Option<Neighbours> {
        self.listed = false;
        self.second.take().inspect(|fd| fd.0.guests.set(fd.0.guests.get() - 1));
        let target = self.target.take()?;
        let (previous, next) = (self.previous.take(), self.next.take());
        let list = &target.0.lanes[self.lane as usize];
        let ends = list.get().and_then(|(first, last)| {
            Some((
                if first == index { next? } else { first },
                if last == index { previous? } else { last },
            ))
        });
        list.set(ends);
        if target.0.closer.get().is_some_and(|closer| closer.index() == index) {
            target.0.closer.set(None);
            target.0.close();
        }
        ends.map(|_| (previous, next))
    }
}

impl Operations {
    /// Puts an operation at the end of its present step's list. Returns whether it may start.
    fn join_lane(&mut self, index: u32) -> bool {
        let record = &mut self.records[index];
        let last = record.take_seat(index, Seat::of(&*record.op, &self.hub));
        last.is_none_or(|last| self.line_up(last, index))
    }

    /// Links an operation in after `last`. Returns whether it may start all the same.
    #[inline(always)]
    pub(super) fn line_up(&mut self, last: u32, index: u32) -> bool {
        let Some((key, last)) = self.records.entry_at(last) else { return true };
        last.next = Some(index);
        if last.was_offered && last.lane != Lane::Free {
            self.unclaimed.push(key);
        }
        last.lane == Lane::Free
    }

    /// Lets others past the results that have not been taken by now, when every task that they
    /// woke has had its turn. Such a result belongs to a future that is kept but not polled.
    #[inline(always)]
    pub(super) fn pass_unclaimed(&mut self) {
        while let Some(key) = self.unclaimed.pop() {
            if let Some(record) = self.records.get_mut(key) {
                record.op.give_way();
                self.leave_lane(key.index());
            }
        }
    }

    /// Something was put back on `fd`, so a read that waits for the kernel must look there first.
    pub(super) fn restart_reader(&mut self, fd: &Inner, poller: &mut Poller) {
        let Some((index, _)) = fd.lanes[Lane::Input as usize].get() else { return };
        match self.records[index].stage {
            Stage::InRing | Stage::RingWait => self.interrupt(index, poller),
            Stage::Watching => self.queue(index),
            _ => {}
        }
    }

    pub(super) fn leave_lane(&mut self, index: u32) {
        if let Some(neighbours) = self.records[index].leave_seat(index) {
            self.close_ranks(neighbours);
        }
    }

    /// Joins the neighbours of one that has left, and lets the next start if that was the first.
    #[inline]
    pub(super) fn close_ranks(&mut self, (previous, next): Neighbours) {
        if let Some(previous) = previous {
            self.records[previous].next = next;
        }
        if let Some(next) = next {
            let record = &mut self.records[next];
            record.previous = previous;
            if previous.is_none() && record.stage == Stage::Behind {
                self.queue(next);
            }
        }
    }

    /// Follows a chain to its next link. Returns whether that may start.
    #[inline]
    pub(super) fn change_lane(&mut self, index: u32) -> bool {
        let record = &self.records[index];
        // A link after a close must not inherit its right to use the closed descriptor.
        let has_closed = |fd: &Descriptor| fd.0.closed.get() && !record.op.facts().unstoppable;
        if record.listed
            && !record.target.as_ref().is_some_and(has_closed)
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
