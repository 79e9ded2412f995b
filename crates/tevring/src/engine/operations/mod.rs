//! Carrying operations from submission to their handlers, whatever they are.
//!
//! An operation starts by the first wait after it reaches the head of its descriptor's lane. Its
//! results wait in `upcoming` until that wait is over, and so take their turns in the same rounds
//! as watches.

#![allow(unsafe_code)]

mod api;
mod file_order;
mod lanes;
mod readiness;
mod record;
mod registering;
mod running;
mod seam;
mod stopping;
mod stranding;
mod warming;
mod workers;

use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use rustix::io::Errno;

pub use api::Finished;
pub(crate) use api::Status;
pub(super) use record::Pause;

use super::timers::{Next, Timers};
use super::{Event, Token};
use crate::arena::{Arena, Key};
use crate::backend::Poller;
use crate::clock::{NEVER, Nanos, TimeBase, TimeSource, real_time};
use crate::config::{Config, Feature};
use crate::op::describe::Describe;
use crate::op::env::Registry;
use crate::resource::{Host, Hub};
use crate::sys::fork::{self, Generation};
use crate::sys::identity::{self, Identity};
use crate::sys::memory::Recycled;
use crate::sys::ring::Ring;
use file_order::AbandonedChanges;
use readiness::Watched;
use record::{Record, Stage};
use workers::Workers;

pub(crate) struct Operations {
    hub: Rc<Hub>,
    config: Config,
    generation: Generation,
    records: Arena<Record>,
    /// Records that have an owner.
    wanted: usize,
    to_start: VecDeque<Key>,
    /// One entry for each item and each end, in the order in which they came.
    upcoming: VecDeque<Key>,
    this_round: VecDeque<Key>,
    round_is_cold: bool,
    /// Finished operations that others are waiting behind, and that their owners may never take.
    unclaimed: Vec<Key>,
    abandoned_changes: AbandonedChanges,
    /// Cancelled requests that hold a socket or pipe open, and whether a slot's close is queued.
    uncollected: Vec<Key>,
    closes_queued: bool,
    /// By the context's clock.
    deadlines: Timers,
    /// In real time, since they wait for a disk or another program, which no virtual clock hurries.
    sleeps: Timers,
    watched: Arena<Watched>,
    registry: Registry,
    polled_ring: Option<Ring>,
    polled_in_flight: usize,
    workers: Workers,
    identity_can_change: Option<bool>,
    last_identity: Option<Arc<Identity>>,
}

impl Operations {
    #[cold]
    fn new(host: Weak<dyn Host>, config: &Config, poller: &mut Poller) -> Box<Self> {
        // A ring that a child has inherited must not pass for its own.
        poller.notice_fork();
        Box::new(Self {
            hub: Hub::new(host),
            config: config.clone(),
            generation: fork::generation(),
            records: Arena::default(),
            wanted: 0,
            to_start: VecDeque::new(),
            // These two swap at each wait, so one might otherwise first allocate at any time.
            upcoming: VecDeque::with_capacity(4),
            this_round: VecDeque::with_capacity(4),
            round_is_cold: false,
            unclaimed: Vec::new(),
            abandoned_changes: AbandonedChanges::default(),
            uncollected: Vec::new(),
            closes_queued: false,
            deadlines: Timers::default(),
            sleeps: Timers::default(),
            watched: Arena::default(),
            registry: Registry::default(),
            polled_ring: None,
            polled_in_flight: 0,
            workers: Workers::default(),
            identity_can_change: None,
            last_identity: None,
        })
    }

    #[inline(always)]
    fn submit(&mut self, op: impl Describe, owner: Token, poller: &mut Poller) -> u32 {
        let needs_identity = op.any_step_needs_identity();
        // SAFETY: the closure only coerces.
        let op = unsafe { Recycled::<dyn Describe>::new(op, |pointer| pointer) };
        let index = self.records.insert_with(|| Record::new(op, owner)).0.index();
        if self.join_lane(index) {
            self.queue(index);
        }
        self.wanted += 1;
        if needs_identity {
            self.capture_identity(index, poller);
        }
        index
    }

    /// The kernel takes credentials when a request runs, and the program may change user before then.
    fn capture_identity(&mut self, index: u32, poller: &mut Poller) {
        if !*self.identity_can_change.get_or_insert_with(identity::can_change) {
            return;
        }
        let record = &mut self.records[index];
        let ring = poller.operation_ring().filter(|ring| ring.has(Feature::Personality));
        let in_ring = ring.as_ref().is_some_and(|ring| record.op.facts().opcode_in(ring).is_some());
        let may_leave = record.op.may_leave_ring();
        record.has_identity = true;
        record.personality = ring
            .filter(|_| in_ring || may_leave)
            .and_then(|ring| {
                ring.remember_identity().inspect_err(|&errno| record.identity_failure = errno).ok()
            })
            .unwrap_or(0);
        if record.personality == 0 || may_leave {
            if !self.last_identity.as_ref().is_some_and(|last| last.is_current()) {
                let current =
                    Identity::current().inspect_err(|&errno| record.identity_failure = errno);
                self.last_identity = current.ok().map(Arc::new);
            }
            record.identity = self.last_identity.clone();
        }
    }

    #[inline(always)]
    fn queue(&mut self, index: u32) {
        if let Some((key, record)) = self.records.entry_at(index) {
            record.stage = Stage::Queued;
            self.to_start.push_back(key);
        }
    }

    pub(super) fn lack_of_threads(&self) -> Option<crate::Error> {
        let error =
            crate::Error::new(crate::ErrorKind::Unavailable, "the pool can start no thread");
        Some(error.caused_by(self.workers.failure?).advise("allow clone, or raise ulimit -u"))
    }

    pub(super) fn any_wanted(&self) -> bool {
        self.wanted > 0
    }

    pub(super) fn has_wall_deadline(&self) -> bool {
        self.deadlines.has(TimeBase::Wall)
    }

    /// Whether a wait would have nothing to do for operations.
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.records.len() == 0 && !self.closes_queued && self.hub.remains.borrow().is_empty()
    }

    /// Does what a wait that ends at once would do, if that is simple and likely to pay.
    #[inline(always)]
    pub(super) fn look(&mut self, poller: &mut Poller) {
        self.pass_unclaimed();
        // The wait meets any error again.
        if !self.to_start.is_empty()
            && self.deadlines.is_empty()
            && self.sleeps.is_empty()
            && self.uncollected.is_empty()
            && self.start_queued(poller).is_none()
            && !self.workers.has_staged()
            && poller.look_for_completions()
            && self.gather(poller).is_ok()
        {
            self.closes_queued &= poller.has_unsent();
            self.begin_round();
        }
    }

    /// Starts what is queued. It stops at an operation whose hook must run first, and names its owner.
    #[inline(always)]
    fn start_queued(&mut self, poller: &mut Poller) -> Option<Token> {
        loop {
            let key = self.to_start.pop_front().or_else(|| self.first_nudged())?;
            let Some(record) =
                self.records.get_mut(key).filter(|record| record.stage == Stage::Queued)
            else {
                continue;
            };
            if record.hooked && record.owner.is_some() {
                self.to_start.push_front(key);
                return record.owner;
            }
            self.start(key, poller, false);
        }
    }

    /// Lets the operation at which [`Operations::start_queued`] stopped start next time.
    fn unhook_first(&mut self) {
        if let Some(record) = self.to_start.front().and_then(|&key| self.records.get_mut(key)) {
            record.hooked = false;
        }
    }

    /// Queues the parked operations that have been nudged, and takes the first off the queue again.
    #[inline(always)]
    fn first_nudged(&mut self) -> Option<Key> {
        if self.hub.nudged.borrow().is_empty() {
            return None;
        }
        let hub = self.hub.clone();
        hub.nudged.borrow_mut().drain(..).for_each(|key| self.unpark(key));
        self.to_start.pop_front()
    }

    fn unpark(&mut self, key: Key) {
        if self.records.get(key).is_some_and(|record| record.stage == Stage::Parked) {
            self.queue(key.index());
        }
    }

    /// Acts on deadlines and sleeps that are over, and returns how long the coming wait may last
    /// by the context's clock.
    #[inline(always)]
    fn expire(&mut self, poller: &mut Poller) -> Nanos {
        let mut gap = NEVER;
        while !self.sleeps.is_empty()
            && let Next::Due { slot, .. } = self.sleeps.next(&TimeSource::default())
        {
            self.sleep_is_over(slot, poller);
        }
        while !self.deadlines.is_empty() {
            match self.deadlines.next(&self.config.time) {
                Next::Due { slot, .. } => self.cancel(slot, Errno::TIMEDOUT, poller),
                Next::In(next) => {
                    gap = next;
                    break;
                }
            }
        }
        self.release_remains(poller);
        if self.has_news() || self.polled_in_flight > 0 { 0 } else { gap }
    }

    /// How long a wait may last in real time.
    #[inline]
    pub(super) fn until_sleep_ends(&self) -> Nanos {
        self.sleeps.gap(&TimeSource::default())
    }

    /// Whether there is something to do without waiting.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        !(self.upcoming.is_empty()
            && self.this_round.is_empty()
            && self.to_start.is_empty()
            && !self.workers.has_staged()
            && self.hub.nudged.borrow().is_empty())
    }

    fn set_deadline(&mut self, index: u32, base: TimeBase, deadline: Nanos) {
        if let Some(earlier) = self.records[index].deadline.replace(base) {
            self.deadlines.remove(index, earlier);
        }
        self.deadlines.insert(index, base, deadline);
    }

    fn sleep(&mut self, index: u32, span: Nanos) {
        self.cut_sleep(index);
        let end = real_time().saturating_add(span);
        self.sleeps.insert(index, TimeBase::Monotonic, end);
    }

    #[inline]
    fn cut_sleep(&mut self, index: u32) {
        if self.sleeps.contains(index) {
            self.sleeps.remove(index, TimeBase::Monotonic);
        }
    }

    /// Gives the handler one more turn, if there is a handler.
    #[inline]
    fn announce(&mut self, index: u32) {
        if self.records[index].owner.is_some()
            && let Some(key) = self.records.key_at(index)
        {
            self.upcoming.push_back(key);
        }
    }

    /// The operation has its result.
    #[inline(always)]
    fn conclude(&mut self, key: Key, poller: &mut Poller) {
        let index = key.index();
        self.cut_sleep(index);
        let record = &mut self.records[index];
        if let Some(base) = record.deadline.take() {
            self.deadlines.remove(index, base);
        }
        if record.personality != 0
            && let Some(ring) = poller.operation_ring()
        {
            ring.forget_identity(std::mem::take(&mut record.personality));
        }
        if record.requests > 0 {
            record.stage = Stage::Lingering;
            return self.leave_lane(index);
        }
        record.stage = Stage::Done;
        match record.owner {
            Some(_) => self.upcoming.push_back(key),
            None => self.discard(index),
        }
    }

    /// Removes a finished operation that nobody wants.
    fn discard(&mut self, index: u32) {
        self.records[index].op.dispose();
        self.take(index);
        self.change_has_ended(index);
    }

    /// Removes a finished operation. The next in its lane waits for this, since a result that has
    /// not been handed over could yet be put back; but see [`Operations::pass_unclaimed`].
    #[inline(always)]
    fn take(&mut self, index: u32) -> Option<Recycled<dyn Describe>> {
        self.records.at(index)?;
        self.leave_lane(index);
        let record = self.records.remove_at(index)?;
        self.wanted -= usize::from(record.owner.is_some());
        Some(record.op)
    }

    /// Lets what has come so far take its turns.
    #[inline(always)]
    fn begin_round(&mut self) {
        self.round_is_cold = self.upcoming.len() >= super::warming::FEWEST;
        if self.this_round.is_empty() {
            std::mem::swap(&mut self.this_round, &mut self.upcoming);
        } else {
            self.this_round.append(&mut self.upcoming);
        }
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<Event> {
        loop {
            let key = self.this_round.pop_front()?;
            let Some(record @ &mut Record { owner: Some(owner), .. }) = self.records.get_mut(key)
            else {
                continue;
            };
            if record.pauses != 0 {
                record.turns_owed += 1;
            } else if record.shots > 0 {
                record.shots -= 1;
                return Some(Event::Shot(owner));
            } else if record.stage == Stage::Done {
                record.was_offered = true;
                if record.holds_up_others() {
                    self.unclaimed.push(key);
                }
                return Some(Event::Completion(owner));
            }
        }
    }
}

impl Drop for Operations {
    fn drop(&mut self) {
        self.leak_unfinished();
    }
}
