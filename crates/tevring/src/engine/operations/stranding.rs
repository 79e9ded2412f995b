//! Carrying on without a ring that is refused after operations have used it.
//!
//! Such a ring can no longer be told to cancel anything. So we leave it only if none of its
//! requests can ever run again, and plan those afresh. Otherwise the refusal stays an error.

use crate::config::Feature;
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::error::{Error, Result};
use crate::op::Fallback;
use crate::resource::descriptor::Kind;
use crate::sys::ring::{OPERATION, Ring, Sqe, is_shortage};
use crate::table::{Record, Stage};

impl Record {
    /// Whether its request in the kernel waits for readiness, rather than for a worker.
    fn is_polled_by(&self, ring: &Ring) -> bool {
        let facts = self.facts;
        let needs_no_worker = match self.target.as_ref().map(|fd| fd.0.kind()) {
            // Only a recent kernel is sure to poll a pipe.
            Some(Kind::Pipe) => ring.has(Feature::RwfNosignal),
            kind => kind.is_some_and(Kind::is_socket),
        };
        needs_no_worker
            && matches!(facts.fallback, Fallback::Readiness | Fallback::ReadinessOrPool)
            && !facts.unstoppable
    }

    /// Whether the ring has one request of its, and no zero-copy notification to give.
    fn has_one_request(&self) -> bool {
        self.requests == 1 + u16::from(self.has_barrier)
            && matches!(self.stage, Stage::InRing | Stage::RingWait)
    }
}

/// Tells whether the kernel has seen the request of the operation at an index.
pub(super) fn sent_by(ring: &Ring) -> impl Fn(u32) -> bool + use<> {
    let mut unsent: Vec<_> = ring.unsent().iter().map(|request| request.user_data).collect();
    unsent.sort_unstable();
    move |index| unsent.binary_search(&(OPERATION | u64::from(index))).is_err()
}

impl<P: Payload> Core<P> {
    /// Moves every operation to the emulation, or gives `refusal` back if that could lose something.
    #[cold]
    pub(in crate::engine) fn leave_ring(&mut self, refusal: Error) -> Result<()> {
        if !self.has_operations() {
            return Err(refusal);
        }
        self.gather_now()?;
        let may_leave = self.config.may_fall_back() && !is_shortage(refusal.errno());
        let Some(ring) = self.poller.pinned_ring().filter(|_| may_leave) else {
            return Err(refusal);
        };
        let is_sent = sent_by(ring);
        let (mut stranded, mut sent) = (Vec::new(), Vec::new());
        for (key, record) in self.table.requests_from(0).filter(|(_, record)| record.requests > 0) {
            let is_sent = is_sent(key.index);
            if !record.has_one_request()
                || is_sent && !(record.is_polled_by(ring) && ring.has(Feature::DeferTaskrun))
            {
                return Err(refusal.within("operations are still in the kernel"));
            }
            stranded.push(key.index);
            sent.extend(record.target.iter().filter(|_| is_sent).cloned());
        }
        if self.operations.releases.slots_in_ring.get() > 0
            || ring.unsent().iter().any(Sqe::closes_a_slot)
        {
            return Err(refusal.within("direct descriptors are still in the kernel"));
        }
        if ring.has_overflowed() || self.operations.polled_in_flight > 0 {
            return Err(refusal.within("results are still in the kernel"));
        }

        if let Some(table) = &self.operations.registry.table {
            ring.drop_file_table();
            table.leave_ring();
        }
        sent.iter().for_each(|fd| fd.0.stranded_in.set(crate::sys::fork::generation()));
        let errno = refusal.errno();
        let left = self.poller.strand_ring(&mut self.table, refusal, !sent.is_empty());
        self.operations.uncollected.clear();
        self.operations.closes_queued = false;
        for key in self.table.request_tokens() {
            let record = self.table.request_mut(key.index);
            (record.personality, record.identity_failure) = (0, errno);
        }
        for index in stranded {
            (self.table.request_mut(index).requests, self.table.request_mut(index).has_barrier) =
                (0, false);
            self.table.request_mut(index).end_io();
            // One that is being stopped may have no further wait to do it in.
            match self.table.request(index).stop {
                Some(_) => self.restart(index, false),
                None => self.schedule(index),
            }
        }
        left
    }

    /// Gives up a refused ring whatever it holds, once every operation has been abandoned. What
    /// the kernel has seen has to be leaked, but need not keep its socket open.
    #[cold]
    pub(super) fn abandon_ring(&mut self, refusal: Error) {
        let Some(ring) = self.poller.pinned_ring() else {
            return drop(self.poller.give_up_ring(&mut self.table, refusal));
        };
        let (is_sent, mut unsent) = (sent_by(ring), Vec::new());
        for index in self.table.request_tokens().into_iter().map(|key| key.index) {
            let record = self.table.request_mut(index);
            if record.has_one_request() && !is_sent(index) {
                unsent.push(index);
            } else if record.has_one_request() && record.is_polled_by(ring) {
                record
                    .target
                    .iter()
                    .for_each(|fd| fd.0.stranded_in.set(crate::sys::fork::generation()));
                record.end_io();
            }
        }
        ring.drop_file_table();
        let _ = self.poller.strand_ring(&mut self.table, refusal, false);
        for index in unsent {
            (self.table.request_mut(index).requests, self.table.request_mut(index).has_barrier) =
                (0, false);
            self.table.request_mut(index).end_io();
            self.restart(index, false);
        }
    }
}
