//! Registering files and buffers, and releasing what dropped resources leave behind.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use rustix::io::Errno;
use slab::Slab;

use crate::config::Feature;
use crate::engine::event::Payload;
use crate::engine::state::Core;
use crate::error::{Error, ErrorKind, Result};
use crate::resource::Release;
use crate::resource::buffer::{Buffer, Region};
use crate::resource::descriptor::Descriptor;
use crate::resource::table::Table;
use crate::sys::memory::Pages;
use crate::sys::ring::Ring;

/// How many sets of buffers may be registered at once, and the kernel's limit on one.
const BUFFER_SETS: usize = 1024;
const LARGEST_SET: usize = 1 << 30;

impl<P: Payload> Core<P> {
    #[inline(always)]
    pub(super) fn flush_releases(&mut self) {
        if !self.operations.releases.pending.borrow().is_empty() {
            self.release_each();
        }
    }

    fn release_each(&mut self) {
        let releases = self.operations.releases.clone();
        for pending in std::iter::from_fn(|| releases.pending.borrow_mut().pop()) {
            match (pending, self.poller.pinned_ring()) {
                (Release::Watch(key, _fd), _) => self.unwatch(key),
                (Release::Multishot(index), _) => self.interrupt_multishot(index),
                (Release::Unread(fd), _) => {
                    if let Some(fd) = fd.upgrade().filter(|fd| !fd.unread.is_empty()) {
                        self.restart_reader(&fd);
                    }
                }
                (Release::RegisteredSlot(slot), ring) => {
                    if let Some(table) = &self.operations.registry.table {
                        ring.filter(|_| table.in_ring.get()).map(|ring| ring.set_file(slot, -1));
                        table.registered_free.borrow_mut().push(slot);
                    }
                }
                (Release::DirectSlot { slot, at_once }, Some(ring)) => {
                    if at_once && ring.set_file(slot, -1).is_ok() {
                        continue;
                    }
                    ring.queue_slot_close(slot);
                    self.operations.closes_queued = true;
                }
                (Release::BufferGroup(group), Some(ring)) => {
                    ring.drop_buffer_group(group);
                    self.operations.registry.buffer_groups.try_remove(Ring::index_of_group(group));
                }
                (Release::BufferSlot(index), Some(ring)) => {
                    let _ = ring.set_buffer(index, None);
                    self.operations
                        .registry
                        .buffer_slots
                        .as_mut()
                        .map(|slots| slots.try_remove(index.into()));
                }
                (_, None) => {}
            }
        }
    }

    pub(crate) fn file_table(&mut self) -> Rc<Table> {
        let ring = self.poller.operation_ring(&mut self.table).map(|ring| &*ring);
        self.operations.registry.table(&self.operations.releases, &self.config, ring).clone()
    }

    fn check_changeable(&self, fd: &Descriptor) -> Result<()> {
        let (problem, errno) = if !Rc::ptr_eq(&fd.0.releases, &self.operations.releases) {
            ("belongs to another context", Errno::BADF)
        } else if fd.is_closed() || fd.is_direct() {
            ("is closed, or is a direct one", Errno::BADF)
        } else if !fd.0.is_idle() {
            ("has operations under way", Errno::BUSY)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("the descriptor {problem}"))
            .caused_by(errno))
    }

    /// Puts `number` in `slot`. A file that the kernel will not take is used by its number.
    fn fill_slot(&mut self, fd: &Descriptor, table: &Table, slot: u32, number: i32) {
        let ring = self.poller.pinned_ring().filter(|_| table.in_ring.get());
        fd.0.registrations()
            .slot
            .set(ring.and_then(|ring| ring.set_file(slot, number).ok()).map(|()| slot));
    }

    pub(crate) fn register(&mut self, fd: &Descriptor) -> Result<()> {
        self.check_changeable(fd)?;
        self.flush_releases();
        if !fd.is_registered() {
            let table = self.file_table();
            let slot = table.registered_free.borrow_mut().pop().ok_or_else(|| {
                Error::os("the file table has no room for another registered file", Errno::NFILE)
                    .advise("make it larger with Builder::file_table, within the descriptor limit")
            })?;
            fd.0.registrations().registered.set(Some(slot));
            self.fill_slot(fd, &table, slot, fd.0.raw());
        }
        Ok(())
    }

    pub(crate) fn unregister(&mut self, fd: &Descriptor) -> Result<()> {
        self.check_changeable(fd)?;
        fd.0.registrations().slot.set(None);
        self.operations
            .releases
            .pending
            .borrow_mut()
            .extend(fd.0.registrations().registered.take().map(Release::RegisteredSlot));
        self.flush_releases();
        Ok(())
    }

    pub(crate) fn replace(&mut self, fd: &Descriptor, new: OwnedFd) -> Result<()> {
        self.check_changeable(fd)?;
        fd.0.registrations().watch.take().inspect(|&watch| self.unwatch(watch));
        if let Some(slot) = fd.0.registrations().registered.get() {
            let table = self.file_table();
            self.fill_slot(fd, &table, slot, new.as_raw_fd());
        }
        fd.0.swap_fd(new);
        Ok(())
    }

    pub(crate) fn register_buffers(&mut self, count: usize, size: usize) -> Result<Vec<Buffer>> {
        let Some(total) = count.checked_mul(size).filter(|total| (1..=LARGEST_SET).contains(total))
        else {
            let what =
                format!("a set of buffers holds 1 byte to 1 GiB, not {count} times {size} bytes");
            return Err(Error::new(ErrorKind::InvalidInput, what));
        };
        let pages = Pages::new(total).map_err(|errno| Error::os("mmap", errno))?;
        let registration = self.pin(&pages).map(|index| (self.operations.releases.epoch(), index));
        Ok(Region { releases: self.operations.releases.clone(), pages, registration }.divide(size))
    }

    fn pin(&mut self, pages: &Pages) -> Option<u16> {
        let ring = self
            .poller
            .operation_ring(&mut self.table)
            .filter(|ring| ring.has(Feature::RegisteredBuffers))?;
        if self.operations.registry.buffer_slots.is_none() {
            ring.make_buffer_table(BUFFER_SETS as u32).ok()?;
        }
        let entry =
            self.operations.registry.buffer_slots.get_or_insert_with(Slab::new).vacant_entry();
        let index = entry.key() as u16;
        ring.set_buffer(index, Some(pages)).ok()?;
        entry.insert(());
        Some(index)
    }

    pub(crate) fn cancel_all(&mut self, fd: &Descriptor) -> usize {
        if Rc::ptr_eq(&fd.0.releases, &self.operations.releases) {
            self.cancel_on(fd, None)
        } else {
            0
        }
    }

    pub(crate) fn close(&mut self, fd: &Descriptor) {
        if Rc::ptr_eq(&fd.0.releases, &self.operations.releases) {
            self.cancel_on(fd, None);
            self.await_loans(&self.operations_on(fd));
            fd.0.close();
            self.collect();
        }
    }
}
