//! Each descriptor's lists of operations: one for input, one for output, and one for the rest.
//!
//! An operation with a second descriptor is on a list of each. It joins both at once, so two
//! operations never wait for each other.

use std::rc::Rc;

use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::op::op_impl::OpImpl;
use crate::op::plan::OpQueue;
use crate::resource::ReleaseQueue;
use crate::resource::descriptor::{Descriptor, Inner};
use crate::table::{QueueLink, Stage};
use crate::token::{Link, Token};

/// Marks a member of a list as there for its second descriptor. The rest is the operation's index.
const SECOND: u32 = 1 << 31;

#[inline]
fn same(first: Option<&Descriptor>, second: Option<&Descriptor>) -> bool {
    first.map(|fd| Rc::as_ptr(&fd.0)) == second.map(|fd| Rc::as_ptr(&fd.0))
}

/// The lists on which an operation's present step belongs.
pub(super) struct Places {
    target: Option<Descriptor>,
    second: Option<Descriptor>,
    queues: [OpQueue; 2],
}

impl Places {
    /// `None` if its lists are another context's, so that it will fail without joining one.
    #[inline(always)]
    pub(super) fn of(op: &(impl OpImpl + ?Sized), releases: &Rc<ReleaseQueue>) -> Option<Self> {
        let (target, second) = (op.common().fd.as_ref(), op.second());
        let is_ours = |fd: &Descriptor| Rc::ptr_eq(&fd.0.releases, releases);
        (target.is_none_or(is_ours) && second.is_none_or(is_ours)).then(|| Self {
            target: target.cloned(),
            second: second.cloned(),
            queues: [op.queue(), op.second_queue()],
        })
    }
}

impl<P: Payload> Core<P> {
    #[inline(always)]
    fn link(&mut self, member: u32) -> &mut QueueLink {
        &mut self.table.request_mut(member & !SECOND).links[usize::from(member & SECOND != 0)]
    }

    /// Puts an operation at the end of its lists. Returns whether it may start.
    #[inline(always)]
    pub(super) fn join_queues(&mut self, index: u32, places: Option<Places>) -> bool {
        let Some(Places { target, second, queues }) = places else { return true };
        let is_first = target.as_ref().is_none_or(|fd| self.join(index, fd, queues[0]))
            & second.as_ref().is_none_or(|fd| self.join(index | SECOND, fd, queues[1]));
        let request = self.table.request_mut(index);
        // It had neither, and this spares looking.
        std::mem::forget(std::mem::replace(&mut request.target, target));
        std::mem::forget(std::mem::replace(&mut request.second, second));
        (request.queues, request.listed) = (queues, true);
        is_first
    }

    /// Returns whether it has to wait for none on this list.
    #[inline(always)]
    fn join(&mut self, member: u32, fd: &Descriptor, queue: OpQueue) -> bool {
        let list = &fd.0.queues[queue as usize];
        let (first, previous) = list.replace((Link::to(member), Link::to(member)));
        let Some(last) = previous.get() else { return true };
        list.set((first, Link::to(member)));
        self.link(member).previous = previous;
        self.link(last).next = Link::to(member);
        if queue != OpQueue::Free && self.table.request(last & !SECOND).was_offered {
            self.operations.unclaimed.push(self.table.token_at(last & !SECOND));
        }
        queue == OpQueue::Free
    }

    #[inline(always)]
    pub(super) fn leave_queues(&mut self, index: u32) {
        let request = self.table.request_mut(index);
        request.listed = false;
        if request.second.is_some() {
            self.leave_second_queue(index);
        }
        let request = self.table.request_mut(index);
        let (Some(target), [queue, _]) = (request.target.take(), request.queues) else { return };
        self.leave(index, &target, queue);
        if target.0.closer.get().is_some_and(|closer| closer.index == index) {
            target.0.closer.set(None);
            target.0.close();
        }
    }

    #[cold]
    fn leave_second_queue(&mut self, index: u32) {
        let request = self.table.request_mut(index);
        if let (Some(second), [_, queue]) = (request.second.take(), request.queues) {
            self.leave(index | SECOND, &second, queue);
        }
    }

    /// Joins its neighbours, and lets the next start if that has its turn now.
    #[inline(always)]
    fn leave(&mut self, member: u32, fd: &Descriptor, queue: OpQueue) {
        let QueueLink { previous, next } = std::mem::take(self.link(member));
        let list = &fd.0.queues[queue as usize];
        let (mut first, mut last) = list.get();
        *previous.get().map_or(&mut first, |previous| &mut self.link(previous).next) = next;
        *next.get().map_or(&mut last, |next| &mut self.link(next).previous) = previous;
        list.set((first, last));
        if let Some(index) = next.get().map(|next| next & !SECOND)
            && self.table.request(index).stage == Stage::Behind
            && self.table.request(index).has_turn()
        {
            self.schedule(index);
        }
    }

    /// Follows a chain to its next link. Returns whether that may start.
    #[inline]
    pub(super) fn change_queues(&mut self, index: u32) -> bool {
        let (record, op) = self.table.request_mut(index).parts();
        // A link after a close must not inherit its right to use the closed descriptor.
        let has_closed = |fd: &Descriptor| fd.0.closed.get() && !op.facts().unstoppable;
        if record.listed
            && !record.target.as_ref().is_some_and(has_closed)
            && record.queues == [op.queue(), op.second_queue()]
            && same(record.target.as_ref(), op.common().fd.as_ref())
            && same(record.second.as_ref(), op.second())
        {
            return true;
        }
        let places = Places::of(op, &self.operations.releases);
        self.leave_queues(index);
        self.join_queues(index, places)
    }

    /// Lets others past the results that have not been taken by now, when every task that they
    /// woke has had its turn. Such a result belongs to a future that is kept but not polled.
    #[inline(always)]
    pub(super) fn pass_unclaimed(&mut self) {
        while let Some(token) = self.operations.unclaimed.pop() {
            if let Some(request) = self.table.find_request(token) {
                request.op().give_way();
                self.leave_queues(token.index);
            }
        }
    }

    /// Something was put back on `fd`, so a read or splice that waits for the kernel must look
    /// there first.
    pub(super) fn restart_reader(&mut self, fd: &Inner) {
        let splices = self.members(fd, OpQueue::Free).filter(|member| member & SECOND != 0);
        let readers = self.members(fd, OpQueue::Input).take(1).chain(splices);
        for index in Vec::from_iter(readers.map(|member| member & !SECOND)) {
            match self.table.request(index).stage {
                Stage::InRing | Stage::RingWait => self.interrupt(index),
                Stage::Watching => self.schedule(index),
                _ => {}
            }
        }
    }

    fn members(&self, fd: &Inner, queue: OpQueue) -> impl Iterator<Item = u32> {
        std::iter::successors(fd.first_in(queue as usize), |&member| {
            self.table.request(member & !SECOND).links[usize::from(member & SECOND != 0)].next.get()
        })
    }

    /// Every operation that refers to `fd`.
    pub(super) fn operations_on(&self, fd: &Descriptor) -> Vec<Token> {
        let is_repeat = |member: u32| {
            member & SECOND != 0
                && same(self.table.request(member & !SECOND).target.as_ref(), Some(fd))
        };
        [OpQueue::Input, OpQueue::Output, OpQueue::Free]
            .into_iter()
            .flat_map(|queue| self.members(&fd.0, queue))
            .filter(|&member| !is_repeat(member))
            .map(|member| self.table.token_at(member & !SECOND))
            .collect()
    }
}
