//! A wait in poll or epoll. It owns all that it touches, so that other threads may change the
//! engine meanwhile, under a lock of their own.

use std::os::fd::RawFd;
use std::rc::Rc;

use super::shortcut::is_timed;
use crate::arena::Key;
use crate::clock::Nanos;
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

#[derive(Default)]
pub(crate) struct EpollBuffer {
    events: Vec<EpollEvent>,
}

impl EpollBuffer {
    #[inline(always)]
    pub(super) fn wait(&mut self, epoll: &Epoll, most: usize, timeout: Nanos) -> SysResult<usize> {
        if self.events.len() < most {
            self.events.resize(most, EpollEvent::EMPTY);
        }
        epoll.wait(&mut self.events[..most], timeout)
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
        /// Whether to look before a timed wait. It is cleared if that finds nothing.
        look_first: bool,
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
            Self::Epoll { epoll, buffer, most, look_first } => {
                if *look_first && is_timed(timeout) {
                    match buffer.wait(epoll, *most, 0) {
                        Ok(0) => *look_first = false,
                        result => return result,
                    }
                }
                buffer.wait(epoll, *most, timeout)
            }
            Self::Ring => Ok(0),
        }
    }
}
