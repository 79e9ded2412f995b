//! What the back ends keep. The watches themselves are in the table.

use std::rc::Rc;

use super::descriptor_set::DescriptorSet;
use super::ring_driver::{RingDriver, RingWatches, Targets};
use super::sleep::{EpollBuffer, PollFirst, PollList};
use crate::config::Config;
use crate::error::Error;
use crate::interest::{Condition, Interest};
use crate::sys::fork::{PrivateFd, Process};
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
    /// Tells an outer loop that the ring has completions.
    pub(super) cq_eventfd: Option<Rc<PrivateFd>>,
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
            cq_eventfd: None,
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

    #[inline(always)]
    pub(super) fn ring_parts<'a, P>(
        &'a mut self,
        table: &'a mut Table<P>,
    ) -> Option<(&'a mut RingDriver, Targets<'a, P>)> {
        let Self { driver, in_ring, set, poll_first, .. } = self;
        Some((driver.as_deref_mut()?, Targets { table, in_ring, set, poll_first }))
    }
}
