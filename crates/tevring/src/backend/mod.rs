//! The back ends, behind one type.
//!
//! Whichever one is in use, a [`Poller`] keeps this contract:
//!
//! - A wait queues the watches that are ready, and [`Poller::next`] hands them out one at a time.
//!   There is no wait until the queue is empty, so every ready watch gets a turn in each round.
//! - A report that is too old for the readiness mode is confirmed with the kernel first.
//! - Nothing holds a borrowed descriptor's file open. Once `remove` returns, nothing holds an
//!   owned one's either.
//! - Kernel objects are made on first need. Every entry point looks for a fork before it touches
//!   one, and a child makes its own.

mod batching;
mod descriptors;
mod operations;
mod portal;
mod ring_driver;
mod selection;
mod shortcut;
mod sleep;
mod watches;

use std::os::fd::RawFd;
use std::rc::Rc;

use rustix::io::Errno;

pub(crate) use portal::Portal;
pub(crate) use sleep::Sleep;
pub use watches::Ownership;

use crate::arena::Key;
use crate::clock::Nanos;
use crate::config::{Config, Readiness};
use crate::error::{Error, Result};
use crate::interest::{Condition, Interest};
use crate::sys::fork::{self, Generation, PrivateFd};
use crate::sys::{SysResult, poll::poll_one};
use descriptors::DescriptorSet;
use ring_driver::{RingDriver, RingWatches, Targets};
use shortcut::LookFirst;
use sleep::{EpollBuffer, PollList};
use watches::{Age, Place, Watch, Watches};

/// The most events fetched from epoll at once. It rotates its members, so more only take longer.
const LARGEST_BATCH: usize = 1024;

/// What happened to the watch of the given owner.
pub(crate) enum News {
    Ready(Key, Interest, Condition),
    Ended(Key),
    /// Of a watch for operations.
    Unblocked(Key, Interest),
}

pub(crate) struct Poller {
    config: Config,
    generation: Generation,
    watches: Watches,
    set: DescriptorSet,
    in_ring: RingWatches,
    driver: Option<RingDriver>,
    ring_refusal: Option<Error>,
    ring_is_pinned: bool,
    ring_lacks_workers: bool,
    /// Tells an outer loop that the ring has completions.
    announcer: Option<Rc<PrivateFd>>,
    poll_list: PollList,
    epoll_buffer: EpollBuffer,
    look_first: LookFirst,
}

impl Poller {
    #[cold]
    pub(crate) fn new(config: &Config) -> Box<Self> {
        Box::new(Self {
            config: config.clone(),
            generation: fork::generation(),
            watches: Watches::default(),
            set: DescriptorSet::new(config),
            in_ring: RingWatches::default(),
            driver: None,
            ring_refusal: None,
            ring_is_pinned: false,
            ring_lacks_workers: false,
            announcer: None,
            poll_list: PollList::default(),
            epoll_buffer: EpollBuffer::default(),
            look_first: LookFirst::default(),
        })
    }

    #[inline]
    pub(crate) fn notice_fork(&mut self) {
        if self.generation != fork::generation() {
            self.restart_in_child();
        }
    }

    #[cold]
    fn restart_in_child(&mut self) {
        self.generation = fork::generation();
        self.announcer = None;
        self.drop_ring();
        self.watches.discard_reports();
        for key in self.watches.all.keys() {
            match self.watches.all[key.index()] {
                Watch {
                    ownership: Ownership::Internal,
                    place: Place::Set { descriptor, .. },
                    ..
                } => {
                    self.set.end(&mut self.watches, descriptor);
                }
                Watch { ownership: Ownership::Internal, ended: false, .. } => {
                    self.watches.end(key.index())
                }
                _ => {}
            }
        }
        self.set.dissolve_epoll(&mut self.watches);
    }

    pub(crate) fn add(
        &mut self,
        owner: Key,
        fd: RawFd,
        ownership: Ownership,
        interest: Interest,
    ) -> Result<Key> {
        self.notice_fork();
        let key = self.watches.insert(owner, fd, ownership, interest);
        if matches!(ownership, Ownership::Owned | Ownership::Internal) && self.waits_in_ring() {
            self.in_ring.add(&mut self.watches, key.index());
        } else if let Err(error) = self.set.add(&mut self.watches, key.index()) {
            self.watches.remove(key);
            return Err(error);
        }
        Ok(key)
    }

    pub(crate) fn remove(&mut self, index: u32) {
        self.notice_fork();
        if ring_driver::is_armed(&self.watches, index) {
            self.cancel_in_ring(|driver, targets| driver.disarm(targets, index));
        }
        match self.watches.all[index].place {
            Place::Set { .. } => self.set.remove(&mut self.watches, index),
            Place::Ring(_) => self.in_ring.remove(&mut self.watches, index),
            Place::Nowhere => {}
        }
        if let Some(key) = self.watches.all.key_at(index) {
            self.watches.remove(key);
        }
    }

    /// Removes every watch and closes every kernel object.
    pub(crate) fn clear(&mut self) {
        if self.generation == fork::generation() {
            self.cancel_in_ring(|driver, targets| driver.disarm_all(targets));
        } else {
            (self.generation, self.announcer) = (fork::generation(), None);
        }
        (self.driver, self.ring_is_pinned) = (None, false);
        self.in_ring = RingWatches::default();
        self.set.clear();
        self.watches.clear();
    }

    /// What the watch asks for, or `None` if it has ended.
    #[inline]
    pub(crate) fn interest(&self, index: u32) -> Option<Interest> {
        let watch = &self.watches.all[index];
        (!watch.ended).then_some(watch.interest)
    }

    /// False if the watch has ended.
    pub(crate) fn set_interest(&mut self, index: u32, interest: Interest) -> bool {
        self.change(index, |watch| watch.interest = interest)
    }

    pub(crate) fn set_paused(&mut self, index: u32, paused: bool) {
        self.change(index, |watch| watch.paused = paused);
    }

    fn change(&mut self, index: u32, edit: impl FnOnce(&mut Watch)) -> bool {
        self.notice_fork();
        if self.watches.change(index, edit) {
            match &mut self.watches.all[index].place {
                &mut Place::Set { descriptor, .. } => {
                    self.set.refresh(&mut self.watches, descriptor)
                }
                Place::Ring(poll) => {
                    poll.armed.iter_mut().for_each(|armed| armed.changed = true);
                    self.in_ring.list(&mut self.watches, index);
                }
                Place::Nowhere => {}
            }
        }
        !self.watches.all[index].ended
    }

    /// Asks the kernel whether the watch's descriptor is still open. If not, the watch ends.
    pub(crate) fn verify(&mut self, index: u32) -> bool {
        self.notice_fork();
        match self.watches.all[index] {
            Watch {
                ownership: Ownership::Borrowed, place: Place::Set { descriptor, .. }, ..
            } => self.set.verify(&mut self.watches, descriptor),
            Watch { ended, .. } => !ended,
        }
    }

    /// Ends closed borrowed watches until it meets one that is open and wants something.
    pub(crate) fn end_closed(&mut self) {
        let mut after = None;
        while let Some(index) = self.next_wanting_borrowed(after) {
            if self.verify(index) {
                return;
            }
            after = Some(index);
        }
    }

    fn next_wanting_borrowed(&self, after: Option<u32>) -> Option<u32> {
        let mut all = self.watches.all.iter().map(|(key, watch)| (key.index(), watch));
        let wanting =
            |watch: &Watch| watch.ownership == Ownership::Borrowed && !watch.wanted().is_empty();
        all.find(|&(index, watch)| Some(index) > after && wanting(watch)).map(|(index, _)| index)
    }

    #[inline]
    pub(crate) fn wanting(&self, ownership: Ownership) -> usize {
        self.watches.wanting(ownership)
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.watches.has_ready()
    }

    #[inline(always)]
    pub(crate) fn cold_watches(&self) -> usize {
        self.watches.cold()
    }

    pub(crate) fn warm_watches(
        &mut self,
        most: usize,
    ) -> impl Iterator<Item = (Key, Ownership)> + Clone {
        self.watches.warm(most)
    }

    /// From here on, earlier reports are no longer fresh.
    #[inline]
    pub(crate) fn begin_pass(&mut self) {
        self.watches.pass += 1;
    }

    /// The next watch whose turn it is.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<News> {
        self.notice_fork();
        loop {
            if let Some(key) = self.watches.ended.pop_front() {
                match self.watches.all.get(key) {
                    Some(watch) if watch.ownership == Ownership::Operation => {
                        return Some(News::Unblocked(watch.owner, watch.interest));
                    }
                    Some(watch) => return Some(News::Ended(watch.owner)),
                    None => continue,
                }
            }
            let (index, report) = self.watches.pop_ready()?;
            let watch = &self.watches.all[index];
            let trusted = match report.age {
                Age::Fresh => true,
                Age::Old => self.config.readiness == Readiness::Batched,
                Age::Suspect => false,
            };
            let (owner, fd, wanted) = (watch.owner, watch.fd, watch.wanted());
            let condition = match watch.ownership {
                Ownership::Operation => {
                    return Some(News::Unblocked(owner, report.condition.ready_for(wanted)));
                }
                _ if trusted => report.condition,
                Ownership::Internal => report.condition,
                _ if wanted.is_empty() => continue,
                _ => poll_one(fd, wanted.to_mask()).unwrap_or_default(),
            };
            let ready = condition.ready_for(wanted);
            let same_file = match watch.place {
                Place::Set { descriptor, .. } => {
                    trusted && self.set.reports_prove_identity(descriptor)
                }
                _ => true,
            };
            if !ready.is_empty() && (same_file || self.verify(index)) {
                return Some(News::Ready(owner, ready, condition));
            }
        }
    }

    /// Gets ready to wait. If there is news by then, the wait must not block.
    #[inline(always)]
    pub(crate) fn begin_wait(&mut self) -> Result<Sleep> {
        self.notice_fork();
        self.look_first.count_wait();
        self.set.settle(&mut self.watches)?;
        // This goes first, because stepping down from the ring can add files to the set.
        let in_ring = self.wants_ring() && self.keep_ring()? || self.ring_is_busy();
        if self.set.uses_epoll && self.set.has_polled() {
            self.poll_files()?;
        }
        if in_ring {
            return Ok(Sleep::Ring);
        }
        Ok(match self.set.epoll() {
            Some(epoll) => {
                let (epoll, most) = (epoll.clone(), self.batch_size());
                let buffer = std::mem::take(&mut self.epoll_buffer);
                Sleep::Epoll { epoll, buffer, most, look_first: self.look_first.is_on() }
            }
            None => {
                self.set.update_poll_list(&mut self.poll_list);
                Sleep::Poll(std::mem::take(&mut self.poll_list))
            }
        })
    }

    /// Regular files never block, so they need no place in the wait itself.
    fn poll_files(&mut self) -> Result<()> {
        self.set.update_poll_list(&mut self.poll_list);
        let count = news_count("poll", self.poll_list.poll(0))?;
        self.set.report_polled(&mut self.watches, &self.poll_list, count);
        Ok(())
    }

    /// One event at a time is fresh for free, and fair as long as epoll has all the watches.
    #[inline(always)]
    fn batch_size(&self) -> usize {
        let alone = self.in_ring.is_empty()
            && !self.set.has_polled()
            && self.wanting(Ownership::Operation) == 0
            && !self.ring_is_busy();
        match self.config.readiness {
            Readiness::Fresh if alone => 1,
            _ => self.set.len().clamp(1, LARGEST_BATCH),
        }
    }

    /// The whole of a [`Sleep::Ring`]. Returns whether anything completed.
    #[inline(always)]
    pub(crate) fn wait_in_ring(&mut self, timeout: Nanos) -> Result<bool> {
        self.notice_fork();
        let most = self.batch_size();
        let Some((driver, mut targets)) = self.ring_parts() else { return Ok(true) };
        driver
            .wait(&mut targets, most, timeout)
            .or_else(|error| self.give_up_ring(error).map(|()| true))
    }

    /// Takes in what a wait found. Returns whether the kernel had anything to say.
    #[inline(always)]
    pub(crate) fn end_wait(&mut self, sleep: Sleep, outcome: SysResult<usize>) -> Result<bool> {
        match sleep {
            Sleep::Poll(list) => {
                let count = news_count("ppoll", outcome);
                self.set.report_polled(&mut self.watches, &list, *count.as_ref().unwrap_or(&0));
                self.poll_list = list;
                Ok(count? > 0)
            }
            Sleep::Epoll { buffer, look_first, .. } => {
                if self.look_first.is_on() && !look_first {
                    self.look_first.found_nothing();
                }
                self.epoll_buffer = buffer;
                match news_count("epoll_wait", outcome) {
                    Ok(count) => {
                        self.set.report_epoll(
                            &mut self.watches,
                            self.epoll_buffer.events(count),
                            Age::Fresh,
                        );
                        Ok(count > 0)
                    }
                    Err(error) => self.set.give_up_epoll(&mut self.watches, error).map(|()| true),
                }
            }
            Sleep::Ring => Ok(false),
        }
    }

    #[inline(always)]
    fn ring_parts(&mut self) -> Option<(&mut RingDriver, Targets<'_>)> {
        let Self { driver, watches, in_ring, set, look_first, .. } = self;
        Some((driver.as_mut()?, Targets { watches, in_ring, set, look_first }))
    }

    /// Cancels requests. If the ring fails us, closing it cancels them instead.
    fn cancel_in_ring(
        &mut self,
        cancel: impl FnOnce(&mut RingDriver, &mut Targets<'_>) -> Result<()>,
    ) {
        if let Some((driver, mut targets)) = self.ring_parts()
            && let Err(error) = cancel(driver, &mut targets)
        {
            self.give_up_ring(error).ok();
        }
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.clear();
    }
}

/// An interrupted wait found nothing; the caller works out the time that is left.
#[inline]
pub(crate) fn news_count(call: &'static str, outcome: SysResult<usize>) -> Result<usize> {
    match outcome {
        Ok(count) => Ok(count),
        Err(Errno::INTR) => Ok(0),
        Err(errno) => Err(Error::os(call, errno)),
    }
}
