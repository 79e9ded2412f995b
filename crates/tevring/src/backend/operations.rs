//! Lending the ring to operations.

use rustix::process::{Resource, getrlimit};

use super::poller::Poller;
use crate::clock::Nanos;
use crate::config::Backend;
use crate::error::{Error, Result};
use crate::sys::ring::{Cqe, Ring, Sqe};
use crate::table::Table;

impl Poller {
    /// The ring, if operations may use one. From then on only they may give it up, because
    /// their requests, files and buffers depend on it. So is epoll kept, which it can wait on.
    #[inline(always)]
    pub(crate) fn operation_ring<P>(&mut self, table: &mut Table<P>) -> Option<&mut Ring> {
        if self.may_pin_ring() {
            self.pin_ring(table);
        }
        self.pinned_ring()
    }

    #[inline(always)]
    pub(crate) fn may_pin_ring(&self) -> bool {
        !self.ring_is_pinned && self.may_use_ring() && !self.ring_lacks_workers
    }

    #[inline]
    pub(super) fn may_use_ring(&self) -> bool {
        matches!(self.config.backend, Backend::Auto | Backend::IoUring)
            && self.ring_refusal.is_none()
            && self.set.uses_epoll
    }

    #[cold]
    fn pin_ring<P>(&mut self, table: &mut Table<P>) {
        // With this limit the kernel queues work for workers that it never even tries to start.
        self.ring_lacks_workers = getrlimit(Resource::Nproc).current == Some(0);
        if !self.ring_lacks_workers
            && self.ensure_ring(table).is_ok()
            && let Some(driver) = &self.driver
        {
            driver.ring.cap_workers(self.config.max_workers);
            (self.ring_is_pinned, self.set.may_fall_back) = (true, false);
        }
    }

    /// Steps down from a ring that operations have used. If it still has requests of theirs, it is
    /// never torn down, since that could run them.
    #[cold]
    pub(crate) fn strand_ring<P>(
        &mut self,
        table: &mut Table<P>,
        refusal: Error,
        has_requests: bool,
    ) -> Result<()> {
        self.driver.iter_mut().filter(|_| has_requests).for_each(|driver| driver.ring.leak());
        (self.ring_is_pinned, self.set.may_fall_back) = (false, self.cq_eventfd.is_none());
        self.give_up_ring(table, refusal)
    }

    /// The ring, if operations have used it.
    #[inline]
    pub(crate) fn pinned_ring(&mut self) -> Option<&mut Ring> {
        if self.ring_is_pinned { self.driver.as_mut().map(|driver| &mut driver.ring) } else { None }
    }

    /// Makes a refusal hold on every thread, so that what the ring has not been sent never is.
    pub(crate) fn bar_ring(&mut self, refusal: Error) {
        if let Some(driver) = &mut self.driver {
            driver.barred = Some(refusal);
        }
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

    /// The operation whose completion comes after this many others that have been reaped.
    #[inline(always)]
    pub(crate) fn completion_after(&self, others: usize) -> Option<u32> {
        self.driver.as_ref()?.completions.get(others).map(|cqe| cqe.user_data as u32)
    }

    /// The oldest completion of an operation's that has been reaped.
    #[inline(always)]
    pub(crate) fn next_completion(&mut self) -> Option<Cqe> {
        self.driver.as_mut()?.completions.pop()
    }

    /// Submits the backlog and reaps, outside a wait.
    pub(crate) fn flush_ring<P>(&mut self, table: &mut Table<P>, timeout: Nanos) -> Result<()> {
        self.ring_parts(table)
            .map_or(Ok(()), |(driver, mut targets)| driver.flush(&mut targets, timeout))
    }
}
