//! The file table: slots that the kernel hands out, and after them slots for registered files.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustix::process::{Resource, getrlimit};

use super::{ReleaseQueue, Waiters};
use crate::config::{Config, Feature};
use crate::sys::ring::Ring;

/// Counts slots in the same way whether or not the kernel has the table.
pub(crate) struct Table {
    releases: Rc<ReleaseQueue>,
    pub(crate) direct_slots: u32,
    /// Whether the ring has a table at all, and whether direct descriptors really live in it.
    pub(crate) in_ring: Cell<bool>,
    pub(crate) direct_in_ring: Cell<bool>,
    direct_free: Cell<u32>,
    pub(crate) registered_free: RefCell<Vec<u32>>,
    pub(crate) waiters: Waiters,
}

impl Table {
    pub(crate) fn new(
        releases: &Rc<ReleaseQueue>,
        config: &Config,
        ring: Option<&Ring>,
    ) -> Rc<Self> {
        // The kernel refuses a table that is larger than the descriptor limit.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as u32;
        let (direct, registered) = config.file_table;
        let registered = registered.min((limit / 4).max(limit.saturating_sub(direct)));
        let direct = direct.min(limit - registered);
        let ring = ring.filter(|ring| {
            ring.has(Feature::RegisteredFiles) && ring.make_file_table(direct + registered).is_ok()
        });
        Rc::new(Self {
            releases: releases.clone(),
            direct_slots: direct,
            in_ring: Cell::new(ring.is_some()),
            direct_in_ring: Cell::new(ring.is_some_and(|ring| {
                ring.has(Feature::DirectDescriptors) && ring.allocate_files_below(direct).is_ok()
            })),
            direct_free: Cell::new(direct),
            registered_free: RefCell::new((direct..direct + registered).rev().collect()),
            waiters: Waiters::default(),
        })
    }

    /// From here on the slots are only counted.
    pub(crate) fn leave_ring(&self) {
        self.in_ring.set(false);
        self.direct_in_ring.set(false);
    }

    pub(crate) fn direct_free(&self) -> u32 {
        self.direct_free.get()
    }

    /// Sets direct slots aside. The kernel drops a connection that it accepts into a full table,
    /// so nothing asks it for a slot without a reservation.
    pub(crate) fn reserve(self: &Rc<Self>, slots: u32) -> Option<Reservation> {
        self.direct_free.set(self.direct_free.get().checked_sub(slots)?);
        Some(Reservation { table: self.clone(), slots })
    }
}

pub(crate) struct Reservation {
    pub(crate) table: Rc<Table>,
    slots: u32,
}

impl Reservation {
    /// One of these slots. If none is left, the kernel has found one that we took to be in use.
    pub(crate) fn split_one(&mut self) -> Self {
        let slots = self.slots.min(1);
        self.slots -= slots;
        Self { table: self.table.clone(), slots }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.table.direct_free.set(self.table.direct_free.get() + self.slots);
        if self.slots > 0 {
            self.table.waiters.unpark(&self.table.releases);
        }
    }
}
