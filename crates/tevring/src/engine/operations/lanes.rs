//! Each descriptor's lists of operations: one for input, one for output, and one for the rest.
//!
//! An operation with a second descriptor is on a list of each. It joins both at once, so two
//! operations never wait for each other.

use std::rc::Rc;

use super::{Operations, Record, Stage};
use crate::arena::Key;
use crate::backend::Poller;
use crate::op::describe::Lane;
use crate::resource::descriptor::{Descriptor, Inner};

#[inline]
fn same(first: Option<&Descriptor>, second: Option<&Descriptor>) -> bool {
    first.map(|fd| Rc::as_ptr(&fd.0)) == second.map(|fd| Rc::as_ptr(&fd.0))
}

/// Marks an entry on a list as that of the operation's second descriptor. The rest is its index.
const SECOND: u32 = 1 << 31;

/// An operation's place on one list.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub(super) lane: Lane,
    previous: u32,
    next: u32,
}

impl Seat {
    pub(super) const NONE: Self = Self { lane: Lane::Free, previous: NOBODY, next: NOBODY };
}

/// In place of a neighbour's entry, since an `Option` would make each record larger.
const NOBODY: u32 = u32::MAX;

#[inline(always)]
fn somebody(entry: u32) -> Option<u32> {
    (entry != NOBODY).then_some(entry)
}

impl Record {
    fn has_turn(&self) -> bool {
        self.seats.iter().all(|seat| seat.previous == NOBODY || seat.lane == Lane::Free)
    }

    #[inline]
    pub(super) fn holds_up_others(&self) -> bool {
        self.seats.iter().any(|seat| seat.next != NOBODY && seat.lane != Lane::Free)
    }
}

impl Operations {
    #[inline(always)]
    fn seat(&mut self, entry: u32) -> &mut Seat {
        &mut self.records[entry & !SECOND].seats[usize::from(entry & SECOND != 0)]
    }

    /// Puts an operation at the end of its present step's lists. Returns whether it may start.
    #[inline(always)]
    pub(super) fn join_lane(&mut self, index: u32) -> bool {
        let op = &self.records[index].op;
        let (target, second) = (op.common().fd.clone(), op.second().cloned());
        // One with another context's descriptor will fail without joining a list.
        if !target.iter().chain(&second).all(|fd| Rc::ptr_eq(&fd.0.hub, &self.hub)) {
            return true;
        }
        let lanes = [op.lane(), op.second_lane()];
        self.records[index].seats = lanes.map(|lane| Seat { lane, ..Seat::NONE });
        target.iter().for_each(|fd| self.take_seat(index, fd));
        second.iter().for_each(|fd| self.take_seat(index | SECOND, fd));
        let record = &mut self.records[index];
        (record.target, record.second, record.listed) = (target, second, true);
        record.has_turn()
    }

    #[inline(always)]
    fn take_seat(&mut self, entry: u32, fd: &Descriptor) {
        let lane = self.seat(entry).lane;
        let list = &fd.0.lanes[lane as usize];
        let Some((first, last)) = list.replace(Some((entry, entry))) else { return };
        list.set(Some((first, entry)));
        self.seat(entry).previous = last;
        self.seat(last).next = entry;
        if self.records[last & !SECOND].was_offered && lane != Lane::Free {
            self.unclaimed.extend(self.records.key_at(last & !SECOND));
        }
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

    /// Something was put back on `fd`, so a read or splice that waits for the kernel must look
    /// there first.
    pub(super) fn restart_reader(&mut self, fd: &Inner, poller: &mut Poller) {
        let splices = self.entries(fd, Lane::Free).filter(|entry| entry & SECOND != 0);
        let readers = self.entries(fd, Lane::Input).take(1).chain(splices);
        for index in Vec::from_iter(readers.map(|entry| entry & !SECOND)) {
            match self.records[index].stage {
                Stage::InRing | Stage::RingWait => self.interrupt(index, poller),
                Stage::Watching => self.queue(index),
                _ => {}
            }
        }
    }

    #[inline(always)]
    pub(super) fn leave_lane(&mut self, index: u32) {
        let record = &mut self.records[index];
        record.listed = false;
        let (target, second) = (record.target.take(), record.second.take());
        second.inspect(|fd| self.leave_seat(index | SECOND, fd));
        let Some(target) = target else { return };
        self.leave_seat(index, &target);
        if target.0.closer.get().is_some_and(|closer| closer.index() == index) {
            target.0.closer.set(None);
            target.0.close();
        }
    }

    /// Joins its neighbours, and lets the next start if that has its turn now.
    #[inline(always)]
    fn leave_seat(&mut self, entry: u32, fd: &Descriptor) {
        let Seat { lane, previous, next } = std::mem::replace(self.seat(entry), Seat::NONE);
        let list = &fd.0.lanes[lane as usize];
        list.set(list.get().and_then(|(first, last)| {
            Some((
                if first == entry { somebody(next)? } else { first },
                if last == entry { somebody(previous)? } else { last },
            ))
        }));
        if previous != NOBODY {
            self.seat(previous).next = next;
        }
        if next != NOBODY {
            self.seat(next).previous = previous;
            let record = &self.records[next & !SECOND];
            if record.stage == Stage::Behind && record.has_turn() {
                self.queue(next & !SECOND);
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
            && record.seats.map(|seat| seat.lane) == [record.op.lane(), record.op.second_lane()]
            && same(record.target.as_ref(), record.op.common().fd.as_ref())
            && same(record.second.as_ref(), record.op.second())
        {
            return true;
        }
        self.leave_lane(index);
        self.join_lane(index)
    }

    fn entries(&self, fd: &Inner, lane: Lane) -> impl Iterator<Item = u32> {
        let next = |&entry: &u32| {
            somebody(self.records[entry & !SECOND].seats[usize::from(entry & SECOND != 0)].next)
        };
        std::iter::successors(fd.lanes[lane as usize].get().map(|(first, _)| first), next)
    }

    /// Every operation that refers to `fd`.
    pub(super) fn operations_on(&self, fd: &Descriptor) -> Vec<Key> {
        let is_repeat = |entry: u32| {
            entry & SECOND != 0 && same(self.records[entry & !SECOND].target.as_ref(), Some(fd))
        };
        [Lane::Input, Lane::Output, Lane::Free]
            .into_iter()
            .flat_map(|lane| self.entries(&fd.0, lane))
            .filter(|&entry| !is_repeat(entry))
            .filter_map(|entry| self.records.key_at(entry & !SECOND))
            .collect()
    }
}
