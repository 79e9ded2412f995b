//! One descriptor that stands for a whole poller, for an outer loop to wait on.

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use rustix::event::epoll::{CreateFlags, create};

use super::poller::Poller;
use crate::config::Feature;
use crate::error::{Error, ErrorKind, Result};
use crate::interest::Interest;
use crate::sys::epoll::{Change, Epoll, control};
use crate::sys::fork::{self, Generation, PrivateFd};
use crate::sys::wake_set::WakeSet;
use crate::sys::{SysResult, notice};
use crate::table::Table;

/// An epoll set of its own, so that the number outlasts any rebuilding of what is in it.
pub(crate) struct EmbedFd {
    outer: OwnedFd,
    generation: Generation,
    inner: RefCell<Option<Rc<Epoll>>>,
    cq_eventfd: RefCell<Option<Rc<PrivateFd>>>,
    wake_set: RefCell<Option<Rc<WakeSet>>>,
    /// The outer loop was last told to wait, so that a notice has made the descriptor readable.
    pub(crate) is_awaited: Cell<bool>,
    /// The outer loop hears of each new arrival, and not of what is still there.
    pub(crate) is_edge_triggered: bool,
}

impl EmbedFd {
    pub(crate) fn new<P>(poller: &mut Poller, table: &mut Table<P>) -> Result<Self> {
        let outer = create(CreateFlags::CLOEXEC).and_then(fork::above_stdio);
        let outer =
            outer.map_err(|errno| Error::os("embedding needs epoll: epoll_create1", errno))?;
        poller.set.require_epoll();
        // The outer loop would hear late of a watch in the ring.
        if std::mem::take(&mut poller.ring_takes_watches) {
            poller.cancel_in_ring(table, |driver, targets| driver.disarm_all(targets));
            poller.move_watches_to_set(table)?;
        }
        // With deferred task work, a ring's own descriptor does not turn readable.
        if poller.may_use_ring() && poller.cq_eventfd.is_none() {
            let cq_eventfd = notice::counter().map_err(|errno| Error::os("eventfd", errno))?;
            poller
                .driver
                .iter()
                .try_for_each(|driver| driver.ring.register_cq_eventfd(&cq_eventfd))?;
            poller.cq_eventfd = Some(Rc::new(cq_eventfd));
        }
        Ok(Self {
            outer,
            generation: fork::generation(),
            inner: RefCell::default(),
            cq_eventfd: RefCell::default(),
            wake_set: RefCell::default(),
            is_awaited: Cell::new(false),
            is_edge_triggered: false,
        })
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.generation != fork::generation() {
            let error =
                Error::new(ErrorKind::Closed, "the embedding belongs to the parent process");
            return Err(error.advise("call Context::embed again in the child"));
        }
        Ok(())
    }

    /// Makes it unreadable as far as the ring's old news goes. A look for news must follow.
    pub(crate) fn rewind(&self, poller: &Poller, was_awaited: bool) {
        let Some(driver) = &poller.driver else { return };
        if (!driver.ring.mute_cq_eventfd() || was_awaited) && !self.is_edge_triggered {
            poller.cq_eventfd.iter().for_each(|cq_eventfd| notice::acknowledge(cq_eventfd));
        }
        poller.wake_set.iter().filter(|_| !self.is_edge_triggered).for_each(|set| set.drain());
    }

    /// Has it show the ring's news from now on, and returns whether any has come since the look.
    pub(crate) fn arm(poller: &Poller) -> bool {
        let is_holding = poller.driver.as_ref().is_some_and(|it| it.ring.unmute_cq_eventfd());
        is_holding && (poller.waits_in_ring() || poller.ring_is_busy())
    }

    /// Points it at the poller's present kernel objects.
    pub(crate) fn follow(&self, poller: &Poller) -> Result<()> {
        let outer = self.outer.as_fd();
        replace_member(outer, &self.inner, poller.set.epoll())
            .and_then(|()| replace_member(outer, &self.cq_eventfd, poller.cq_eventfd.as_ref()))
            .and_then(|()| replace_member(outer, &self.wake_set, poller.wake_set.as_ref()))
            .map_err(|errno| Error::os("epoll_ctl", errno))
    }
}

impl Poller {
    #[inline(always)]
    pub(crate) fn is_embedded(&self) -> bool {
        self.cq_eventfd.is_some()
    }

    /// The set for what the ring polls, if an outer loop needs one and there can be one.
    pub(crate) fn wake_set(&mut self) -> Option<&Rc<WakeSet>> {
        self.driver
            .as_ref()
            .filter(|it| self.is_embedded() && it.ring.has(Feature::DeferTaskrun))?;
        if self.wake_set.is_none() {
            self.wake_set = WakeSet::new().ok().map(Rc::new);
        }
        self.wake_set.as_ref()
    }
}

fn replace_member<T: AsFd>(
    outer: BorrowedFd<'_>,
    member: &RefCell<Option<Rc<T>>>,
    new: Option<&Rc<T>>,
) -> SysResult<()> {
    let member = &mut *member.borrow_mut();
    if member.as_ref().map(Rc::as_ptr) == new.map(Rc::as_ptr) {
        return Ok(());
    }
    let apply = |change, fd: &T| {
        control(outer, change, fd.as_fd().as_raw_fd(), Interest::READ.to_mask(), 0)
    };
    if let Some(old) = member.take() {
        apply(Change::Delete, &old)?;
    }
    if let Some(new) = new {
        apply(Change::Add, new)?;
        *member = Some(new.clone());
    }
    Ok(())
}

impl AsFd for EmbedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.outer.as_fd()
    }
}
