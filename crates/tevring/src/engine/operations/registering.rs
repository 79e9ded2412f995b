//! Registering files and buffers, and releasing what dropped resources leave behind.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use rustix::io::Errno;
use slab::Slab;

use super::Operations;
use crate::backend::Poller;
use crate::config::Feature;
use crate::error::{Error, ErrorKind, Result};
use crate::resource::Remains;
use crate::resource::buffer::{Buffer, Region};
use crate::resource::descriptor::Descriptor;
use crate::resource::table::Table;
use crate::sys::memory::Pages;
use crate::sys::ring::Ring;

/// How many sets of buffers may be registered at once, and the kernel's limit on one.
const BUFFER_SETS: usize = 1024;
const LARGEST_SET: usize = 1 << 30;

impl Operations {
    #[inline(always)]
    pub(super) fn release_remains(&mut self, poller: &mut Poller) {
        if !self.hub.remains.borrow().is_empty() {
            self.release_each(poller);
        }
    }

    fn release_each(&mut self, poller: &mut Poller) {
        let hub = self.hub.clone();
        for remains in std::iter::from_fn(|| hub.remains.borrow_mut().pop()) {
            match (remains, poller.pinned_ring()) {
                (Remains::Watch(key, _fd), _) => self.unwatch(key, poller),
                (Remains::Multishot(index), _) => self.interrupt_multishot(index, poller),
                (Remains::Unread(fd), _) => {
                    if let Some(fd) = fd.upgrade().filter(|fd| !fd.leftovers.is_empty()) {
                        self.restart_reader(&fd, poller);
                    }
                }
                (Remains::RegisteredSlot(slot), ring) => {
                    if let Some(table) = &self.registry.table {
                        ring.filter(|_| table.in_ring.get()).map(|ring| ring.set_file(slot, -1));
                        table.registered_free.borrow_mut().push(slot);
                    }
                }
                (Remains::DirectSlot { slot, at_once }, Some(ring)) => {
                    if at_once && ring.set_file(slot, -1).is_ok() {
                        continue;
                    }
                    ring.queue_slot_close(slot);
                    self.closes_queued = true;
                }
                (Remains::BufferGroup(group), Some(ring)) => {
                    ring.drop_buffer_group(group);
                    self.registry.buffer_groups.try_remove(Ring::index_of_group(group));
                }
                (Remains::BufferSlot(index), Some(ring)) => {
                    let _ = ring.set_buffer(index, None);
                    self.registry.buffer_slots.as_mut().map(|slots| slots.try_remove(index.into()));
                }
                (_, None) => {}
            }
        }
    }

    pub(crate) fn table(&mut self, poller: &mut Poller) -> Rc<Table> {
        self.registry
            .table(&self.hub, &self.config, poller.operation_ring().map(|ring| &*ring))
            .clone()
    }

    fn check_changeable(&self, fd: &Descriptor) -> Result<()> {
        let (problem, errno) = if !Rc::ptr_eq(&fd.0.hub, &self.hub) {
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
    fn fill_slot(fd: &Descriptor, table: &Table, slot: u32, number: i32, poller: &mut Poller) {
        let ring = poller.pinned_ring().filter(|_| table.in_ring.get());
        fd.0.notes()
            .slot
            .set(ring.and_then(|ring| ring.set_file(slot, number).ok()).map(|()| slot));
    }

    pub(crate) fn register(&mut self, fd: &Descriptor, poller: &mut Poller) -> Result<()> {
        self.check_changeable(fd)?;
        self.release_remains(poller);
        if !fd.is_registered() {
            let table = self.table(poller);
            let slot = table.registered_free.borrow_mut().pop().ok_or_else(|| {
                Error::os("the file table has no room for another registered file", Errno::NFILE)
                    .advise("make it larger with Builder::file_table, within the descriptor limit")
            })?;
            fd.0.notes().registered.set(Some(slot));
            Self::fill_slot(fd, &table, slot, fd.0.raw(), poller);
        }
        Ok(())
    }

    pub(crate) fn unregister(&mut self, fd: &Descriptor, poller: &mut Poller) -> Result<()> {
        self.check_changeable(fd)?;
        fd.0.notes().slot.set(None);
        self.hub
            .remains
            .borrow_mut()
            .extend(fd.0.notes().registered.take().map(Remains::RegisteredSlot));
        self.release_remains(poller);
        Ok(())
    }

    pub(crate) fn replace(
        &mut self,
        fd: &Descriptor,
        new: OwnedFd,
        poller: &mut Poller,
    ) -> Result<()> {
        self.check_changeable(fd)?;
        fd.0.notes().watch.take().inspect(|&watch| self.unwatch(watch, poller));
        if let Some(slot) = fd.0.notes().registered.get() {
            Self::fill_slot(fd, &self.table(poller), slot, new.as_raw_fd(), poller);
        }
        fd.0.swap_fd(new);
        Ok(())
    }

    pub(crate) fn register_buffers(
        &mut self,
        count: usize,
        size: usize,
        poller: &mut Poller,
    ) -> Result<Vec<Buffer>> {
        let Some(total) = count.checked_mul(size).filter(|total| (1..=LARGEST_SET).contains(total))
        else {
            let what =
                format!("a set of buffers holds 1 byte to 1 GiB, not {count} times {size} bytes");
            return Err(Error::new(ErrorKind::InvalidInput, what));
        };
        let pages = Pages::new(total).map_err(|errno| Error::os("mmap", errno))?;
        let registration = self.pin(&pages, poller).map(|index| (self.hub.epoch(), index));
        Ok(Region { hub: self.hub.clone(), pages, registration }.divide(size))
    }

    fn pin(&mut self, pages: &Pages, poller: &mut Poller) -> Option<u16> {
        let ring = poller.operation_ring().filter(|ring| ring.has(Feature::RegisteredBuffers))?;
        if self.registry.buffer_slots.is_none() {
            ring.make_buffer_table(BUFFER_SETS as u32).ok()?;
        }
        let entry = self.registry.buffer_slots.get_or_insert_with(Slab::new).vacant_entry();
        let index = entry.key() as u16;
        ring.set_buffer(index, Some(pages)).ok()?;
        entry.insert(());
        Some(index)
    }

    pub(crate) fn cancel_all(&mut self, fd: &Descriptor, poller: &mut Poller) -> usize {
        if Rc::ptr_eq(&fd.0.hub, &self.hub) { self.cancel_on(fd, None, poller) } else { 0 }
    }

    pub(crate) fn close(&mut self, fd: &Descriptor, poller: &mut Poller) {
        if Rc::ptr_eq(&fd.0.hub, &self.hub) {
            self.cancel_on(fd, None, poller);
            fd.0.close();
            self.collect(poller);
        }
    }
}
