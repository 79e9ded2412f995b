//! A wait in poll or epoll. It owns all that it touches, so that other threads may change the
//! engine meanwhile, under a lock of their own.

use std::os::fd::RawFd;
use std::rc::Rc;

use rustix::io::Errno;

use crate::clock::{NEVER, Nanos};
use crate::error::{Error, Result};
use crate::interest::Condition;
use crate::sys::SysResult;
use crate::sys::epoll::{Epoll, EpollEvent};
use crate::sys::poll::{PollEntry, poll};
use crate::token::Token;

#[derive(Default)]
pub(crate) struct PollList {
    entries: Vec<PollEntry>,
    tokens: Vec<Token>,
}

impl PollList {
    pub(super) fn refill(&mut self, descriptors: impl Iterator<Item = (Token, RawFd, u32)>) {
        self.entries.clear();
        self.tokens.clear();
        for (token, fd, mask) in descriptors {
            self.entries.push(PollEntry::new(fd, mask));
            self.tokens.push(token);
        }
    }

    pub(super) fn poll(&mut self, timeout: Nanos) -> SysResult<usize> {
        if self.entries.is_empty() && timeout == 0 {
            return Ok(0);
        }
        poll(&mut self.entries, timeout)
    }

    /// What the last poll found, with `None` for a number that is not open.
    pub(super) fn news(&self) -> impl Iterator<Item = (Token, Option<Condition>)> {
        let pairs = self.tokens.iter().zip(&self.entries);
        pairs
            .filter(|(_, entry)| entry.has_events())
            .map(|(token, entry)| (*token, entry.condition()))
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
        /// Whether to poll before a timed wait. It is cleared if that finds nothing.
        poll_first: bool,
    },
    /// The ring waits in place: see `Poller::wait_in_ring`.
    Ring,
}

impl Sleep {
    /// Returns how many descriptors have news.
    #[inline(always)]
    pub(crate) fn block(&mut self, timeout: Nanos) -> SysResult<usize> {
        match self {
            Self::Poll(list) => list.poll(timeout),
            Self::Epoll { epoll, buffer, most, poll_first } => {
                if *poll_first && is_timed(timeout) {
                    match buffer.wait(epoll, *most, 0) {
                        Ok(0) => *poll_first = false,
                        result => return result,
                    }
                }
                buffer.wait(epoll, *most, timeout)
            }
            Self::Ring => Ok(0),
        }
    }
}

/// Decides when to poll without waiting. The kernel prepares a timeout even when events are ready,
/// so that pays in a busy loop, and costs a system call in an idle one.
#[derive(Default)]
pub(crate) struct PollFirst {
    waits_to_skip: u8,
}

impl PollFirst {
    #[inline(always)]
    pub(super) fn is_on(&self) -> bool {
        self.waits_to_skip == 0
    }

    #[inline(always)]
    pub(super) fn count_wait(&mut self) {
        self.waits_to_skip = self.waits_to_skip.saturating_sub(1);
    }

    pub(super) fn found_nothing(&mut self) {
        self.waits_to_skip = 32;
    }
}

#[inline(always)]
pub(super) fn is_timed(timeout: Nanos) -> bool {
    timeout != 0 && timeout != NEVER
}

/// An interrupted wait found nothing; the caller works out the time that is left.
#[inline]
pub(super) fn event_count(call: &'static str, outcome: SysResult<usize>) -> Result<usize> {
    match outcome {
        Ok(count) => Ok(count),
        Err(Errno::INTR) => Ok(0),
        Err(errno) => Err(Error::os(call, errno)),
    }
}
