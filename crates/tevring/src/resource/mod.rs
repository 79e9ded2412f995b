//! What operations act on: descriptors, table slots and buffers.
//!
//! Any of these may be dropped at any time, even while the engine is borrowed. So they never call
//! the engine; they queue their release on the [`ReleaseQueue`].

pub(crate) mod buffer;
pub(crate) mod cached;
pub(crate) mod descriptor;
pub(crate) mod pool;
pub(crate) mod position;
mod socket_errors;
pub(crate) mod table;
pub(crate) mod unread;

use std::cell::{Cell, OnceCell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Weak;

use crate::token::Token;

/// The layer that owns an engine.
pub trait Host {
    /// Something was dropped: call [`Engine::flush_releases`](crate::engine::Engine::flush_releases).
    fn flush_releases(&self);

    /// Something was left for the engine to do before its next wait.
    fn note_change(&self) {}
}

/// What a dropped resource leaves for the engine to release.
pub(crate) enum Release {
    /// The watch must leave epoll before its descriptor closes.
    Watch(Token, Option<OwnedFd>),
    /// A close that is not made `at_once` goes with the next submission.
    DirectSlot {
        slot: u32,
        at_once: bool,
    },
    RegisteredSlot(u32),
    BufferGroup(u16),
    BufferSlot(u16),
    /// An operation whose request, if it is a multishot one, must be taken back from the ring.
    Multishot(u32),
    /// A descriptor on which something has been put back.
    Unread(Weak<descriptor::Inner>),
}

/// What a context shares with its resources.
#[derive(Default)]
pub struct ReleaseQueue {
    /// Changes when the context is cleared or finds itself in a child, and its ring is gone.
    epoch: Cell<u32>,
    pub(crate) pending: RefCell<Vec<Release>>,
    /// Parked operations that may be able to go on.
    pub(crate) unparked: RefCell<Vec<Token>>,
    /// How many descriptors exist only in the ring's table.
    pub(crate) slots_in_ring: Cell<u32>,
    pub(crate) host: OnceCell<Weak<dyn Host>>,
}

impl ReleaseQueue {
    #[inline]
    pub(crate) fn epoch(&self) -> u32 {
        self.epoch.get()
    }

    pub(crate) fn begin_epoch(&self) {
        self.epoch.set(self.epoch.get().wrapping_add(1));
        self.pending.take();
        self.unparked.take();
        self.slots_in_ring.set(0);
    }

    /// To be called after adding to either list.
    #[cold]
    pub(crate) fn note_change(&self) {
        self.host.get().and_then(Weak::upgrade).inspect(|host| host.note_change());
    }

    /// Has the engine release something that dates from `epoch`, unless that is over.
    fn release(&self, epoch: u32, pending: Release) {
        if let Some(host) =
            self.host.get().and_then(Weak::upgrade).filter(|_| epoch == self.epoch())
        {
            let slots = u32::from(matches!(pending, Release::DirectSlot { .. }));
            self.slots_in_ring.set(self.slots_in_ring.get() - slots);
            self.pending.borrow_mut().push(pending);
            host.flush_releases();
        }
    }
}

/// Operations of one context that are parked until something is released.
#[derive(Default)]
pub(crate) struct Waiters(RefCell<Vec<Token>>);

impl Waiters {
    pub(crate) fn add(&self, operation: Token) {
        self.0.borrow_mut().push(operation);
    }

    /// Takes out an operation that has ended while parked.
    pub(crate) fn remove(&self, operation: Token) {
        self.0.borrow_mut().retain(|&key| key != operation);
    }

    #[inline]
    pub(crate) fn unpark(&self, releases: &ReleaseQueue) {
        let mut waiting = self.0.borrow_mut();
        if !waiting.is_empty() {
            releases.unparked.borrow_mut().append(&mut waiting);
            releases.note_change();
        }
    }
}
