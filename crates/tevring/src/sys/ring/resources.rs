//! What can be registered with a ring: files, buffers and identities.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::io_uring::IoringRegisterOp::{
    self, RegisterBuffers2, RegisterBuffersUpdate, RegisterFileAllocRange, RegisterFiles,
    RegisterFiles2, RegisterFilesUpdate, RegisterIowqMaxWorkers, RegisterPbufRing,
    RegisterPersonality, UnregisterBuffers, UnregisterEventfd, UnregisterFiles, UnregisterPbufRing,
    UnregisterPersonality,
};
use rustix::io_uring::{
    IoringRsrcFlags, io_uring_buf, io_uring_buf_reg, io_uring_ptr, io_uring_rsrc_register,
    io_uring_rsrc_update, io_uring_rsrc_update2,
};

use super::{Registered, Ring};
use crate::sys::SysResult;
use crate::sys::call::address;
use crate::sys::memory::Pages;

/// Linux 6.1 does not rewind the queue of a group below this when its number is used again.
const FIRST_GROUP: u16 = 64;

impl Ring {
    pub(super) fn unregister_all(&self) -> SysResult<()> {
        let Registered { eventfd, files, buffers, groups, identities } = self.registered.take();
        let tables =
            [(eventfd, UnregisterEventfd), (files, UnregisterFiles), (buffers, UnregisterBuffers)];
        for (_, opcode) in tables.into_iter().filter(|&(is_there, _)| is_there) {
            // SAFETY: none of these takes an argument.
            unsafe { self.register(opcode, ptr::null_mut(), 0) }?;
        }
        groups.into_iter().try_for_each(|group| self.unregister_group(group))?;
        // Each belongs to an operation, and has gone with it unless the kernel refused.
        if identities == 0 { Ok(()) } else { Err(rustix::io::Errno::BUSY) }
    }

    /// Makes a file table of this one file.
    pub(super) fn hold_file(&self, fd: BorrowedFd<'_>) -> SysResult<()> {
        // SAFETY: the record is one descriptor number.
        unsafe { self.register_record(RegisterFiles, fd.as_raw_fd(), 1) }
    }

    /// # Safety
    ///
    /// `record` and `count` must be what `opcode` expects.
    unsafe fn register_record<T>(
        &self,
        opcode: IoringRegisterOp,
        mut record: T,
        count: usize,
    ) -> SysResult<()> {
        // SAFETY: the caller vouches for the record.
        unsafe { self.register(opcode, (&raw mut record).cast(), count as u32) }.map(drop)
    }

    fn register_table(&self, opcode: IoringRegisterOp, slots: u32) -> SysResult<()> {
        let mut table = io_uring_rsrc_register::default();
        (table.nr, table.flags) = (slots, IoringRsrcFlags::REGISTER_SPARSE);
        // SAFETY: both opcodes take this record and its size.
        unsafe { self.register_record(opcode, table, size_of_val(&table)) }
    }

    pub(crate) fn make_file_table(&self, slots: u32) -> SysResult<()> {
        self.register_table(RegisterFiles2, slots)?;
        self.registered.borrow_mut().files = true;
        Ok(())
    }

    /// Lets the kernel choose among the first `slots` slots only.
    pub(crate) fn allocate_files_below(&self, slots: u32) -> SysResult<()> {
        // SAFETY: the record is an offset, a length and eight reserved bytes.
        unsafe { self.register_record(RegisterFileAllocRange, [0, slots, 0, 0], 0) }
    }

    /// Fills a slot, or empties it if `fd` is -1.
    pub(crate) fn set_file(&self, slot: u32, mut fd: RawFd) -> SysResult<()> {
        let mut update = io_uring_rsrc_update::default();
        (update.offset, update.data) = (slot, io_uring_ptr::new((&raw mut fd).cast()));
        // SAFETY: the update points to one descriptor number.
        unsafe { self.register_record(RegisterFilesUpdate, update, 1) }
    }

    /// Closes every file in the table now, rather than when the kernel tears the ring down.
    pub(crate) fn drop_file_table(&self) {
        // SAFETY: there is no argument.
        let dropped = unsafe { self.register(UnregisterFiles, ptr::null_mut(), 0) };
        self.registered.borrow_mut().files &= dropped.is_err();
    }

    pub(crate) fn make_buffer_table(&self, slots: u32) -> SysResult<()> {
        self.register_table(RegisterBuffers2, slots)?;
        self.registered.borrow_mut().buffers = true;
        Ok(())
    }

    /// Pins `pages` under `index`, or lets go of what was there.
    pub(crate) fn set_buffer(&self, index: u16, pages: Option<&Pages>) -> SysResult<()> {
        let mut span = pages.map_or([0; 2], |pages| [address(pages.at(0)), pages.size()]);
        let mut update = io_uring_rsrc_update2::default();
        (update.offset, update.nr) = (index.into(), 1);
        update.data = io_uring_ptr::new((&raw mut span).cast());
        // SAFETY: the update points to one iovec. Pinned pages outlast their mapping.
        unsafe { self.register_record(RegisterBuffersUpdate, update, size_of_val(&update)) }
    }

    /// The number of the buffer group at `index` in a list of them.
    pub(crate) fn group_at(index: usize) -> Option<u16> {
        u16::try_from(index).ok()?.checked_add(FIRST_GROUP)
    }

    pub(crate) fn index_of_group(group: u16) -> usize {
        usize::from(group - FIRST_GROUP)
    }

    /// Makes a queue from which receives in `group` take their buffers.
    pub(crate) fn make_buffer_group(&self, group: u16, buffers: u16) -> SysResult<BufferQueue> {
        let entries = u32::from(buffers).next_power_of_two();
        let pages = Pages::new(entries as usize * size_of::<io_uring_buf>())?;
        let mut record = io_uring_buf_reg::default();
        (record.bgid, record.ring_entries) = (group, entries);
        record.ring_addr = io_uring_ptr::new(pages.at(0).cast());
        // SAFETY: the queue has that many entries, and its pinned pages outlast their mapping.
        unsafe { self.register_record(RegisterPbufRing, record, 1)? };
        self.registered.borrow_mut().groups.push(group);
        Ok(BufferQueue { pages, mask: (entries - 1) as u16, tail: 0 })
    }

    pub(crate) fn drop_buffer_group(&self, group: u16) {
        if self.unregister_group(group).is_ok() {
            self.registered.borrow_mut().groups.retain(|&other| other != group);
        }
    }

    fn unregister_group(&self, group: u16) -> SysResult<()> {
        let mut record = io_uring_buf_reg::default();
        record.bgid = group;
        // SAFETY: this is the record that the opcode takes.
        unsafe { self.register_record(UnregisterPbufRing, record, 1) }
    }

    /// Takes a copy of this thread's credentials, for requests to name.
    pub(crate) fn remember_identity(&self) -> SysResult<u16> {
        // SAFETY: there is no argument.
        let id = unsafe { self.register(RegisterPersonality, ptr::null_mut(), 0) }?;
        self.registered.borrow_mut().identities += 1;
        Ok(id as u16)
    }

    pub(crate) fn forget_identity(&self, id: u16) {
        // SAFETY: the id goes in place of a count.
        let forgotten = unsafe { self.register(UnregisterPersonality, ptr::null_mut(), id.into()) };
        self.registered.borrow_mut().identities -= usize::from(forgotten.is_ok());
    }

    /// Caps both kinds of kernel worker. Before Linux 5.15 there is no way to.
    pub(crate) fn cap_workers(&self, most: u32) {
        // SAFETY: the record is two limits.
        let _ = unsafe { self.register_record(RegisterIowqMaxWorkers, [most; 2], 2) };
    }
}

/// The buffers that the kernel may pick from.
pub(crate) struct BufferQueue {
    pages: Pages,
    mask: u16,
    tail: u16,
}

impl BufferQueue {
    /// # Safety
    ///
    /// The buffer must not be in the queue already, and is the kernel's until a completion names it.
    #[inline]
    pub(crate) unsafe fn offer(&mut self, id: u16, start: *mut u8, size: u32) {
        let entries = self.pages.at(0).cast::<io_uring_buf>();
        // SAFETY: the entry is in range, and the kernel does not read it until the tail passes it.
        unsafe {
            let entry = entries.add(usize::from(self.tail & self.mask));
            (*entry).addr = io_uring_ptr::new(start.cast());
            ((*entry).len, (*entry).bid) = (size, id);
            self.tail = self.tail.wrapping_add(1);
            // The first entry's spare field is the queue's tail.
            AtomicU16::from_ptr(&raw mut (*entries).resv).store(self.tail, Ordering::Release);
        }
    }
}
