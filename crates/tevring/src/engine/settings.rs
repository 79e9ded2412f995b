//! Making an engine, and asking what it runs on.

use std::cell::RefCell;

use super::event::Payload;
use super::state::{Core, Engine};
use crate::backend::Poller;
use crate::clock::{Nanos, TimeBase, TimeSource};
use crate::config::{Backend, Config, Feature, Readiness};
use crate::error::{Error, Result};
use crate::monitor::Figures;
use crate::table::Ownership;

impl<P: Payload> Engine<P> {
    /// Makes no system call, unless it has yet to see that a ring that was insisted on can be had.
    #[inline]
    pub fn new(config: Config) -> Result<Self> {
        let must_try_ring = config.backend == Backend::IoUring
            && !config.always_fall_back
            && !(config.allows(Feature::IoUring) && Poller::ring_is_proven());
        let mut core = Core::new(config);
        if must_try_ring {
            core.poller.ensure_ring(&mut core.table)?;
        }
        Ok(Self(RefCell::new(core)))
    }

    /// Changes the settings. The back end may change only while there are no events.
    pub fn reconfigure(&self, config: Config) {
        let core = &mut *self.0.borrow_mut();
        if core.config.backend != config.backend || !core.poller.is_in_use() {
            core.shut_down_operations();
            core.poller.clear(&mut core.table);
            core.poller = Poller::new(&config);
        }
        core.config = config;
    }

    /// The time on one of the engine's clocks.
    #[inline]
    pub fn now(&self, base: TimeBase) -> Nanos {
        self.0.borrow().config.time.read(base)
    }

    pub(crate) fn time(&self) -> TimeSource {
        self.0.borrow().config.time.clone()
    }

    /// The readiness mode.
    pub fn readiness(&self) -> Readiness {
        self.0.borrow().config.readiness
    }

    /// What the next wait will be in, as far as is known without asking the kernel.
    pub fn backend(&self) -> Backend {
        self.0.borrow().poller.backend()
    }

    /// The back end that carries operations. If that is the ring, this sets it up.
    pub fn operation_backend(&self) -> Backend {
        let Core { poller, table, .. } = &mut *self.0.borrow_mut();
        poller.notice_fork(table);
        if poller.operation_ring(table).is_some() { Backend::IoUring } else { poller.backend() }
    }

    /// Tries each kernel facility that the back end could use and has not needed yet.
    pub fn try_everything(&self) {
        let Core { poller, table, .. } = &mut *self.0.borrow_mut();
        poller.try_everything(table);
    }

    /// Why the engine has stepped down from io_uring or epoll, if it has.
    #[inline]
    pub fn refusal(&self) -> Option<Error> {
        self.0.borrow().poller.refusal().cloned()
    }

    /// What there is to publish, but for tasks.
    pub fn figures(&self) -> Figures {
        let core = self.0.borrow();
        let kinds = [Ownership::Owned, Ownership::Borrowed, Ownership::Task];
        Figures {
            asked_for: core.config.backend,
            backend: core.poller.backend(),
            refusal: core.poller.refusal().cloned(),
            watches: kinds.map(|kind| u64::from(core.table.wanting(kind))).iter().sum(),
            timers: core.timers.count() as u64,
            tasks: 0,
            operations: core.operations.count as u64,
        }
    }

    /// Why the ring cannot run what needs a worker, if it cannot. It starts a thread to find out.
    pub fn lack_of_workers(&self) -> Option<Error> {
        let core = self.0.borrow();
        core.poller.lack_of_workers().or_else(|| core.operations.lack_of_threads())
    }

    /// Whether a feature has been left switched on.
    #[inline]
    pub(crate) fn allows(&self, feature: Feature) -> bool {
        self.0.borrow().poller.allows(feature)
    }

    /// Whether a feature is in use.
    pub fn uses(&self, feature: Feature) -> bool {
        self.0.borrow().poller.uses(feature)
    }
}
