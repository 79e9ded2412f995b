//! Operations that wait for readiness, on one watch for each descriptor.

use rustix::io::Errno;

use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::interest::Interest;
use crate::op::plan::{Plan, Wait, pause_after};
use crate::resource::descriptor::Descriptor;
use crate::sys::SysResult;
use crate::sys::poll::is_ready;
use crate::sys::ring::Sqe;
use crate::table::{Ownership, QueueLink, Record, Stage, Watch};
use crate::token::{Link, Token};

impl Record {
    /// How to wait after `EAGAIN`. Some files poll as ready all the while, such as an eventfd with
    /// too little room or a terminal whose other end has gone, and waiting on those would spin.
    #[inline]
    pub(super) fn plan_wait(&mut self, wait: Wait) -> Plan {
        self.blockings = self.blockings.saturating_add(1);
        let seems_ready = |fd: &Descriptor| fd.0.raw() < 0 || is_ready(fd.0.raw(), wait.interest);
        let fd = if wait.on_second { &self.second } else { &self.target };
        match pause_after(self.blockings) {
            Some(span) if fd.as_ref().is_some_and(seems_ready) => Plan::Sleep(span),
            _ => Plan::Wait(wait),
        }
    }
}

impl<P: Payload> Core<P> {
    pub(super) fn await_readiness(&mut self, index: u32, wait: Wait) -> SysResult<()> {
        self.stop_waiting(index);
        let request = self.table.request(index);
        let fd = if wait.on_second { &request.second } else { &request.target }.clone();
        let fd = &fd.ok_or(Errno::BADF)?.0;
        let registrations = fd.registrations();
        if let Some(slot) = registrations.slot.get().filter(|_| fd.raw() < 0) {
            let poll = Sqe::poll(slot as i32, wait.interest.to_mask(), 0);
            self.send_to_ring(index, &mut Sqe { flags: Sqe::FIXED_FILE, ..poll }, Stage::RingWait);
            return Ok(());
        }
        let Self { poller, table, operations, .. } = self;
        if registrations.watch.get().is_none() {
            let watch = Watch::new(fd.raw(), Ownership::Operation, wait.interest);
            registrations.watch.set(Some(poller.add(table, watch).map_err(|error| error.errno())?));
        }
        let watch = registrations.watch.get().ok_or(Errno::BADF)?.index;
        // The interest stays when a waiter goes, since another usually follows.
        if !poller.change(table, watch, |watch| watch.interest |= wait.interest) {
            return Err(Errno::BADF);
        }
        let firsts = &mut operations.first_waiters;
        firsts.resize(firsts.len().max(watch as usize + 1), Link::NONE);
        // The waiters form a circle, in which the last is before the first.
        let first = firsts[watch as usize].get().unwrap_or(index);
        firsts[watch as usize] = Link::to(first);
        let last =
            std::mem::replace(&mut table.request_mut(first).waiters.previous, Link::to(index));
        let last = last.get().unwrap_or(index);
        table.request_mut(last).waiters.next = Link::to(index);
        let request = table.request_mut(index);
        request.waiters = QueueLink { previous: Link::to(last), next: Link::to(first) };
        (request.watch, request.awaited, request.stage) =
            (Link::to(watch), wait.interest, Stage::Watching);
        Ok(())
    }

    /// Takes an operation off the watch that it waits on, if any.
    #[inline(always)]
    pub(super) fn stop_waiting(&mut self, index: u32) {
        let request = self.table.request_mut(index);
        let Some(watch) = std::mem::take(&mut request.watch).get() else { return };
        let QueueLink { previous, next } = std::mem::take(&mut request.waiters);
        let first = &mut self.operations.first_waiters[watch as usize];
        match previous.get().zip(next.get()).filter(|&(_, next)| next != index) {
            None => *first = Link::NONE,
            Some((before, after)) => {
                self.table.request_mut(before).waiters.next = next;
                self.table.request_mut(after).waiters.previous = previous;
                *first = if *first == Link::to(index) { next } else { *first };
            }
        }
    }

    fn first_waiter(&self, watch: u32) -> Option<u32> {
        self.operations.first_waiters.get(watch as usize)?.get()
    }

    /// Runs the operations that were waiting for `ready`.
    pub(in crate::engine) fn became_ready(&mut self, watch: Token, ready: Interest) {
        self.has_operations();
        if let Some(next) = self.table.ready_after(0).and_then(|next| self.first_waiter(next)) {
            self.table.request(next).prefetch();
            self.table.at(next).payload.prefetch();
        }
        // What the last handler submitted goes now, while its socket is still in the cache.
        if self.poller.pinned_ring().is_none() {
            self.start_queued();
        }
        let (mut awaited, mut unblocked) =
            (Interest::NONE, std::mem::take(&mut self.operations.unblocked));
        let first = self.table.get(watch).and(self.first_waiter(watch.index));
        let after = |&index: &u32| {
            self.table.request(index).waiters.next.get().filter(|&next| Some(next) != first)
        };
        for index in std::iter::successors(first, after) {
            let interest = self.table.request(index).awaited;
            awaited |= interest;
            if !(interest & ready).is_empty() {
                unblocked.push(self.table.token_at(index));
            }
        }
        if !(ready - awaited).is_empty() && self.table.get(watch).is_some() {
            self.poller
                .change(&mut self.table, watch.index, |watch| watch.interest -= ready - awaited);
        }
        for token in unblocked.drain(..) {
            match self.table.find_request(token).map(|request| (request.stage, &request.target)) {
                Some((Stage::Watching, _)) => self.start(token.index, true),
                Some((stage, target)) => {
                    let is_shut =
                        |fd: &&Descriptor| stage == Stage::InRing && fd.0.input_has_ended();
                    target.as_ref().filter(is_shut).inspect(|fd| fd.0.note_input_shut());
                    self.stop_waiting(token.index);
                }
                None => {}
            }
        }
        self.operations.unblocked = unblocked;
        self.operations.begin_round();
    }

    pub(super) fn unwatch(&mut self, watch: Token) {
        if self.table.get(watch).is_some() {
            while let Some(index) = self.first_waiter(watch.index) {
                self.stop_waiting(index);
            }
            self.poller.remove(&mut self.table, watch.index);
        }
    }
}
