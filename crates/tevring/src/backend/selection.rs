//! Which back end is in use, and stepping down from one that the kernel refuses.

use std::cell::Cell;

use super::poller::Poller;
use super::ring_driver::RingDriver;
use super::thread_ring;
use crate::config::{Backend, Feature};
use crate::error::{Error, Result};
use crate::sys::datagrams::has_udp_segment;
use crate::sys::epoll::{Epoll, has_pwait2};
use crate::sys::fork::Process;
use crate::sys::ring::{Ring, can_start_a_thread, no_workers};
use crate::table::{Place, RingPoll, Table};

thread_local! {
    /// When this thread last had a ring. Seccomp filters are per thread, and children add their own.
    static HAD_RING_IN: Cell<Option<Process>> = const { Cell::new(None) };
}

impl Poller {
    #[inline]
    pub(super) fn wants_ring(&self) -> bool {
        self.config.backend == Backend::IoUring && self.ring_refusal.is_none()
    }

    #[inline]
    pub(super) fn waits_in_ring(&self) -> bool {
        self.wants_ring() && self.set.uses_epoll
    }

    /// Like [`Poller::ensure_ring`], but a ring cannot wait for a set that has moved to poll.
    #[inline]
    pub(super) fn keep_ring<P>(&mut self, table: &mut Table<P>) -> Result<bool> {
        if !self.set.uses_epoll {
            return self.follow_set_to_poll(table);
        }
        if !self.borrows_ring() {
            return self.ensure_ring(table);
        }
        thread_ring::lend(&self.config, |_| Ok(true))
            .or_else(|error| self.give_up_ring(table, error).map(|()| false))
    }

    #[cold]
    fn follow_set_to_poll<P>(&mut self, table: &mut Table<P>) -> Result<bool> {
        self.cancel_in_ring(table, |driver, targets| driver.disarm_all(targets));
        if let Some(error) = self.set.epoll_refusal.clone() {
            self.give_up_ring(table, error)?;
        }
        Ok(false)
    }

    /// Whether a ring is known to work, so that a new context need not try one.
    pub(crate) fn ring_is_proven() -> bool {
        HAD_RING_IN.get().is_some_and(Process::is_current)
    }

    /// Sets the ring up if need be. False if we have stepped down from it.
    #[inline]
    pub(crate) fn ensure_ring<P>(&mut self, table: &mut Table<P>) -> Result<bool> {
        self.notice_fork(table);
        if self.driver.is_none() && self.ring_refusal.is_none() {
            match self.new_ring() {
                Ok(ring) => self.adopt_ring(table, ring)?,
                Err(error) => self.give_up_ring(table, error)?,
            }
        }
        Ok(self.driver.is_some())
    }

    #[cold]
    fn adopt_ring<P>(&mut self, table: &mut Table<P>, ring: Ring) -> Result<()> {
        self.ring_takes_watches &= !ring.interrupts_its_thread();
        self.driver = Some(Box::new(RingDriver::new(ring, &self.config)));
        if self.ring_takes_watches { Ok(()) } else { self.move_watches_to_set(table) }
    }

    #[cold]
    fn new_ring(&self) -> Result<Ring> {
        let ring = Ring::new(&self.config)?;
        if let Some(cq_eventfd) = &self.cq_eventfd {
            ring.register_cq_eventfd(&**cq_eventfd)?;
        }
        HAD_RING_IN.set(Some(self.process));
        Ok(ring)
    }

    /// Moves the ring's watches to the descriptor set where that is allowed. Otherwise they stay
    /// as they are, and the next wait tries a new ring.
    #[cold]
    pub(crate) fn give_up_ring<P>(&mut self, table: &mut Table<P>, error: Error) -> Result<()> {
        if self.ring_is_pinned {
            return Err(error);
        }
        HAD_RING_IN.set(None);
        self.drop_ring(table);
        if !self.config.may_fall_back() {
            return Err(error);
        }
        #[cfg(feature = "tracing")]
        tracing::info!(%error, "doing without io_uring");
        self.ring_refusal = Some(error);
        self.move_watches_to_set(table)
    }

    /// None may be armed.
    pub(super) fn move_watches_to_set<P>(&mut self, table: &mut Table<P>) -> Result<()> {
        for index in watches_in_ring(table) {
            self.in_ring.remove(table, index);
            self.set.adopt(table, index);
        }
        self.set.settle(table)
    }

    /// Lets go of the ring without entering it.
    pub(super) fn drop_ring<P>(&mut self, table: &mut Table<P>) {
        (self.driver, self.ring_is_pinned) = (None, false);
        for index in watches_in_ring(table) {
            table.watch_mut(index).poll = RingPoll::Unarmed;
            self.in_ring.list(table, index);
        }
    }

    /// What the next wait will be in.
    pub(crate) fn backend(&self) -> Backend {
        match self.set.uses_epoll {
            true if self.waits_in_ring() || self.ring_is_busy() => Backend::IoUring,
            true => Backend::Epoll,
            false => Backend::Poll,
        }
    }

    /// What we have stepped down from so far.
    pub(crate) fn refusal(&self) -> Option<&Error> {
        self.set.epoll_refusal.as_ref().or(self.ring_refusal.as_ref())
    }

    /// Why the ring, which is otherwise there, cannot run what needs a worker.
    pub(crate) fn lack_of_workers(&self) -> Option<Error> {
        let is_lacking = self.may_use_ring() && (self.ring_lacks_workers || !can_start_a_thread());
        is_lacking.then(no_workers)
    }

    /// Tries whatever the back end could use and has not needed yet.
    pub(crate) fn try_everything<P>(&mut self, table: &mut Table<P>) {
        self.notice_fork(table);
        if matches!(self.config.backend, Backend::Auto | Backend::IoUring) {
            self.ensure_ring(table).ok();
        }
        if self.set.uses_epoll
            && self.set.epoll().is_none()
            && let Err(errno) = Epoll::new(false)
        {
            self.set.give_up_epoll(table, Error::os("epoll_create1", errno)).ok();
        }
    }

    #[inline]
    pub(crate) fn allows(&self, feature: Feature) -> bool {
        self.config.allows(feature)
    }

    pub(crate) fn uses(&self, feature: Feature) -> bool {
        match feature {
            Feature::EpollPwait2 => {
                self.backend() == Backend::Epoll && self.config.allows(feature) && has_pwait2()
            }
            Feature::UdpSegment => self.config.allows(feature) && has_udp_segment(),
            _ => self.driver.as_ref().is_some_and(|driver| driver.ring.has(feature)),
        }
    }
}

fn watches_in_ring<P>(table: &Table<P>) -> Vec<u32> {
    let all = table.watches_from(0).filter(|(_, watch)| matches!(watch.place, Place::Ring { .. }));
    all.map(|(token, _)| token.index).collect()
}
