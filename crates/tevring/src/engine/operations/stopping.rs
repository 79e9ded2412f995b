//! Cancelling, pausing and abandoning operations, and ending all of them.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::file_order::{AbandonedChanges, PATIENCE};
use crate::clock::Nanos;
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::op::env::Registry;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::ring::{OPERATION, Sqe};
use crate::sys::{SysResult, fork, memory};
use crate::table::{Ownership, Pause, Record, Stage};
use crate::token::Token;

/// Marks the completion of a cancel, rather than of its target.
pub(super) const CANCEL: u64 = 1 << 32;

/// A cancel can miss a request that is passing between a kernel worker and a poll.
const CANCEL_RETRY: Nanos = 10_000_000;
const COLLECT_STEP: Nanos = 1_000_000;
/// A zero-copy send can linger for as long as its peer stalls.
const PATIENCE_WITH_PEERS: Duration = Duration::from_millis(100);

impl<P: Payload> Core<P> {
    /// Makes an operation end with `errno`, unless a result gets in first.
    pub(super) fn cancel(&mut self, index: u32, errno: Errno) {
        let record = self.table.request_mut(index);
        record.stop.get_or_insert(errno);
        let (stage, unstoppable) = (record.stage, record.facts.unstoppable);
        self.resume(index, Pause::User);
        match stage {
            Stage::InRing | Stage::OnThread if unstoppable => {}
            Stage::InRing | Stage::RingWait => self.interrupt(index),
            Stage::OnThread if self.operations.workers.withdraw(index) => {
                self.table.request_mut(index).end_io();
                self.restart(index, false);
            }
            Stage::OnThread | Stage::InPolledRing | Stage::Lingering | Stage::Done => {}
            Stage::Behind | Stage::Queued | Stage::Watching | Stage::Parked => {
                self.restart(index, false)
            }
        }
    }

    /// Asks the ring for an operation's request back.
    pub(super) fn interrupt(&mut self, index: u32) {
        let record = self.table.request_mut(index);
        if std::mem::replace(&mut record.cancel_sent, true) {
            return;
        }
        let waits_for_peer = record.target.as_ref().is_some_and(|fd| fd.0.kind() != Kind::File)
            || record.second.is_some();
        if waits_for_peer {
            self.operations.uncollected.push(self.table.token_at(index));
        }
        self.send_cancel(index);
    }

    fn send_cancel(&mut self, index: u32) {
        let target = OPERATION | u64::from(index);
        if let Some(ring) = self.poller.pinned_ring() {
            // SAFETY: a cancel points to no memory.
            unsafe { ring.queue(Sqe::cancel(target, target | CANCEL)) };
        }
    }

    pub(super) fn cancel_completed(&mut self, index: u32, result: SysResult<usize>) {
        if result.is_err() && self.table.request_at(index).is_some_and(|it| it.is_being_cancelled())
        {
            self.sleep(index, CANCEL_RETRY);
        }
    }

    pub(super) fn sleep_is_over(&mut self, index: u32) {
        self.cut_sleep(index);
        let request = self.table.request(index);
        if request.is_being_cancelled() {
            self.send_cancel(index);
        } else if matches!(request.stage, Stage::Watching | Stage::Parked) {
            self.schedule(index);
        }
    }

    /// Its handler is gone. Whatever it has taken, or takes before it stops, is put back.
    pub(in crate::engine) fn abandon(&mut self, index: u32) -> P {
        let (token, payload) =
            (self.table.token_at(index), std::mem::take(&mut self.table.at_mut(index).payload));
        self.clear_deadline(index);
        let request = self.table.request_mut(index);
        let was_wanted = std::mem::take(&mut request.is_wanted);
        self.operations.wanted -= usize::from(was_wanted);
        match request.stage {
            Stage::Done => self.discard(index),
            _ => self.cancel(index, Errno::CANCELED),
        }
        if let Some(request) = self.table.find_request(token).filter(|_| was_wanted) {
            self.operations.abandoned_changes.note(index, request);
        }
        payload
    }

    /// Abandons one operation, and waits until it has let go of any memory that was lent to it.
    pub(in crate::engine) fn remove_operation(&mut self, token: Token) -> Option<P> {
        let has_lent_memory = self.wanted_request(token)?.has_lent_memory;
        let payload = self.abandon(token.index);
        if has_lent_memory {
            self.await_loans(&[token]);
        }
        Some(payload)
    }

    pub(in crate::engine) fn set_paused(&mut self, index: u32, why: Pause, paused: bool) {
        if paused {
            self.table.request_mut(index).pauses |= why as u8;
            self.interrupt_multishot(index);
        } else {
            self.resume(index, why);
        }
    }

    pub(super) fn interrupt_multishot(&mut self, index: u32) {
        if self
            .table
            .request_at(index)
            .is_some_and(|it| it.stage == Stage::InRing && it.facts.multishot)
        {
            self.interrupt(index);
        }
    }

    fn resume(&mut self, index: u32, why: Pause) {
        let token = self.table.token_at(index);
        let record = self.table.request_mut(index);
        let was_paused = record.pauses != 0;
        record.pauses &= !(why as u8);
        if was_paused && record.pauses == 0 {
            (0..std::mem::take(&mut record.turns_owed))
                .for_each(|_| self.operations.results.push(token));
            self.unpark(token);
        }
    }

    /// Cancels the operations on `fd`, but for one, and returns how many had not ended.
    pub(super) fn cancel_on(&mut self, fd: &Descriptor, except: Option<u32>) -> usize {
        let mut count = 0;
        for key in self.operations_on(fd).into_iter().filter(|key| Some(key.index) != except) {
            if let Some(record) = self.table.find_request(key) {
                count += usize::from(record.stage != Stage::Done);
                self.cancel(key.index, Errno::CANCELED);
            }
        }
        count
    }

    /// Clears the way for a close operation. Returns whether it can go ahead now.
    pub(super) fn drain(&mut self, index: u32) -> bool {
        let Some(fd) = self.table.request(index).target.clone() else { return true };
        fd.0.closer.set(Some(self.table.token_at(index)));
        fd.0.closed.set(true);
        self.cancel_on(&fd, Some(index));
        fd.0.registrations().watch.take().inspect(|&watch| self.unwatch(watch));
        fd.0.hang_up_if_stranded();
        !fd.0.is_in_flight()
    }

    #[inline]
    pub(super) fn forget_collected(&mut self) {
        if !self.operations.uncollected.is_empty() {
            self.operations.uncollected.retain(|&key| {
                self.table.find_request(key).is_some_and(|it| it.is_being_cancelled())
            });
        }
    }

    /// Waits until the ring has let go of the sockets and pipes that were cancelled or closed.
    #[inline]
    pub(super) fn collect(&mut self) {
        self.flush_releases();
        // Abandoned disk work is not waited for, but with no other event no wait would take it in.
        let any_abandoned = self.operations.count > self.operations.wanted;
        if self.operations.closes_queued || !self.operations.uncollected.is_empty() || any_abandoned
        {
            self.wait_while(|this, waited| {
                !this.operations.uncollected.is_empty() && waited < PATIENCE
            });
        }
    }

    pub(super) fn wait_while(&mut self, busy: impl Fn(&Self, Duration) -> bool) {
        let (start, mut timeout) = (Instant::now(), 0);
        while self
            .poller
            .flush_ring(&mut self.table, timeout)
            .or_else(|error| self.leave_ring(error))
            .is_ok()
        {
            // Gathering may queue further closes, which need a flush of their own.
            self.operations.closes_queued = false;
            if self.gather_now().is_err() {
                return;
            }
            self.forget_collected();
            self.flush_releases();
            if !self.operations.closes_queued && !busy(self, start.elapsed()) {
                return;
            }
            if timeout != 0 {
                self.operations
                    .uncollected
                    .clone()
                    .iter()
                    .for_each(|key| self.send_cancel(key.index));
                if self.poller.pinned_ring().is_none() {
                    std::thread::sleep(Duration::from_nanos(COLLECT_STEP as u64));
                }
            }
            timeout = if self.operations.closes_queued { 0 } else { COLLECT_STEP };
        }
    }

    /// Cancels and collects everything, and releases what was registered with the ring.
    pub(in crate::engine) fn shut_down_operations(&mut self) {
        if !self.has_operations() {
            return;
        }
        for token in self.table.request_tokens() {
            if self.table.get(token).is_some() {
                self.abandon(token.index);
            }
        }
        // What cannot be withdrawn must run, and is a close.
        self.operations.workers.run_staged_here();
        self.await_loans(&self.table.request_tokens());
        if self.operations.count > 0 || self.operations.closes_queued {
            self.wait_while(|this, waited| {
                let patience = |record: &Record| {
                    if record.stage == Stage::Lingering { PATIENCE_WITH_PEERS } else { PATIENCE }
                };
                this.table.requests_from(0).any(|(_, request)| waited < patience(request))
            });
        }
        if self.operations.count > 0
            && let Err(refusal) = self.poller.flush_ring(&mut self.table, 0)
        {
            self.abandon_ring(refusal);
            // The refusal cut the wait short, but the threads do not depend on the ring.
            self.wait_while(|this, waited| this.is_using_threads() && waited < PATIENCE);
        }
        self.operations.workers.dismiss(!self.is_using_threads());
        // Dropping those that are left leaks them.
        for token in self.table.request_tokens() {
            self.end_attachments(token.index);
            let (_, mut request) = self.take(token.index);
            if request.requests > 0 && !request.stage.is_in_flight() {
                // The kernel has only the buffer, so the socket need not leak with it.
                request.op().put_back();
                request.op().release_descriptors();
            }
        }
        if let Some(ring) =
            self.poller.pinned_ring().filter(|_| self.operations.registry.table.is_some())
        {
            ring.drop_file_table();
        }
        self.begin_epoch();
        memory::free_spares();
    }

    fn is_using_threads(&self) -> bool {
        self.table.requests_from(0).any(|(_, request)| request.stage == Stage::OnThread)
    }

    fn begin_epoch(&mut self) {
        let ours =
            self.table.watches_from(0).filter(|(_, it)| it.ownership == Ownership::Operation);
        Vec::from_iter(ours.map(|(token, _)| token))
            .into_iter()
            .for_each(|watch| self.unwatch(watch));
        let all = &mut self.operations;
        all.releases.begin_epoch();
        (all.registry, all.polled_ring, all.polled_in_flight) = (Registry::default(), None, 0);
        (all.to_start, all.results, all.left_in_round) = Default::default();
        (all.uncollected, all.unclaimed, all.expired, all.closes_queued) = Default::default();
        all.abandoned_changes = AbandonedChanges::default();
    }

    /// Ends the parent's operations, which go on in the parent and must not run here too.
    #[cold]
    pub(super) fn restart_in_child(&mut self) {
        self.operations.process = fork::Process::current();
        self.poller.notice_fork(&mut self.table);
        self.operations.workers.forget();
        self.begin_epoch();
        let tokens = self.table.request_tokens();
        for token in &tokens {
            let request = self.table.request_mut(token.index);
            if request.stage.is_in_flight() {
                request.end_io();
            }
            request.op().force_error(Errno::CHILD);
            (request.requests, request.shots, request.turns_owed, request.personality) =
                (0, 0, 0, 0);
            request.has_barrier = false;
            (request.stage, request.pauses) = (Stage::Done, request.pauses & Pause::Nesting as u8);
        }
        tokens.into_iter().for_each(|token| self.conclude(token.index));
    }
}

impl Record {
    fn is_being_cancelled(&self) -> bool {
        self.cancel_sent && matches!(self.stage, Stage::InRing | Stage::RingWait)
    }
}
