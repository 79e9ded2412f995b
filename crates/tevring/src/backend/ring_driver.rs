//! Waiting in io_uring: one-shot polls for owned descriptors, and one request for the epoll set.

use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use rustix::io::Errno;

use super::batching::Batching;
use super::descriptor_set::DescriptorSet;
use super::sleep::{EpollBuffer, PollFirst, is_timed};
use crate::clock::Nanos;
use crate::config::{Config, Feature};
use crate::error::{Error, Result};
use crate::fifo::Fifo;
use crate::interest::{Condition, Interest};
use crate::sys::epoll::Epoll;
use crate::sys::ring::{Cqe, EPOLL_SET, IGNORED, OPERATION, Ring};
use crate::table::{Age, Ownership, Place, RingPoll, Source, Table};
use crate::token::Token;

/// How long a cancellation is waited for before it is sent again.
const CANCEL_PATIENCE: Nanos = 100_000_000;

/// Bounds the enters spent on fetching completions, since new ones may keep coming.
const MOST_EXTRA_ENTERS: usize = 64;
const MOST_ENTERS_SKIPPED: u8 = 64;

/// The watches that belong in the ring, whether or not there is one just now.
#[derive(Default)]
pub(super) struct RingWatches {
    /// A watch is armed only at a wait, which comes after its handler. That makes it level-triggered.
    to_arm: Vec<Token>,
    /// Not counting internal ones.
    count: usize,
}

impl RingWatches {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn add<P>(&mut self, table: &mut Table<P>, index: u32) {
        let watch = table.watch_mut(index);
        watch.place = Place::Ring { listed: false };
        self.count += usize::from(watch.ownership != Ownership::Internal);
        // A context that never waits must not collect the tokens of removed watches for ever.
        if self.to_arm.len() > 2 * table.len() + 16 {
            self.to_arm.retain(|&token| table.get(token).is_some());
        }
        self.list(table, index);
    }

    /// Takes out a watch that is not armed.
    pub(super) fn remove<P>(&mut self, table: &mut Table<P>, index: u32) {
        let watch = table.watch_mut(index);
        watch.place = Place::Nowhere;
        self.count -= usize::from(watch.ownership != Ownership::Internal);
    }

    /// Has the next wait bring the kernel's request into line with the watch.
    #[inline]
    pub(super) fn list<P>(&mut self, table: &mut Table<P>, index: u32) {
        if let Place::Ring { listed: listed @ false } = &mut table.watch_mut(index).place {
            *listed = true;
            self.to_arm.push(table.token_at(index));
        }
    }
}

/// What completions act upon.
pub(super) struct Targets<'a, P> {
    pub(super) table: &'a mut Table<P>,
    pub(super) in_ring: &'a mut RingWatches,
    pub(super) set: &'a mut DescriptorSet,
    pub(super) poll_first: &'a mut PollFirst,
}

struct SetWait {
    epoll: Rc<Epoll>,
    most: usize,
    pass: u32,
    cancelled: bool,
}

/// What is known of when the completions at hand were made.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Origin {
    /// Perhaps while a handler ran.
    Unknown,
    /// By an enter in this pass, perhaps for an earlier wake-up.
    ThisPass,
    /// By an enter in this pass, before which no wake-up was waiting.
    ThisPassOnly,
}

pub(super) struct RingDriver {
    pub(super) ring: Ring,
    /// Why the ring is entered no more, not even by a thread that would be allowed to.
    pub(super) barred: Option<Error>,
    set_wait: Option<SetWait>,
    buffer: EpollBuffer,
    pub(super) batching: Batching,
    enters_skipped: u8,
    polls_armed: usize,
    /// Whether the wait on the set must be over when [`RingDriver::wait`] returns.
    withdraws: bool,
    /// Operations' requests that are outstanding, and their completions that have been reaped.
    pub(super) operations: usize,
    pub(super) completions: Fifo<Cqe>,
}

impl RingDriver {
    pub(super) fn new(ring: Ring, config: &Config) -> Self {
        let can_batch = ring.has(Feature::MinTimeout) && config.sq_poll.is_none();
        Self {
            batching: Batching::new(if can_batch { config.batch_patience_micros } else { 0 }),
            withdraws: ring.interrupts_its_thread(),
            ring,
            barred: None,
            set_wait: None,
            buffer: EpollBuffer::default(),
            enters_skipped: 0,
            polls_armed: 0,
            operations: 0,
            completions: Fifo::default(),
        }
    }

    #[inline(always)]
    fn check_not_barred(&self) -> Result<()> {
        self.barred.clone().map_or(Ok(()), Err)
    }

    /// One that keeps nothing of a context's from one wait to the next.
    pub(super) fn shared(ring: Ring, config: &Config) -> Self {
        Self { withdraws: true, ..Self::new(ring, config) }
    }

    /// Leaves the ring for the thread's next context, unless a request is still in it.
    pub(super) fn retire(self) {
        if self.operations + self.polls_armed == 0
            && self.set_wait.is_none()
            && self.barred.is_none()
        {
            self.ring.retire();
        }
    }

    /// Waits for up to `most` members of the set and any owned watch. Returns whether anything completed.
    #[inline(always)]
    pub(super) fn wait<P>(
        &mut self,
        targets: &mut Targets<'_, P>,
        most: usize,
        timeout: Nanos,
    ) -> Result<bool> {
        let mut news = self.reap(targets, Origin::Unknown);
        if self.withdraws
            && timeout == 0
            && let Some(found) = self.look_at_set(targets, most)
        {
            return Ok(news || found);
        }
        let mut widening = self.arm_polls(targets);
        self.arm_set(targets, most);
        let quiet = self.ring.has(Feature::DeferTaskrun)
            && self.ring.has(Feature::TaskrunFlag)
            && !self.ring.is_holding_completions();
        if quiet && timeout == 0 && !self.ring.has_backlog() && self.may_skip_enter() {
            return Ok(news);
        }
        let origin = if quiet { Origin::ThisPassOnly } else { Origin::ThisPass };
        let unsent = self.ring.unsent().len();
        let mut batch = self.batching.plan(self.operations, unsent, if news { 0 } else { timeout });
        let mut polling = batch.is_none()
            && self.ring.has_backlog()
            && is_timed(timeout)
            && targets.poll_first.is_on();
        let mut extra_enters = 0;
        self.check_not_barred()?;
        loop {
            self.ring
                .enter_for(batch, if news || polling || extra_enters > 0 { 0 } else { timeout })?;
            news |= self.reap(targets, origin);
            batch.take().inspect(|&batch| self.batching.learn(batch, self.completions.len()));
            if self.ring.has_backlog() {
                continue;
            }
            if std::mem::take(&mut polling) && !news {
                targets.poll_first.found_nothing();
                continue;
            }
            extra_enters += 1;
            // Operations see their completions first, in case they want a multishot request stopped.
            if self.ring.is_holding_completions()
                && self.completions.is_empty()
                && extra_enters <= MOST_EXTRA_ENTERS
            {
                continue;
            }
            // A poll that was cancelled to ask for more still gets its turn in this round.
            if !std::mem::take(&mut widening) {
                break;
            }
            self.arm_polls(targets);
        }
        // With operations in flight the thread can be interrupted anyway.
        if self.withdraws && self.operations == 0 && self.set_wait.is_some() {
            self.withdraw(targets)?;
            news |= targets.table.has_ready();
        }
        Ok(news)
    }

    /// If the ring has nothing else to do, this spares a request that would be withdrawn at once,
    /// and whose completion would wake an outer loop. Returns whether any member was ready.
    #[inline(never)]
    fn look_at_set<P>(&mut self, targets: &mut Targets<'_, P>, most: usize) -> Option<bool> {
        if self.operations > 0
            || self.set_wait.is_some()
            || self.ring.has_backlog()
            || self.barred.is_some()
        {
            return None;
        }
        let count = self.buffer.wait(targets.set.epoll()?, most, 0).ok()?;
        targets.set.report_epoll(targets.table, self.buffer.events(count), Age::Fresh);
        Some(count > 0)
    }

    #[inline(never)]
    fn withdraw<P>(&mut self, targets: &mut Targets<'_, P>) -> Result<()> {
        while self.set_wait.is_some() {
            self.ring.queue_cancel(EPOLL_SET);
            self.collect(targets)?;
        }
        Ok(())
    }

    /// The ring's flags show that an enter would bring nothing. Now and then we make sure.
    #[inline(always)]
    fn may_skip_enter(&mut self) -> bool {
        self.enters_skipped = (self.enters_skipped + 1) % MOST_ENTERS_SKIPPED;
        self.enters_skipped != 0
    }

    /// Returns whether it cancelled any, which can be armed again once they have completed.
    #[inline]
    fn arm_polls<P>(&mut self, targets: &mut Targets<'_, P>) -> bool {
        if targets.in_ring.to_arm.is_empty() {
            return false;
        }
        let (pass, mut cancelled) = (targets.table.pass(), false);
        targets.in_ring.to_arm.retain(|&token| {
            let Some(watch) = targets.table.find_watch(token) else { return false };
            if watch.age.is_some() {
                return true;
            }
            let interest = watch.wanted();
            let Place::Ring { listed } = &mut watch.place else { return false };
            *listed = false;
            match watch.poll {
                RingPoll::Unarmed if !interest.is_empty() => {
                    self.ring.queue_poll(watch.fd, interest.to_mask(), token.index.into());
                    self.polls_armed += 1;
                    (watch.poll, watch.registered, watch.next) = (RingPoll::Armed, interest, pass);
                }
                // Its completion lists the watch again. One that asks for too much can stay.
                RingPoll::Outdated if !watch.registered.contains(interest) => {
                    self.ring.queue_cancel(token.index.into());
                    (watch.poll, cancelled) = (RingPoll::Cancelled, true);
                }
                _ => {}
            }
            false
        });
        cancelled
    }

    #[inline]
    fn arm_set<P>(&mut self, targets: &Targets<'_, P>, most: usize) {
        match (&mut self.set_wait, targets.set.epoll()) {
            (None, None) => {}
            (None, Some(epoll)) => {
                if self.ring.has(Feature::EpollWait) {
                    self.ring.queue_epoll_wait(epoll.as_fd(), most);
                } else {
                    self.ring.queue_poll(
                        epoll.as_fd().as_raw_fd(),
                        Interest::READ.to_mask(),
                        EPOLL_SET,
                    );
                }
                let pass = targets.table.pass();
                self.set_wait =
                    Some(SetWait { epoll: epoll.clone(), most, pass, cancelled: false });
            }
            (Some(wait), current) => {
                let replaced = !current.is_some_and(|epoll| Rc::ptr_eq(epoll, &wait.epoll));
                if replaced && !std::mem::replace(&mut wait.cancelled, true) {
                    self.ring.queue_cancel(EPOLL_SET);
                }
            }
        }
    }

    #[inline(always)]
    fn reap<P>(&mut self, targets: &mut Targets<'_, P>, origin: Origin) -> bool {
        let mut any = false;
        while let Some(cqe) = self.ring.next_completion() {
            any = true;
            match cqe.user_data {
                tag if tag & OPERATION != 0 => self.completions.push(cqe),
                IGNORED => {}
                EPOLL_SET => self.set_completed(targets, cqe, origin),
                _ => self.poll_completed(targets, cqe, origin),
            }
        }
        any
    }

    #[inline(always)]
    fn poll_completed<P>(&mut self, targets: &mut Targets<'_, P>, cqe: Cqe, origin: Origin) {
        let Targets { table, in_ring, set, .. } = targets;
        let (index, pass) = (cqe.user_data as u32, table.pass());
        let Source::Watch(watch) = &mut table.at_mut(index).source else { return };
        let poll = std::mem::replace(&mut watch.poll, RingPoll::Unarmed);
        if poll == RingPoll::Unarmed {
            return;
        }
        self.polls_armed -= 1;
        let condition = Condition::from_events(cqe.result.max(0) as u32);
        if !condition.ready_for(watch.registered).is_empty() {
            let age = match origin {
                _ if poll != RingPoll::Armed => Age::Suspect,
                Origin::ThisPassOnly => Age::Fresh,
                Origin::ThisPass if watch.next == pass => Age::Fresh,
                _ => Age::Old,
            };
            table.report(index, condition, age);
        } else if cqe.result != -Errno::CANCELED.raw_os_error() {
            // The ring reports a half-close unasked, and refuses some files. Asking again would spin.
            in_ring.remove(table, index);
            return set.adopt(table, index);
        }
        in_ring.list(table, index);
    }

    #[inline]
    fn set_completed<P>(&mut self, targets: &mut Targets<'_, P>, cqe: Cqe, origin: Origin) {
        let Some(wait) = self.set_wait.take() else { return };
        let Targets { table, set, .. } = targets;
        let in_this_pass = origin != Origin::Unknown;
        if !self.ring.has(Feature::EpollWait) {
            if in_this_pass && let Ok(count) = self.buffer.wait(&wait.epoll, wait.most, 0) {
                set.report_epoll(table, self.buffer.events(count), Age::Fresh);
            }
        } else if let Ok(count) = usize::try_from(cqe.result) {
            // With deferred task work the kernel reads the set only while we are in the ring.
            let fresh =
                in_this_pass && (wait.pass == table.pass() || self.ring.has(Feature::DeferTaskrun));
            set.report_epoll(
                table,
                self.ring.epoll_events(count),
                if fresh { Age::Fresh } else { Age::Suspect },
            );
        } else if !matches!(Errno::from_raw_os_error(-cqe.result), Errno::CANCELED | Errno::INTR) {
            // A filter may refuse the opcode although the kernel lists it.
            self.ring.do_without(Feature::EpollWait);
        }
    }

    /// Cancels a watch's poll and waits until the kernel has let go of its file.
    pub(super) fn disarm<P>(&mut self, targets: &mut Targets<'_, P>, index: u32) -> Result<()> {
        while targets.table.watch(index).poll != RingPoll::Unarmed {
            self.ring.queue_cancel(index.into());
            self.collect(targets)?;
        }
        Ok(())
    }

    /// Cancels everything and waits for it, because a ring's own teardown is asynchronous.
    pub(super) fn disarm_all<P>(&mut self, targets: &mut Targets<'_, P>) -> Result<()> {
        while self.polls_armed > 0 || self.set_wait.is_some() {
            for (token, watch) in targets.table.watches_from(0) {
                if watch.poll != RingPoll::Unarmed {
                    self.ring.queue_cancel(token.index.into());
                }
            }
            if self.set_wait.is_some() {
                self.ring.queue_cancel(EPOLL_SET);
            }
            self.collect(targets)?;
        }
        Ok(())
    }

    fn collect<P>(&mut self, targets: &mut Targets<'_, P>) -> Result<()> {
        self.flush(targets, CANCEL_PATIENCE)
    }

    /// Submits the whole backlog, waits up to `timeout` for a completion, and reaps.
    pub(super) fn flush<P>(
        &mut self,
        targets: &mut Targets<'_, P>,
        mut timeout: Nanos,
    ) -> Result<()> {
        loop {
            // A ring that is refused still posts the results of what it was given.
            let entered = self.check_not_barred().and_then(|()| self.ring.enter(timeout));
            if self.reap(targets, Origin::Unknown) {
                timeout = 0;
            }
            entered?;
            if !self.ring.has_backlog() {
                return Ok(());
            }
        }
    }
}
