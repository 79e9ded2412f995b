//! A watch's own part of its entry.

use std::os::fd::RawFd;

use crate::interest::{Condition, Interest};

/// Who may close a watch's descriptor, and who waits for it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ownership {
    /// It stays open until the watch is removed, so the ring may hold it.
    Owned,
    /// Other code may close it at any time, so nothing may hold it.
    Borrowed,
    /// Owned, and waited for by a task that does not block, so that a stale report does no harm.
    Task,
    /// Likewise, but by operations.
    Operation,
    /// A notice of the engine's own, which keeps no loop running and is gone in a forked child.
    Internal,
}

impl Ownership {
    #[inline(always)]
    pub(crate) fn has_payload(self) -> bool {
        !matches!(self, Self::Operation | Self::Internal)
    }
}

/// Where a watch is waited for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Place {
    /// epoll keys its members by number and file, so it can tell when the file has changed.
    Epoll,
    /// On the poll back end; or a regular file, which epoll refuses; or on its way into epoll.
    PollList,
    /// `listed` if it is on the list to be armed at the next wait.
    Ring { listed: bool },
    /// It is being moved.
    Nowhere,
    /// Its descriptor was closed.
    Ended,
}

/// The request that the ring has for a watch. There is never more than one.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum RingPoll {
    Unarmed,
    Armed,
    /// The watch has changed since it was armed.
    Outdated,
    Cancelled,
}

/// How far a report can be trusted.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Age {
    /// Made by the last wait, and so fresh for the rest of that pass.
    Fresh,
    /// Good enough for batched readiness.
    Old,
    /// May predate a change, so it must be confirmed in either mode.
    Suspect,
}

#[derive(Clone, Copy)]
pub(crate) struct Watch {
    pub(crate) fd: RawFd,
    /// Its neighbours in the circle of the watches that share its number. In the ring there is no
    /// circle, and `next` is the pass in which it was armed.
    pub(crate) previous: u32,
    pub(crate) next: u32,
    pub(crate) ownership: Ownership,
    pub(crate) interest: Interest,
    /// What the kernel has been asked for: by this watch in the ring, and otherwise by the first
    /// on its number for all of them.
    pub(crate) registered: Interest,
    pub(crate) paused: bool,
    pub(crate) place: Place,
    pub(crate) poll: RingPoll,
    /// Present while the watch is in the ready queue.
    pub(crate) age: Option<Age>,
    pub(crate) condition: Condition,
}

impl Watch {
    pub(crate) fn new(fd: RawFd, ownership: Ownership, interest: Interest) -> Self {
        Self {
            fd,
            previous: 0,
            next: 0,
            ownership,
            interest,
            registered: Interest::NONE,
            paused: false,
            place: Place::Nowhere,
            poll: RingPoll::Unarmed,
            age: None,
            condition: Condition::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn wanted(&self) -> Interest {
        if self.paused || self.place == Place::Ended { Interest::NONE } else { self.interest }
    }

    #[inline(always)]
    pub(crate) fn is_in_set(&self) -> bool {
        matches!(self.place, Place::Epoll | Place::PollList)
    }
}
