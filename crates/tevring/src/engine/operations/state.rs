//! What the engine keeps for its operations as a whole. Each one is in the table.

use std::rc::Rc;
use std::sync::Arc;

use super::file_order::AbandonedChanges;
use super::workers::Workers;
use crate::error::{Error, ErrorKind};
use crate::fifo::Fifo;
use crate::op::env::Registry;
use crate::resource::ReleaseQueue;
use crate::sys::fork::Process;
use crate::sys::identity::Identity;
use crate::sys::ring::Ring;
use crate::token::{Link, Token};

#[derive(Default)]
pub(in crate::engine) struct Operations {
    /// The process that they belong to, from the first on.
    pub(super) process: Process,
    pub(super) releases: Rc<ReleaseQueue>,
    /// How many there are, and how many of those have an owner.
    pub(in crate::engine) count: usize,
    pub(in crate::engine) wanted: usize,
    pub(super) to_start: Fifo<Token>,
    /// One entry for each item and each end, in the order in which they came.
    pub(super) results: Fifo<Token>,
    /// How many of those have their turns before the next wait.
    pub(super) left_in_round: usize,
    /// Finished operations that others are waiting behind, and that their owners may never take.
    pub(super) unclaimed: Vec<Token>,
    /// The timers of deadlines that have passed.
    pub(in crate::engine) expired: Vec<Token>,
    /// Cancelled requests that hold a socket or pipe open, and whether a slot's close is queued.
    pub(super) uncollected: Vec<Token>,
    pub(super) closes_queued: bool,
    /// The first operation that waits on each watch, by the watch's index.
    pub(super) first_waiters: Vec<Link>,
    /// Room for the waiters that one report is for.
    pub(super) unblocked: Vec<Token>,
    pub(super) abandoned_changes: AbandonedChanges,
    pub(super) registry: Registry,
    pub(super) polled_ring: Option<Box<Ring>>,
    pub(super) polled_in_flight: usize,
    pub(super) workers: Workers,
    pub(super) identity_can_change: Option<bool>,
    pub(super) last_identity: Option<Arc<Identity>>,
}

impl Operations {
    /// Whether a wait would have nothing to do for them.
    #[inline(always)]
    pub(in crate::engine) fn is_idle(&self) -> bool {
        self.count == 0 && !self.closes_queued && self.releases.pending.borrow().is_empty()
    }

    pub(in crate::engine) fn lack_of_threads(&self) -> Option<Error> {
        let error = Error::new(ErrorKind::Unavailable, "no worker thread can be started");
        Some(error.caused_by(self.workers.failure?).advise("allow clone, or raise ulimit -u"))
    }

    pub(in crate::engine) fn has_unstarted(&self) -> bool {
        !self.to_start.is_empty()
    }

    /// Whether there is something to do without waiting.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        !(self.results.is_empty()
            && self.to_start.is_empty()
            && !self.workers.has_staged()
            && self.releases.unparked.borrow().is_empty())
    }

    /// Lets the results that have come so far take their turns.
    #[inline(always)]
    pub(super) fn begin_round(&mut self) {
        self.left_in_round = self.results.len();
    }
}
