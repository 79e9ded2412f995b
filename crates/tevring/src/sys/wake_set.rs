//! Tells an outer loop of the sockets and pipes that a ring with deferred task work waits for.
//!
//! The ring's eventfd says so too. But since a fix of August 2026, the kernel puts that signal off
//! for an RCU grace period, some 16 ms, when it comes from a poll's wake-up. The data stays in the
//! socket until the ring is entered, so an edge-triggered epoll set shows it at once.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::rc::{Rc, Weak};

use rustix::io::Errno;

use super::SysResult;
use super::epoll::{Change, Epoll, EpollEvent, control};
use super::fork::Process;
use crate::interest::Interest;

pub(crate) struct WakeSet {
    epoll: Epoll,
    process: Process,
}

/// A descriptor's place in a set. The last close of its file ends that by itself.
#[derive(Default)]
pub(crate) struct Membership(Cell<Option<Box<Member>>>);

type Member = (Weak<WakeSet>, Interest);

impl WakeSet {
    pub(crate) fn new() -> SysResult<Self> {
        Ok(Self { epoll: Epoll::new(false)?, process: Process::current() })
    }

    /// If this fails, the outer loop still hears from the eventfd.
    pub(crate) fn add(self: &Rc<Self>, fd: RawFd, membership: &Membership, interest: Interest) {
        let known = membership.0.take().filter(|known| known.0.as_ptr() == Rc::as_ptr(self));
        let mut known = known.unwrap_or_else(|| Box::new((Rc::downgrade(self), Interest::NONE)));
        if known.1 | interest != known.1 {
            let change = if known.1.is_empty() { Change::Add } else { Change::Modify };
            known.1 |= interest;
            let mask = known.1.to_mask() | libc::EPOLLET as u32;
            if control(self.as_fd(), change, fd, mask, 1) == Err(Errno::EXIST) {
                let _ = control(self.as_fd(), Change::Modify, fd, mask, 1);
            }
        }
        membership.0.set(Some(known));
    }

    /// Makes it unreadable until the next arrival.
    pub(crate) fn drain(&self) {
        let mut events = [EpollEvent::EMPTY; 256];
        while self.epoll.wait(&mut events, 0) == Ok(events.len()) {}
    }
}

impl AsFd for WakeSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Membership {
    /// For a descriptor that stays open, or it would go on waking a loop that it has left.
    pub(crate) fn end(&self, fd: RawFd) {
        let set = self.0.take().and_then(|known| known.0.upgrade());
        if let Some(set) = set.filter(|set| set.process.is_current()) {
            let _ = control(set.as_fd(), Change::Delete, fd, 0, 0);
        }
    }
}
