//! Waiting in io_uring: one-shot polls for owned descriptors, and one request for the epoll set.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use rustix::io::Errno;

use super::batching::Batching;
use super::descriptors::DescriptorSet;
use super::shortcut::{LookFirst, is_timed};
use super::sleep::EpollBuffer;
use super::watches::{Age, Armed, Ownership, Place, RingPoll, Watches};
use crate::arena::Key;
use crate::clock::Nanos;
use crate::config::{Config, Feature};
use crate::error::Result;
use crate::interest::{Condition, Interest};
use crate::sys::epoll::Epoll;
use crate::sys::ring::{Cqe, EPOLL_SET, IGNORED, OPERATION, Ring};

/// How long a cancellation is waited for before it is sent again.
const CANCEL_PATIENCE: Nanos = 100_000_000;

/// Bounds the enters spent on fetching completions, since new ones may keep coming.
const MOST_EXTRA_ENTERS: usize = 64;
const MOST_ENTERS_SKIPPED: u8 = 64;

/// The watches that belong in the ring, whether or not there is one just now.
#[derive(Default)]
pub(super) struct RingWatches {
    /// A watch is armed only at a wait, which comes after its handler. That makes it level-triggered.
    to_arm: Vec<Key>,
    /// Not counting internal ones.
    count: usize,
}

impl RingWatches {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn add(&mut self, watches: &mut Watches, index: u32) {
        let watch = &mut watches.all[index];
        watch.place = Place::Ring(RingPoll::default());
        self.count += usize::from(watch.ownership != Ownership::Internal);
        // A context that never waits must not collect the keys of removed watches for ever.
        if self.to_arm.len() > 2 * watches.all.len() + 16 {
            self.to_arm.retain(|&key| watches.all.get(key).is_some());
        }
        self.list(watches, index);
    }

    /// Takes out a watch that is not armed.
    pub(super) fn remove(&mut self, watches: &mut Watches, index: u32) {
        let watch = &mut watches.all[index];
        watch.place = Place::Nowhere;
        self.count -= usize::from(watch.ownership != Ownership::Internal);
    }

    /// Has the next wait bring the kernel's request into line with the watch.
    #[inline]
    pub(super) fn list(&mut self, watches: &mut Watches, index: u32) {
        if let Place::Ring(poll) = &mut watches.all[index].place
            && !std::mem::replace(&mut poll.listed, true)
            && let Some(key) = watches.all.key_at(index)
        {
            self.to_arm.push(key);
        }
    }
}

/// What completions act upon.
pub(super) struct Targets<'a> {
    pub(super) watches: &'a mut Watches,
    pub(super) in_ring: &'a mut RingWatches,
    pub(super) set: &'a mut DescriptorSet,
    pub(super) look_first: &'a mut LookFirst,
}

struct SetWait {
    epoll: Rc<Epoll>,
    most: usize,
    pass: u64,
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
    set_wait: Option<SetWait>,
    buffer: EpollBuffer,
    pub(super) batching: Batching,
    enters_skipped: u8,
    polls_armed: usize,
    /// Operations' requests that are outstanding, and their completions that have been reaped.
    pub(super) operations: usize,
    pub(super) completions: VecDeque<Cqe>,
}

impl RingDriver {
    pub(super) fn new(ring: Ring, config: &Config) -> Self {
        let can_batch = ring.has(Feature::MinTimeout) && config.sq_poll.is_none();
        Self {
            batching: Batching::new(if can_batch { config.batch_patience_micros } else { 0 }),
            ring,
            set_wait: None,
            buffer: EpollBuffer::default(),
            enters_skipped: 0,
            polls_armed: 0,
            operations: 0,
            completions: VecDeque::new(),
        }
    }

    /// Waits for up to `most` members of the set and any owned watch. Returns whether anything completed.
    #[inline(always)]
    pub(super) fn wait(
        &mut self,
        targets: &mut Targets<'_>,
        most: usize,
        timeout: Nanos,
    ) -> Result<bool> {
        let mut news = self.reap(targets, Origin::Unknown);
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
        let mut looking = batch.is_none()
            && self.ring.has_backlog()
            && is_timed(timeout)
            && targets.look_first.is_on();
        let mut extra_enters = 0;
        loop {
            self.ring
                .enter_for(batch, if news || looking || extra_enters > 0 { 0 } else { timeout })?;
            news |= self.reap(targets, origin);
            batch.take().inspect(|&batch| self.batching.learn(batch, self.completions.len()));
            if self.ring.has_backlog() {
                continue;
            }
            if std::mem::take(&mut looking) && !news {
                targets.look_first.found_nothing();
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
                return Ok(news);
            }
            self.arm_polls(targets);
        }
    }

    /// The ring's flags show that an enter would bring nothing. Now and then we make sure.
    #[inline(always)]
    fn may_skip_enter(&mut self) -> bool {
        self.enters_skipped = (self.enters_skipped + 1) % MOST_ENTERS_SKIPPED;
        self.enters_skipped != 0
    }

    /// Returns whether it cancelled any, which can be armed again once they have completed.
    #[inline]
    fn arm_polls(&mut self, targets: &mut Targets<'_>) -> bool {
        if targets.in_ring.to_arm.is_empty() {
            return false;
        }
        let (pass, mut cancelled) = (targets.watches.pass, false);
        targets.in_ring.to_arm.retain(|&key| {
            let Some(watch) = targets.watches.all.get_mut(key) else { return false };
            if watch.is_queued() {
                return true;
            }
            let interest = watch.wanted();
            let Place::Ring(poll) = &mut watch.place else { return false };
            poll.listed = false;
            match &mut poll.armed {
                None if !interest.is_empty() => {
                    self.ring.queue_poll(watch.fd, interest.to_mask(), key.index().into());
                    self.polls_armed += 1;
                    poll.armed = Some(Armed { interest, pass, changed: false, cancelled: false });
                }
                // Its completion lists the watch again. One that asks for too much can stay.
                Some(armed) if !armed.interest.contains(interest) && !armed.cancelled => {
                    self.ring.queue_cancel(key.index().into());
                    (armed.cancelled, cancelled) = (true, true);
                }
                _ => {}
            }
            false
        });
        cancelled
    }

    #[inline]
    fn arm_set(&mut self, targets: &Targets<'_>, most: usize) {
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
                let pass = targets.watches.pass;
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
    fn reap(&mut self, targets: &mut Targets<'_>, origin: Origin) -> bool {
        let mut any = false;
        while let Some(cqe) = self.ring.next_completion() {
            any = true;
            match cqe.user_data {
                tag if tag & OPERATION != 0 => self.completions.push_back(cqe),
                IGNORED => {}
                EPOLL_SET => self.set_completed(targets, cqe, origin),
                _ => self.poll_completed(targets, cqe, origin),
            }
        }
        any
    }

    #[inline(always)]
    fn poll_completed(&mut self, targets: &mut Targets<'_>, cqe: Cqe, origin: Origin) {
        let Targets { watches, in_ring, set, .. } = targets;
        let index = cqe.user_data as u32;
        let watch = watches.all.key_at(index).and_then(|key| watches.all.get_mut(key));
        let Some(Place::Ring(poll)) = watch.map(|watch| &mut watch.place) else { return };
        let Some(armed) = poll.armed.take() else { return };
        self.polls_armed -= 1;
        let condition = Condition(cqe.result.max(0) as u32);
        if !condition.ready_for(armed.interest).is_empty() {
            let age = match origin {
                _ if armed.changed => Age::Suspect,
                Origin::ThisPassOnly => Age::Fresh,
                Origin::ThisPass if armed.pass == watches.pass => Age::Fresh,
                _ => Age::Old,
            };
            watches.report(index, condition, age);
        } else if cqe.result != -Errno::CANCELED.raw_os_error() {
            // The ring reports a half-close unasked, and refuses some files. Asking again would spin.
            in_ring.remove(watches, index);
            return set.adopt(watches, index);
        }
        in_ring.list(watches, index);
    }

    #[inline]
    fn set_completed(&mut self, targets: &mut Targets<'_>, cqe: Cqe, origin: Origin) {
        let Some(wait) = self.set_wait.take() else { return };
        let Targets { watches, set, .. } = targets;
        let in_this_pass = origin != Origin::Unknown;
        if !self.ring.has(Feature::EpollWait) {
            if in_this_pass && let Ok(count) = self.buffer.wait(&wait.epoll, wait.most, 0) {
                set.report_epoll(watches, self.buffer.events(count), Age::Fresh);
            }
        } else if let Ok(count) = usize::try_from(cqe.result) {
            // With deferred task work the kernel reads the set only while we are in the ring.
            let fresh =
                in_this_pass && (wait.pass == watches.pass || self.ring.has(Feature::DeferTaskrun));
            set.report_epoll(
                watches,
                self.ring.epoll_events(count),
                if fresh { Age::Fresh } else { Age::Suspect },
            );
        } else if !matches!(Errno::from_raw_os_error(-cqe.result), Errno::CANCELED | Errno::INTR) {
            // A filter may refuse the opcode although the kernel lists it.
            self.ring.do_without(Feature::EpollWait);
        }
    }

    /// Cancels a watch's poll and waits until the kernel has let go of its file.
    pub(super) fn disarm(&mut self, targets: &mut Targets<'_>, index: u32) -> Result<()> {
        while is_armed(targets.watches, index) {
            self.ring.queue_cancel(index.into());
            self.collect(targets)?;
        }
        Ok(())
    }

    /// Cancels everything and waits for it, because a ring's own teardown is asynchronous.
    pub(super) fn disarm_all(&mut self, targets: &mut Targets<'_>) -> Result<()> {
        while self.polls_armed > 0 || self.set_wait.is_some() {
            for (key, _) in targets.watches.all.iter() {
                if is_armed(targets.watches, key.index()) {
                    self.ring.queue_cancel(key.index().into());
                }
            }
            if self.set_wait.is_some() {
                self.ring.queue_cancel(EPOLL_SET);
            }
            self.collect(targets)?;
        }
        Ok(())
    }

    fn collect(&mut self, targets: &mut Targets<'_>) -> Result<()> {
        self.flush(targets, CANCEL_PATIENCE)
    }

    /// Submits the whole backlog, waits up to `timeout` for a completion, and reaps.
    pub(super) fn flush(&mut self, targets: &mut Targets<'_>, mut timeout: Nanos) -> Result<()> {
        loop {
            self.ring.enter(timeout)?;
            if self.reap(targets, Origin::Unknown) {
                timeout = 0;
            }
            if !self.ring.has_backlog() {
                return Ok(());
            }
        }
    }
}

pub(super) fn is_armed(watches: &Watches, index: u32) -> bool {
    matches!(&watches.all[index].place, Place::Ring(poll) if poll.armed.is_some())
}
