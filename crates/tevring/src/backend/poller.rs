//! What the back ends keep. The watches themselves are in the table.

use std::rc::Rc;

use super::descriptor_set::DescriptorSet;
use super::ring_driver::{RingDriver, RingWatches, Targets};
use super::sleep::{EpollBuffer, PollFirst, PollList};
use super::thread_ring;
use crate::clock::Nanos;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::interest::{Condition, Interest};
use crate::sys::fork::{PrivateFd, Process};
use crate::sys::wake_set::WakeSet;
use crate::table::Table;
use crate::token::Token;

/// What happened to a watch.
pub(crate) enum PollEvent {
    Ready(Token, Interest, Condition),
    Ended(Token),
    /// Of one that operations wait on.
    Unblocked(Token, Interest),
    /// Of one of the engine's own.
    Notice(Token),
}

pub(crate) struct Poller {
    pub(super) config: Config,
    /// The process that its kernel objects belong to, once it may have any.
    pub(super) process: Process,
    pub(super) set: DescriptorSet,
    pub(super) in_ring: RingWatches,
    pub(super) driver: Option<Box<RingDriver>>,
    pub(super) ring_refusal: Option<Error>,
    pub(super) ring_is_pinned: bool,
    pub(super) ring_lacks_workers: bool,
    /// Whether owned watches may be polled in the ring, where they stay armed while handlers run.
    pub(super) ring_takes_watches: bool,
    /// Tells an outer loop that the ring has completions.
    pub(super) cq_eventfd: Option<Rc<PrivateFd>>,
    /// Tells it sooner. Made on first need.
    pub(super) wake_set: Option<Rc<WakeSet>>,
    pub(super) poll_list: PollList,
    pub(super) epoll_buffer: EpollBuffer,
    pub(super) poll_first: PollFirst,
}

impl Poller {
    #[inline]
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            process: Process::default(),
            set: DescriptorSet::new(config),
            in_ring: RingWatches::default(),
            driver: None,
            ring_refusal: None,
            ring_is_pinned: false,
            ring_lacks_workers: false,
            ring_takes_watches: !config.moves_between_threads,
            cq_eventfd: None,
            wake_set: None,
            poll_list: PollList::default(),
            epoll_buffer: EpollBuffer::default(),
            poll_first: PollFirst::default(),
        }
    }

    /// Whether it has had a watch, an operation or a wait in the ring.
    #[inline(always)]
    pub(crate) fn is_in_use(&self) -> bool {
        !self.process.is_none()
    }

    /// Whether its waits in the ring are in the thread's, for want of one of its own.
    #[inline(always)]
    pub(super) fn borrows_ring(&self) -> bool {
        self.driver.is_none() && self.config.moves_between_threads
    }

    /// Waits in its own ring or the thread's. `None` if it has neither.
    #[inline(always)]
    pub(super) fn drive<P>(
        &mut self,
        table: &mut Table<P>,
        most: usize,
        timeout: Nanos,
    ) -> Option<Result<bool>> {
        if self.borrows_ring() {
            return self.ring_refusal.is_none().then(|| self.drive_borrowed(table, most, timeout));
        }
        let (driver, mut targets) = self.ring_parts(table)?;
        Some(driver.wait(&mut targets, most, timeout))
    }

    #[inline(never)]
    fn drive_borrowed<P>(
        &mut self,
        table: &mut Table<P>,
        most: usize,
        timeout: Nanos,
    ) -> Result<bool> {
        let Self { config, in_ring, set, poll_first, .. } = self;
        let mut targets = Targets { table, in_ring, set, poll_first };
        thread_ring::lend(config, |driver| driver.wait(&mut targets, most, timeout))
    }

    #[inline(always)]
    pub(super) fn ring_parts<'a, P>(
        &'a mut self,
        table: &'a mut Table<P>,
    ) -> Option<(&'a mut RingDriver, Targets<'a, P>)> {
        let Self { driver, in_ring, set, poll_first, .. } = self;
        Some((driver.as_deref_mut()?, Targets { table, in_ring, set, poll_first }))
    }
}
