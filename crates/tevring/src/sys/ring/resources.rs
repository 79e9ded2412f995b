//! What can be registered with a ring: files, buffers and identities.

use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::{AtomicU16, Ordering};

use super::Ring;
use super::abi::ResourceUpdate;
use crate::sys::SysResult;
use crate::sys::call::address;
use crate::sys::memory::Pages;

const UNREGISTER_FILES: u32 = 3;
const REGISTER_FILES_UPDATE: u32 = 6;
const REGISTER_PERSONALITY: u32 = 9;
const UNREGISTER_PERSONALITY: u32 = 10;
const REGISTER_FILES2: u32 = 13;
const REGISTER_BUFFERS2: u32 = 15;
const REGISTER_BUFFERS_UPDATE: u32 = 16;
const REGISTER_IOWQ_MAX_WORKERS: u32 = 19;
const REGISTER_PBUF_RING: u32 = 22;
const UNREGISTER_PBUF_RING: u32 = 23;
const REGISTER_FILE_ALLOC_RANGE: u32 = 25;

/// Linux 6.1 does not rewind the queue of a group below this when its number is used again.
const FIRST_GROUP: u16 = 64;

/// `struct io_uring_rsrc_register`, for an empty table.
#[repr(C)]
struct SparseTable {
    slots: u32,
    sparse: u32,
    unused: [u64; 3],
}

/// `struct io_uring_rsrc_update2`.
#[repr(C)]
struct CountedUpdate {
    update: ResourceUpdate,
    tags: u64,
    count: u32,
    reserved: u32,
}

/// `struct io_uring_buf_reg`.
#[derive(Default)]
#[repr(C)]
struct GroupRegistration {
    ring: u64,
    entries: u32,
    group: u16,
    flags: u16,
    reserved: [u64; 3],
}

impl Ring {
    /// # Safety
    ///
    /// `record` and `count` must be what `opcode` expects.
    unsafe fn register_record<T>(&self, opcode: u32, mut record: T, count: usize) -> SysResult<()> {
        // SAFETY: the caller vouches for the record.
        unsafe { self.register(opcode, (&raw mut record).cast(), count as u32) }.map(drop)
    }

    fn register_table(&self, opcode: u32, slots: u32) -> SysResult<()> {
        let table = SparseTable { slots, sparse: 1, unused: [0; 3] };
        // SAFETY: both opcodes take this record and its size.
        unsafe { self.register_record(opcode, table, size_of::<SparseTable>()) }
    }

    pub(crate) fn make_file_table(&self, slots: u32) -> SysResult<()> {
        self.register_table(REGISTER_FILES2, slots)
    }

    /// Lets the kernel choose among the first `slots` slots only.
    pub(crate) fn allocate_files_below(&self, slots: u32) -> SysResult<()> {
        // SAFETY: the record is an offset, a length and eight reserved bytes.
        unsafe { self.register_record(REGISTER_FILE_ALLOC_RANGE, [0, slots, 0, 0], 0) }
    }

    /// Fills a slot, or empties it if `fd` is -1.
    pub(crate) fn set_file(&self, slot: u32, fd: RawFd) -> SysResult<()> {
        let update = ResourceUpdate { offset: slot, reserved: 0, data: address(&fd) as u64 };
        // SAFETY: the update points to one descriptor number.
        unsafe { self.register_record(REGISTER_FILES_UPDATE, update, 1) }
    }

    /// Closes every file in the table now, rather than when the kernel tears the ring down.
    pub(crate) fn drop_file_table(&self) {
        // SAFETY: there is no argument.
        let _ = unsafe { self.register(UNREGISTER_FILES, ptr::null_mut(), 0) };
    }

    pub(crate) fn make_buffer_table(&self, slots: u32) -> SysResult<()> {
        self.register_table(REGISTER_BUFFERS2, slots)
    }

    /// Pins `pages` under `index`, or lets go of what was there.
    pub(crate) fn set_buffer(&self, index: u16, pages: Option<&Pages>) -> SysResult<()> {
        let span = pages.map_or([0; 2], |pages| [address(pages.at(0)), pages.size()]);
        let update =
            ResourceUpdate { offset: index.into(), reserved: 0, data: address(&span) as u64 };
        let update = CountedUpdate { update, tags: 0, count: 1, reserved: 0 };
        // SAFETY: the update points to one iovec. Pinned pages outlast their mapping.
        unsafe { self.register_record(REGISTER_BUFFERS_UPDATE, update, size_of::<CountedUpdate>()) }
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
        let pages = Pages::new(entries as usize * size_of::<QueuedBuffer>())?;
        let ring = address(pages.at(0)) as u64;
        // SAFETY: the queue has that many entries, and its pinned pages outlast their mapping.
        unsafe {
            self.register_record(
                REGISTER_PBUF_RING,
                GroupRegistration { ring, entries, group, ..Default::default() },
                1,
            )?
        };
        Ok(BufferQueue { pages, mask: (entries - 1) as u16, tail: 0 })
    }

    pub(crate) fn drop_buffer_group(&self, group: u16) {
        // SAFETY: this is the record that the opcode takes.
        let _ = unsafe {
            self.register_record(
                UNREGISTER_PBUF_RING,
                GroupRegistration { group, ..Default::default() },
                1,
            )
        };
    }

    /// Takes a copy of this thread's credentials, for requests to name.
    pub(crate) fn remember_identity(&self) -> SysResult<u16> {
        // SAFETY: there is no argument.
        unsafe { self.register(REGISTER_PERSONALITY, ptr::null_mut(), 0) }.map(|id| id as u16)
    }

    pub(crate) fn forget_identity(&self, id: u16) {
        // SAFETY: the id goes in place of a count.
        let _ = unsafe { self.register(UNREGISTER_PERSONALITY, ptr::null_mut(), id.into()) };
    }

    /// Caps both kinds of kernel worker. Before Linux 5.15 there is no way to.
    pub(crate) fn cap_workers(&self, most: u32) {
        // SAFETY: the record is two limits.
        let _ = unsafe { self.register_record(REGISTER_IOWQ_MAX_WORKERS, [most; 2], 2) };
    }
}

/// `struct io_uring_buf`. The first entry's last field is the queue's tail.
#[repr(C)]
struct QueuedBuffer {
    address: u64,
    size: u32,
    id: u16,
    tail: u16,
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
        let entries = self.pages.at(0).cast::<QueuedBuffer>();
        // SAFETY: the entry is in range, and the kernel does not read it until the tail passes it.
        unsafe {
            let entry = entries.add(usize::from(self.tail & self.mask));
            ((*entry).address, (*entry).size, (*entry).id) = (address(start) as u64, size, id);
            self.tail = self.tail.wrapping_add(1);
            AtomicU16::from_ptr(&raw mut (*entries).tail).store(self.tail, Ordering::Release);
        }
    }
}
