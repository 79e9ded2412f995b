//! What an operation may ask of its context while it plans.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::rc::Rc;

use slab::Slab;

use super::facts::{Facts, Fallback};
use super::plan::{Common, Plan};
use crate::config::{Config, Feature};
use crate::resource::ReleaseQueue;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::resource::pool::Pool;
use crate::resource::table::{Reservation, Table};
use crate::sys::call::SystemCall;
use crate::sys::identity::Identity;
use crate::sys::ring::{Ring, Sqe};
use crate::token::Token;

/// What has been registered with the present ring, or stands in for that.
#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) table: Option<Rc<Table>>,
    pub(crate) buffer_groups: Slab<()>,
    /// `None` until the ring has a buffer table.
    pub(crate) buffer_slots: Option<Slab<()>>,
}

impl Registry {
    pub(crate) fn table(
        &mut self,
        releases: &Rc<ReleaseQueue>,
        config: &Config,
        ring: Option<&Ring>,
    ) -> &Rc<Table> {
        self.table.get_or_insert_with(|| Table::new(releases, config, ring))
    }
}

pub struct Env<'a> {
    pub(crate) ring: Option<&'a Ring>,
    pub(crate) releases: &'a Rc<ReleaseQueue>,
    pub(crate) config: &'a Config,
    pub(crate) registry: &'a mut Registry,
    /// The operation's own key, by which it can be unparked.
    pub(crate) key: Token,
    /// The ring could not be told who asked, so it must do without.
    pub(crate) bypasses_ring: bool,
    /// Who asked, if the program may have changed user since and the ring was not told.
    pub(crate) requester: Option<&'a Identity>,
    /// It has just waited for readiness.
    pub(crate) woken: bool,
    /// How many items a multishot operation has queued during this call.
    pub(crate) shots: u32,
}

impl Env<'_> {
    /// Whether there is no ring, and a call on this thread would run as whoever asked.
    pub(super) fn may_call_inline(&self) -> bool {
        self.ring.is_none()
            && (!self.bypasses_ring || self.requester.is_some_and(Identity::is_current))
    }

    #[inline]
    pub(super) fn has(&self, feature: Feature) -> bool {
        self.ring.is_some_and(|ring| ring.has(feature))
    }

    /// `request` with its opcode and descriptor filled in, if the ring can run it.
    #[inline]
    pub(super) fn in_ring(&self, facts: &Facts, common: &Common, request: Sqe) -> Option<Sqe> {
        let opcode = facts.opcode_in(self.ring.filter(|_| !self.bypasses_ring)?)?;
        let slot = common
            .fd
            .as_ref()
            .filter(|_| !facts.refuses_direct)
            .and_then(|fd| fd.0.registrations().slot.get());
        Some(match slot {
            Some(slot) => {
                Sqe { opcode, fd: slot as i32, flags: request.flags | Sqe::FIXED_FILE, ..request }
            }
            None => Sqe { opcode, fd: common.raw() as i32, ..request },
        })
    }

    /// The ring form where that works, and otherwise the plain call.
    #[inline]
    pub(super) fn either(
        &self,
        facts: &Facts,
        common: &Common,
        request: Sqe,
        call: SystemCall,
    ) -> Plan {
        match self.in_ring(facts, common, request) {
            Some(request) => Plan::Ring(request),
            None if facts.fallback == Fallback::Pool => Plan::Thread(call),
            None => Plan::Inline(call),
        }
    }

    pub(super) fn table(&mut self) -> &Rc<Table> {
        self.registry.table(self.releases, self.config, self.ring)
    }

    /// The kernel's number for a pool, if the kernel picks from it.
    pub(super) fn buffer_group(&mut self, pool: &Pool) -> Option<u16> {
        pool.group(self.ring.is_some(), |count| {
            let ring = self.ring.filter(|ring| ring.has(Feature::BufferRing))?;
            let entry = self.registry.buffer_groups.vacant_entry();
            let group = Ring::group_at(entry.key())?;
            let queue = ring.make_buffer_group(group, count).ok()?;
            entry.insert(());
            Some((group, queue))
        })
    }
}

/// Where an operation's new descriptor goes.
#[derive(Default)]
pub(super) struct Destination {
    pub(super) direct: bool,
    /// If it is direct, it is to be an ordinary one underneath.
    pub(super) needs_number: bool,
    pub(super) reservation: Option<Reservation>,
    /// Whether the request that is under way asks the kernel for a slot.
    in_kernel_table: bool,
}

impl Destination {
    /// Only calls that take a number can tell an empty message from the end of the input.
    pub(super) fn for_socket(kind: Kind) -> Self {
        Self { needs_number: kind.has_messages(), ..Self::default() }
    }

    /// Reserves a slot if one is needed. False if the table is full.
    pub(super) fn prepare(&mut self, env: &mut Env<'_>) -> bool {
        if self.direct && self.reservation.is_none() {
            self.reservation = env.table().reserve(1);
        }
        let table = self.reservation.as_ref().map(|reservation| &reservation.table);
        self.in_kernel_table = table.is_some_and(|table| table.direct_in_ring.get())
            && !env.bypasses_ring
            && !self.needs_number;
        !self.direct || self.reservation.is_some()
    }

    /// The request's `file_index`.
    pub(super) fn file_index(&self) -> u32 {
        if self.in_kernel_table { u32::MAX } else { 0 }
    }

    /// `flags` with close-on-exec, which the kernel refuses for a slot.
    pub(super) fn flags(&self, flags: i32) -> u32 {
        (if self.in_kernel_table { flags & !libc::O_CLOEXEC } else { flags | libc::O_CLOEXEC })
            as u32
    }

    /// Gives the kernel's result an owner at once, so that it cannot leak.
    ///
    /// # Safety
    ///
    /// `number` must be the new descriptor or slot that the request returned.
    pub(super) unsafe fn adopt(
        &self,
        number: usize,
        reservation: Option<Reservation>,
        kind: Option<Kind>,
        env: &Env<'_>,
    ) -> Descriptor {
        if self.in_kernel_table {
            return Descriptor::new(env.releases, None, Some(number as u32), reservation, kind);
        }
        // SAFETY: the caller vouches that it is new, so nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(number as RawFd) };
        Descriptor::new(env.releases, Some(fd), None, reservation, kind)
    }

    /// [`Destination::adopt`] for an operation with one result, which may be a failure.
    ///
    /// # Safety
    ///
    /// As for `adopt`.
    pub(super) unsafe fn finish(
        &mut self,
        common: &Common,
        kind: Option<Kind>,
        env: &Env<'_>,
    ) -> Option<Descriptor> {
        let reservation = self.reservation.take();
        // SAFETY: the caller vouches for the result.
        common.result.ok().map(|number| unsafe { self.adopt(number, reservation, kind, env) })
    }
}

/// The output of an operation that makes something.
pub(super) fn made<T>(common: &Common, value: Option<T>) -> std::io::Result<T> {
    common.count().and_then(|_| value.ok_or_else(|| rustix::io::Errno::CANCELED.into()))
}
