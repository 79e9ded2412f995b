//! A wait in poll or epoll. It owns all that it touches, so that other threads may change the
//! engine meanwhile, under a lock of their own.

use std::os::fd::RawFd;
use std::rc::Rc;

use crate::arena::Key;
use crate::clock::{NEVER, Nanos};
use crate::interest::Condition;
use crate::sys::SysResult;
use crate::sys::epoll::{Epoll, EpollEvent};
use crate::sys::poll::{PollEntry, poll};

#[derive(Default)]
pub(crate) struct PollList {
    entries: Vec<PollEntry>,
    keys: Vec<Key>,
}

impl PollList {
    pub(super) fn refill(&mut self, descriptors: impl Iterator<Item = (Key, RawFd, u32)>) {
        self.entries.clear();
        self.keys.clear();
        for (key, fd, mask) in descriptors {
            self.entries.push(PollEntry::new(fd, mask));
            self.keys.push(key);
        }
    }

    pub(super) fn poll(&mut self, timeout: Nanos) -> SysResult<usize> {
        if self.entries.is_empty() && timeout == 0 {
            return Ok(0);
        }
        poll(&mut self.entries, timeout)
    }

    /// What the last poll found, with `None` for a number that is not open.
    pub(super) fn news(&self) -> impl Iterator<Item = (Key, Option<Condition>)> {
        let pairs = self.keys.iter().zip(&self.entries);
        pairs.filter(|(_, entry)| entry.has_news()).map(|(key, entry)| (*key, entry.condition()))
    }
}

/// Decides when to look without waiting before a timed wait. The kernel prepares a timeout even
/// when events are ready, so that pays in a busy loop, and costs a system call in an idle one.
#[derive(Default)]
pub(super) struct LookFirst {
    waits_to_skip: u8,
}

impl LookFirst {
    #[inline(always)]
    pub(super) fn is_due(&mut self, timeout: Nanos) -> bool {
        if timeout == 0 || timeout == NEVER {
            return false;
        }
        let skipped = self.waits_to_skip;
        self.waits_to_skip = skipped.saturating_sub(1);
        skipped == 0
    }

    pub(super) fn found_nothing(&mut self) {
        self.waits_to_skip = 32;
    }
}

#[derive(Default)]
pub(crate) struct EpollBuffer {
    events: Vec<EpollEvent>,
    pub(super) look_first: LookFirst,
}

impl EpollBuffer {
    #[inline(always)]
    pub(super) fn wait(&mut self, epoll: &Epoll, most: usize, timeout: Nanos) -> SysResult<usize> {
        if self.events.len() < most {
            self.events.resize(most, EpollEvent::EMPTY);
        }
        let events = &mut self.events[..most];
        if self.look_first.is_due(timeout) {
            match epoll.wait(events, 0) {
                Ok(0) => self.look_first.found_nothing(),
                result => return result,
            }
        }
        epoll.wait(events, timeout)
    }

    #[inline]
    pub(super) fn events(&self, count: usize) -> &[EpollEvent] {
        &self.events[..count]
    }
}

pub(crate) enum Sleep {
    Poll(PollList),
    Epoll {
        epoll: Rc<Epoll>,
        buffer: EpollBuffer,
        most: usize,
    },
    /// The ring waits in place: see [`Poller::wait_in_ring`](super::Poller::wait_in_ring).
    Ring,
}

impl Sleep {
    /// A wait on no descriptors.
    pub(crate) fn idle() -> Self {
        Self::Poll(PollList::default())
    }

    /// Returns how many descriptors have news.
    #[inline(always)]
    pub(crate) fn block(&mut self, timeout: Nanos) -> SysResult<usize> {
        match self {
            Self::Poll(list) => list.poll(timeout),
            Self::Epoll { epoll, buffer, most } => buffer.wait(epoll, *most, timeout),
            Self::Ring => Ok(0),
        }
    }
}
