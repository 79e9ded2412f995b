//! Lending the ring to operations.

use std::collections::VecDeque;

use rustix::process::{Resource, getrlimit};

use super::Poller;
use crate::clock::Nanos;
use crate::config::Backend;
use crate::error::{Error, Result};
use crate::sys::ring::{Cqe, Ring, Sqe};

impl Poller {
    /// The ring, if operations may use one. From then on only they may give it up, because
    /// their requests, files and buffers depend on it. So is epoll kept, which it can wait on.
    #[inline]
    pub(crate) fn operation_ring(&mut self) -> Option<&mut Ring> {
        if !self.ring_is_pinned && self.may_use_ring() && !self.ring_lacks_workers {
            self.pin_ring();
        }
        self.pinned_ring()
    }

    #[inline]
    pub(super) fn may_use_ring(&self) -> bool {
        matches!(self.config.backend, Backend::Auto | Backend::IoUring)
            && self.ring_refusal.is_none()
            && self.set.uses_epoll
    }

    #[cold]
    fn pin_ring(&mut self) {
        // With this limit the kernel queues work for workers that it never even tries to start.
        self.ring_lacks_workers = getrlimit(Resource::Nproc).current == Some(0);
        if !self.ring_lacks_workers
            && self.ensure_ring().is_ok()
            && let Some(driver) = &self.driver
        {
            driver.ring.cap_workers(self.config.max_workers);
            (self.ring_is_pinned, self.set.may_fall_back) = (true, false);
        }
    }

    /// Steps down from a ring that operations have used. If it still has requests of theirs, it is
    /// never torn down, since that could run them.
    #[cold]
    pub(crate) fn strand_ring(&mut self, refusal: Error, has_requests: bool) -> Result<()> {
        self.driver.iter_mut().filter(|_| has_requests).for_each(|driver| driver.ring.leak());
        (self.ring_is_pinned, self.set.may_fall_back) = (false, self.announcer.is_none());
        self.give_up_ring(refusal)
    }

    /// The ring, if operations have used it.
    #[inline]
    pub(crate) fn pinned_ring(&mut self) -> Option<&mut Ring> {
        self.driver.as_mut().filter(|_| self.ring_is_pinned).map(|driver| &mut driver.ring)
    }

    /// # Safety
    ///
    /// As for [`Ring::queue`].
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) unsafe fn queue_operation(&mut self, request: &Sqe) {
        if let Some(driver) = &mut self.driver {
            // SAFETY: the caller vouches for the request.
            unsafe { driver.ring.queue(*request) };
            driver.operations += 1;
        }
    }

    #[inline]
    pub(crate) fn operation_left_ring(&mut self) {
        self.driver.iter_mut().for_each(|driver| driver.operations -= 1);
    }

    /// Whether the next wait must be in the ring for the sake of operations.
    #[inline]
    pub(super) fn ring_is_busy(&self) -> bool {
        self.driver
            .as_ref()
            .is_some_and(|driver| driver.operations > 0 || driver.ring.has_backlog())
    }

    #[inline(always)]
    pub(crate) fn has_unsent(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.ring.has_backlog())
    }

    /// The operations' completions that have been reaped.
    #[inline(always)]
    pub(crate) fn completions(&self) -> Option<&VecDeque<Cqe>> {
        self.driver.as_ref().map(|driver| &driver.completions)
    }

    /// The oldest completion of an operation's that has been reaped.
    #[inline(always)]
    pub(crate) fn next_completion(&mut self) -> Option<Cqe> {
        self.driver.as_mut()?.completions.pop_front()
    }

    /// Submits the backlog and reaps, outside a wait.
    pub(crate) fn flush_ring(&mut self, timeout: Nanos) -> Result<()> {
        self.ring_parts()
            .map_or(Ok(()), |(driver, mut targets)| driver.flush(&mut targets, timeout))
    }
}
