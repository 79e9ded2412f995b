//! Operations that wait for readiness, on one watch for each descriptor.

use rustix::io::Errno;

use super::{Operations, Record, Stage};
use crate::arena::Key;
use crate::backend::{Ownership, Poller};
use crate::clock::Nanos;
use crate::interest::Interest;
use crate::op::describe::{Plan, Wait};
use crate::resource::descriptor::Descriptor;
use crate::sys::SysResult;
use crate::sys::poll::poll_one;
use crate::sys::ring::Sqe;

pub(super) struct Watched {
    watch: u32,
    /// Left as it is when a waiter goes, since another usually follows. It shrinks when it fires in vain.
    interest: Interest,
    waiters: Vec<(Key, Interest)>,
}

impl Watched {
    pub(super) fn first_waiter(&self) -> Option<u32> {
        self.waiters.first().map(|(key, _)| key.index())
    }
}

impl Record {
    /// How to wait after `EAGAIN`. Some files poll as ready all the while, such as an eventfd with
    /// too little room or a terminal whose other end has gone, and waiting on those would spin.
    #[inline]
    pub(super) fn plan_wait(&mut self, wait: Wait) -> Plan {
        const INNOCENT: u8 = 4;
        const MILLISECOND: Nanos = 1_000_000;
        self.blockings = self.blockings.saturating_add(1);
        let seems_ready = |fd: &Descriptor| {
            let mask = wait.interest.to_mask();
            fd.0.raw() < 0 || poll_one(fd.0.raw(), mask).is_some_and(|now| now.0 != 0)
        };
        let fd = if wait.on_second { &self.second } else { &self.target };
        match self.blockings.checked_sub(INNOCENT) {
            Some(doublings) if fd.as_ref().is_some_and(seems_ready) => {
                Plan::Sleep(MILLISECOND << doublings.min(7))
            }
            _ => Plan::Wait(wait),
        }
    }
}

impl Operations {
    pub(super) fn await_readiness(
        &mut self,
        waiter: Key,
        poller: &mut Poller,
        wait: Wait,
    ) -> SysResult<()> {
        let index = waiter.index();
        let record = &self.records[index];
        let fd = &if wait.on_second { &record.second } else { &record.target }
            .as_ref()
            .ok_or(Errno::BADF)?
            .0;
        let notes = fd.notes();
        if let Some(slot) = notes.slot.get().filter(|_| fd.raw() < 0) {
            let mut request = Sqe {
                flags: Sqe::FIXED_FILE,
                ..Sqe::poll(slot as i32, wait.interest.to_mask(), 0)
            };
            self.records[index].send_to_ring(index, poller, &mut request, Stage::RingWait);
            return Ok(());
        }
        let key = match notes.watch.get() {
            Some(key) => key,
            None => {
                let key = self.watched.insert(Watched {
                    watch: 0,
                    interest: wait.interest,
                    waiters: Vec::with_capacity(1),
                });
                let added = poller.add(key, fd.raw(), Ownership::Operation, wait.interest);
                let watch = added
                    .inspect_err(|_| drop(self.watched.remove(key)))
                    .map_err(|error| error.errno())?;
                self.watched[key.index()].watch = watch.index();
                notes.watch.set(Some(key));
                key
            }
        };
        let watched = &mut self.watched[key.index()];
        watched.interest |= wait.interest;
        if poller.interest(watched.watch) != Some(watched.interest)
            && !poller.set_interest(watched.watch, watched.interest)
        {
            return Err(Errno::BADF);
        }
        let is_watching = |key: Key| {
            key.index() != index
                && self
                    .records
                    .get(key)
                    .is_some_and(|record| matches!(record.stage, Stage::Watching | Stage::InRing))
        };
        watched.waiters.retain(|&(key, _)| is_watching(key));
        watched.waiters.push((waiter, wait.interest));
        self.records[index].stage = Stage::Watching;
        Ok(())
    }

    /// Runs the operations that were waiting for `ready`.
    pub(in crate::engine) fn became_ready(
        &mut self,
        key: Key,
        ready: Interest,
        poller: &mut Poller,
    ) {
        // What the last handler submitted goes now, while its socket is still in the cache.
        self.start_inline(poller);
        let Some(watched) = self.watched.get_mut(key) else { return };
        let awaited =
            watched.waiters.iter().fold(Interest::NONE, |all, &(_, interest)| all | interest);
        if !(ready - awaited).is_empty() {
            watched.interest -= ready - awaited;
            poller.set_interest(watched.watch, watched.interest);
        }
        // One that waits again goes to the back, and so is not among those counted here.
        for _ in 0..watched.waiters.len() {
            let Some(watched) =
                self.watched.get_mut(key).filter(|watched| !watched.waiters.is_empty())
            else {
                break;
            };
            let (waiter, interest) = watched.waiters.remove(0);
            if (interest & ready).is_empty() {
                watched.waiters.push((waiter, interest));
                continue;
            }
            match self.records.get(waiter).map(|record| (record.stage, &record.target)) {
                Some((Stage::Watching, _)) => self.start(waiter, poller, true),
                Some((Stage::InRing, Some(fd))) if fd.0.input_has_ended() => fd.0.note_input_shut(),
                _ => {}
            }
        }
        self.begin_round();
    }

    #[inline(always)]
    fn start_inline(&mut self, poller: &mut Poller) {
        if poller.pinned_ring().is_none() {
            self.start_queued(poller);
        }
    }

    pub(super) fn unwatch(&mut self, key: Key, poller: &mut Poller) {
        if let Some(watched) = self.watched.remove(key) {
            poller.remove(watched.watch);
        }
    }
}
