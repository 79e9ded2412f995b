//! Cancelling, pausing and abandoning operations, and ending all of them.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::running::CANCEL;
use super::{Operations, Pause, Record, Stage};
use crate::backend::Poller;
use crate::clock::Nanos;
use crate::op::env::Registry;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::ring::{OPERATION, Sqe};
use crate::sys::{SysResult, fork};

/// A cancel can miss a request that is passing between a kernel worker and a poll.
const CANCEL_RETRY: Nanos = 10_000_000;
const COLLECT_STEP: Nanos = 1_000_000;
/// How long a drop waits for a disk that does not answer, before it leaks the buffers instead.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// A zero-copy send can linger for as long as its peer stalls.
const PATIENCE_WITH_PEERS: Duration = Duration::from_millis(100);

impl Operations {
    /// Makes an operation end with `errno`, unless a result gets in first.
    pub(super) fn cancel(&mut self, index: u32, errno: Errno, poller: &mut Poller) {
        let record = &mut self.records[index];
        record.stop.get_or_insert(errno);
        let (stage, unstoppable) = (record.stage, record.facts.unstoppable);
        self.resume(index, Pause::User);
        match stage {
            Stage::InRing | Stage::InPool if unstoppable => {}
            Stage::InRing | Stage::RingWait => self.interrupt(index, poller),
            Stage::InPool if self.workers.withdraw(index) => {
                self.records[index].land();
                self.run(index, poller, None, false);
            }
            Stage::InPool | Stage::InPolledRing | Stage::Lingering | Stage::Done => {}
            Stage::Behind | Stage::Queued | Stage::Watching | Stage::Parked => {
                self.run(index, poller, None, false)
            }
        }
    }

    /// Asks the ring for an operation's request back.
    pub(super) fn interrupt(&mut self, index: u32, poller: &mut Poller) {
        let record = &mut self.records[index];
        if std::mem::replace(&mut record.cancel_sent, true) {
            return;
        }
        let waits_for_peer = record.target.as_ref().is_some_and(|fd| fd.0.kind() != Kind::File)
            || record.second.is_some();
        if waits_for_peer {
            self.uncollected.extend(self.records.key_at(index));
        }
        send_cancel(index, poller);
    }

    pub(super) fn cancel_completed(&mut self, index: u32, result: SysResult<usize>) {
        if result.is_err()
            && self.records.key_at(index).is_some()
            && self.records[index].is_being_cancelled()
        {
            self.sleep(index, CANCEL_RETRY);
        }
    }

    pub(super) fn sleep_is_over(&mut self, index: u32, poller: &mut Poller) {
        if self.records[index].is_being_cancelled() {
            send_cancel(index, poller);
        } else if self.records[index].stage == Stage::Watching {
            self.queue(index);
        } else if let Some(key) = self.records.key_at(index) {
            self.unpark(key);
        }
    }

    /// Its handler is gone. Whatever it has taken, or takes before it stops, is put back.
    pub(in crate::engine) fn abandon(&mut self, index: u32, poller: &mut Poller) {
        let record = &mut self.records[index];
        self.wanted -= usize::from(record.owner.take().is_some());
        match record.stage {
            Stage::Done => self.discard(index),
            _ => {
                self.cancel(index, Errno::CANCELED, poller);
                self.note_abandoned_change(index);
            }
        }
    }

    pub(in crate::engine) fn set_paused(
        &mut self,
        index: u32,
        why: Pause,
        paused: bool,
        poller: &mut Poller,
    ) {
        if paused {
            self.records[index].pauses |= why as u8;
            self.interrupt_multishot(index, poller);
        } else {
            self.resume(index, why);
        }
    }

    pub(super) fn interrupt_multishot(&mut self, index: u32, poller: &mut Poller) {
        let record = self.records.key_at(index).and_then(|key| self.records.get(key));
        if record.is_some_and(|record| record.stage == Stage::InRing && record.facts.multishot) {
            self.interrupt(index, poller);
        }
    }

    pub(super) fn resume(&mut self, index: u32, why: Pause) {
        let record = &mut self.records[index];
        let was_paused = record.pauses != 0;
        record.pauses &= !(why as u8);
        if was_paused && record.pauses == 0 {
            (0..std::mem::take(&mut record.turns_owed)).for_each(|_| self.announce(index));
            self.records.key_at(index).inspect(|&key| self.unpark(key));
        }
    }

    /// Cancels the operations on `fd`, but for one, and returns how many had not ended.
    pub(super) fn cancel_on(
        &mut self,
        fd: &Descriptor,
        except: Option<u32>,
        poller: &mut Poller,
    ) -> usize {
        let mut count = 0;
        for key in self.operations_on(fd).into_iter().filter(|key| Some(key.index()) != except) {
            if let Some(record) = self.records.get(key) {
                count += usize::from(record.stage != Stage::Done);
                self.cancel(key.index(), Errno::CANCELED, poller);
            }
        }
        count
    }

    /// Clears the way for a close operation. Returns whether it can go ahead now.
    pub(super) fn drain(&mut self, index: u32, poller: &mut Poller) -> bool {
        let Some(fd) = self.records[index].target.clone() else { return true };
        fd.0.closer.set(self.records.key_at(index));
        fd.0.closed.set(true);
        self.cancel_on(&fd, Some(index), poller);
        fd.0.notes().watch.take().inspect(|&watch| self.unwatch(watch, poller));
        fd.0.hang_up_if_stranded();
        !fd.0.is_in_flight()
    }

    #[inline]
    pub(super) fn forget_collected(&mut self) {
        if !self.uncollected.is_empty() {
            self.uncollected
                .retain(|&key| self.records.get(key).is_some_and(Record::is_being_cancelled));
        }
    }

    /// Waits until the ring has let go of the sockets and pipes that were cancelled or closed.
    #[inline]
    pub(super) fn collect(&mut self, poller: &mut Poller) {
        self.release_remains(poller);
        // Abandoned disk work is not waited for, but with no other event no wait would take it in.
        let any_abandoned = self.records.len() > self.wanted;
        if self.closes_queued || !self.uncollected.is_empty() || any_abandoned {
            self.wait_while(poller, |this, waited| {
                !this.uncollected.is_empty() && waited < PATIENCE
            });
        }
    }

    fn wait_while(&mut self, poller: &mut Poller, busy: impl Fn(&Self, Duration) -> bool) {
        let (start, mut timeout) = (Instant::now(), 0);
        while poller.flush_ring(timeout).or_else(|error| self.leave_ring(poller, error)).is_ok() {
            // Gathering may queue further closes, which need a flush of their own.
            self.closes_queued = false;
            if self.gather(poller).is_err() {
                return;
            }
            self.forget_collected();
            self.release_remains(poller);
            if !self.closes_queued && !busy(self, start.elapsed()) {
                return;
            }
            if timeout != 0 {
                self.uncollected.iter().for_each(|key| send_cancel(key.index(), poller));
                if poller.pinned_ring().is_none() {
                    std::thread::sleep(Duration::from_nanos(COLLECT_STEP as u64));
                }
            }
            timeout = if self.closes_queued { 0 } else { COLLECT_STEP };
        }
    }

    /// Cancels and collects everything, and releases what was registered with the ring.
    pub(in crate::engine) fn shut_down(&mut self, poller: &mut Poller) {
        for key in self.records.keys() {
            if self.records.get(key).is_some() {
                self.abandon(key.index(), poller);
            }
        }
        // What cannot be withdrawn must run, and is a close.
        self.workers.run_staged_here();
        if self.records.len() > 0 || self.closes_queued {
            self.wait_while(poller, |this, waited| {
                let patience = |record: &Record| {
                    if record.stage == Stage::Lingering { PATIENCE_WITH_PEERS } else { PATIENCE }
                };
                this.records.iter().any(|(_, record)| waited < patience(record))
            });
        }
        if self.records.len() > 0
            && let Err(refusal) = poller.flush_ring(0)
        {
            self.abandon_ring(poller, refusal);
            // The refusal cut the wait short, but the pool does not depend on the ring.
            self.wait_while(poller, |this, waited| this.is_using_pool() && waited < PATIENCE);
        }
        self.workers.dismiss(!self.is_using_pool());
        self.leak_unfinished();
        if let Some(ring) = poller.pinned_ring().filter(|_| self.registry.table.is_some()) {
            ring.drop_file_table();
        }
        self.begin_epoch(poller);
    }

    fn is_using_pool(&self) -> bool {
        self.records.iter().any(|(_, record)| record.stage == Stage::InPool)
    }

    /// Forgets the operations that the kernel or a thread may still write to.
    pub(super) fn leak_unfinished(&mut self) {
        for key in self.records.keys() {
            let Record { stage, requests, .. } = self.records[key.index()];
            let Some(mut op) = self.take(key.index()) else { continue };
            if requests > 0 && !stage.is_in_flight() {
                // The kernel has only the buffer, so the socket need not leak with it.
                op.dispose();
                op.release_descriptors();
            }
            if stage.is_in_flight() || requests > 0 {
                std::mem::forget(op);
            }
        }
        (self.deadlines, self.sleeps) = Default::default();
    }

    fn begin_epoch(&mut self, poller: &mut Poller) {
        self.watched.keys().into_iter().for_each(|key| self.unwatch(key, poller));
        self.hub.begin_epoch();
        (self.registry, self.polled_ring, self.polled_in_flight) = (Registry::default(), None, 0);
        self.to_start.clear();
        self.upcoming.clear();
        self.this_round.clear();
        self.uncollected.clear();
        self.unclaimed.clear();
        self.abandoned_changes = Default::default();
        self.closes_queued = false;
    }

    /// Ends the parent's operations, which go on in the parent and must not run here too.
    #[cold]
    pub(super) fn restart_in_child(&mut self, poller: &mut Poller) {
        self.generation = fork::generation();
        poller.notice_fork();
        self.workers.forget();
        self.begin_epoch(poller);
        let keys = self.records.keys();
        for index in keys.iter().map(|key| key.index()) {
            if self.records[index].stage.is_in_flight() {
                self.records[index].land();
            }
            let record = &mut self.records[index];
            record.op.disown(Errno::CHILD);
            (record.requests, record.shots, record.turns_owed, record.personality) = (0, 0, 0, 0);
            record.has_barrier = false;
            (record.stage, record.pauses) = (Stage::Done, record.pauses & Pause::Nesting as u8);
        }
        keys.into_iter().for_each(|key| self.conclude(key, poller));
    }
}

impl Record {
    fn is_being_cancelled(&self) -> bool {
        self.cancel_sent && matches!(self.stage, Stage::InRing | Stage::RingWait)
    }
}

fn send_cancel(index: u32, poller: &mut Poller) {
    let target = OPERATION | u64::from(index);
    if let Some(ring) = poller.pinned_ring() {
        // SAFETY: a cancel points to no memory.
        unsafe { ring.queue(Sqe::cancel(target, target | CANCEL)) };
    }
}
