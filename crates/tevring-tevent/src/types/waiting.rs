//! What a context knows of its waits.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tevring::Backend;
use tevring::engine::{Nanos, Notifier};

pub(crate) const DEFAULT_SECONDS: u32 = 30;

pub(crate) const FOR_EVER: u32 = i32::MAX as u32;

pub(crate) struct Waiting {
    pub(crate) seconds: Cell<u32>,
    /// What the engine was last told. The kind's own answer changes once the ring is refused.
    pub(crate) backend: Cell<Backend>,
    pub(crate) watches_clock: Cell<bool>,
    pub(crate) in_progress: RefCell<Option<ActiveWait>>,
    /// A notification after this would end the next wait. It is set before the program's lock is retaken.
    pub(crate) is_over: AtomicBool,
}

impl Waiting {
    pub(crate) fn new(backend: Backend) -> Self {
        Self {
            seconds: Cell::new(DEFAULT_SECONDS),
            backend: Cell::new(backend),
            watches_clock: Cell::new(false),
            in_progress: RefCell::new(None),
            is_over: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub(crate) fn may_block(&self) -> bool {
        self.seconds.get() != 0
    }
}

/// A wait during which the program's code can change the context.
pub(crate) struct ActiveWait {
    pub(crate) notifier: Arc<Notifier>,
    pub(crate) first_timer: Nanos,
}
