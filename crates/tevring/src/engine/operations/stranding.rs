//! Carrying on without a ring that is refused after operations have used it.
//!
//! Such a ring can no longer be told to cancel anything. So we leave it only if none of its
//! requests can ever run again, and plan those afresh. Otherwise the refusal stays an error.

use super::{Operations, Record, Stage};
use crate::backend::Poller;
use crate::config::Feature;
use crate::error::{Error, Result};
use crate::op::Fallback;
use crate::resource::descriptor::Kind;
use crate::sys::ring::{OPERATION, Ring, Sqe, is_shortage};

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
fn sent_by(ring: &Ring) -> impl Fn(u32) -> bool + use<> {
    let mut unsent: Vec<_> = ring.unsent().iter().map(|request| request.user_data).collect();
    unsent.sort_unstable();
    move |index| unsent.binary_search(&(OPERATION | u64::from(index))).is_err()
}

impl Operations {
    /// Moves every operation to the emulation, or gives `refusal` back if that could lose something.
    #[cold]
    pub(super) fn leave_ring(&mut self, poller: &mut Poller, refusal: Error) -> Result<()> {
        self.gather(poller)?;
        let may_leave = self.config.may_fall_back() && !is_shortage(refusal.errno());
        let Some(ring) = poller.pinned_ring().filter(|_| may_leave) else { return Err(refusal) };
        let is_sent = sent_by(ring);
        let (mut stranded, mut sent) = (Vec::new(), Vec::new());
        for (key, record) in self.records.iter().filter(|(_, record)| record.requests > 0) {
            let is_sent = is_sent(key.index());
            if !record.has_one_request()
                || is_sent && !(record.is_polled_by(ring) && ring.has(Feature::DeferTaskrun))
            {
                return Err(refusal.within("operations are still in the kernel"));
            }
            stranded.push(key.index());
            sent.extend(record.target.iter().filter(|_| is_sent).cloned());
        }
        if self.hub.slots_in_ring.get() > 0 || ring.unsent().iter().any(Sqe::closes_a_slot) {
            return Err(refusal.within("direct descriptors are still in the kernel"));
        }
        if ring.has_overflowed() || self.polled_in_flight > 0 {
            return Err(refusal.within("results are still in the kernel"));
        }

        if let Some(table) = &self.registry.table {
            ring.drop_file_table();
            table.leave_ring();
        }
        sent.iter().for_each(|fd| fd.0.stranded_in.set(self.generation));
        let errno = refusal.errno();
        let left = poller.strand_ring(refusal, !sent.is_empty());
        self.uncollected.clear();
        self.closes_queued = false;
        for key in self.records.keys() {
            let record = &mut self.records[key.index()];
            (record.personality, record.identity_failure) = (0, errno);
        }
        for index in stranded {
            (self.records[index].requests, self.records[index].has_barrier) = (0, false);
            self.records[index].land();
            // One that is being stopped may have no further wait to do it in.
            match self.records[index].stop {
                Some(_) => self.run(index, poller, None, false),
                None => self.queue(index),
            }
        }
        left
    }

    /// Gives up a refused ring whatever it holds, once every operation has been abandoned. What
    /// the kernel has seen has to be leaked, but need not keep its socket open.
    #[cold]
    pub(super) fn abandon_ring(&mut self, poller: &mut Poller, refusal: Error) {
        let Some(ring) = poller.pinned_ring() else { return drop(poller.give_up_ring(refusal)) };
        let (is_sent, mut unsent) = (sent_by(ring), Vec::new());
        for index in self.records.keys().into_iter().map(|key| key.index()) {
            let record = &mut self.records[index];
            if record.has_one_request() && !is_sent(index) {
                unsent.push(index);
            } else if record.has_one_request() && record.is_polled_by(ring) {
                record.target.iter().for_each(|fd| fd.0.stranded_in.set(self.generation));
                record.land();
            }
        }
        ring.drop_file_table();
        let _ = poller.strand_ring(refusal, false);
        for index in unsent {
            (self.records[index].requests, self.records[index].has_barrier) = (0, false);
            self.records[index].land();
            self.run(index, poller, None, false);
        }
    }
}
