//! What operations act on: descriptors, table slots and buffers.
//!
//! Any of these may be dropped at any time, even while the engine is borrowed. So they never call
//! the engine; they leave word for it at the [`Hub`].

pub(crate) mod buffer;
pub(crate) mod descriptor;
pub(crate) mod leftovers;
pub(crate) mod pool;
pub(crate) mod position;
mod socket_errors;
pub(crate) mod table;

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};

use crate::arena::Key;

/// The layer that owns an engine.
pub trait Host {
    /// Something was dropped: call [`Engine::tidy`](crate::engine::Engine::tidy).
    fn tidy(&self);
}

/// What a dropped resource leaves for the engine to release.
pub(crate) enum Remains {
    /// The watch must leave epoll before its descriptor closes.
    Watch(Key, Option<OwnedFd>),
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
pub(crate) struct Hub {
    /// Changes when the context is cleared or finds itself in a child, and its ring is gone.
    epoch: Cell<u32>,
    pub(crate) remains: RefCell<Vec<Remains>>,
    /// Parked operations that may be able to go on.
    pub(crate) nudged: RefCell<Vec<Key>>,
    /// How many descriptors exist only in the ring's table.
    pub(crate) slots_in_ring: Cell<u32>,
    host: Weak<dyn Host>,
}

impl Hub {
    pub(crate) fn new(host: Weak<dyn Host>) -> Rc<Self> {
        Rc::new(Self {
            epoch: Cell::new(0),
            remains: RefCell::default(),
            nudged: RefCell::default(),
            slots_in_ring: Cell::new(0),
            host,
        })
    }

    #[inline]
    pub(crate) fn epoch(&self) -> u32 {
        self.epoch.get()
    }

    pub(crate) fn begin_epoch(&self) {
        self.epoch.set(self.epoch.get().wrapping_add(1));
        self.remains.take();
        self.nudged.take();
        self.slots_in_ring.set(0);
    }

    /// Has the engine release something that dates from `epoch`, unless that is over.
    fn release(&self, epoch: u32, remains: Remains) {
        if let Some(host) = self.host.upgrade().filter(|_| epoch == self.epoch()) {
            let slots = u32::from(matches!(remains, Remains::DirectSlot { .. }));
            self.slots_in_ring.set(self.slots_in_ring.get() - slots);
            self.remains.borrow_mut().push(remains);
            host.tidy();
        }
    }
}

/// Operations of one context that are parked until something is released.
#[derive(Default)]
pub(crate) struct Waiters(RefCell<Vec<Key>>);

impl Waiters {
    pub(crate) fn add(&self, operation: Key) {
        self.0.borrow_mut().push(operation);
    }

    /// Takes out an operation that has ended while parked.
    pub(crate) fn remove(&self, operation: Key) {
        self.0.borrow_mut().retain(|&key| key != operation);
    }

    #[inline]
    pub(crate) fn nudge(&self, hub: &Hub) {
        let mut waiting = self.0.borrow_mut();
        if !waiting.is_empty() {
            hub.nudged.borrow_mut().append(&mut waiting);
        }
    }
}
