//! A ring of provided buffers, for the bare server and the load.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

use crate::echo::Buffers;

/// The buffer group that receives must name.
pub const GROUP: u16 = 0;

#[derive(Clone)]
#[repr(align(4096))]
struct Page(#[allow(dead_code)] [u8; 4096]);

pub struct BufferRing {
    /// The entries, then the buffers. It is reached only through the two pointers.
    _memory: Vec<Page>,
    entries: *mut BufRingEntry,
    bytes: *mut u8,
    buffers: Buffers,
    tail: u16,
}

impl BufferRing {
    /// # Safety
    ///
    /// The ring must not be entered once the result has been dropped.
    pub unsafe fn register(submitter: &Submitter<'_>, buffers: Buffers) -> io::Result<Self> {
        let pages = |each: usize| (usize::from(buffers.count) * each).div_ceil(size_of::<Page>());
        let entry_pages = pages(size_of::<BufRingEntry>());
        let mut memory = Vec::<Page>::with_capacity(entry_pages + pages(buffers.size));
        memory.resize(entry_pages, Page([0; 4096]));
        let start = memory.as_mut_ptr();
        // SAFETY: the entries are page-aligned, and the caller keeps them for long enough.
        unsafe { submitter.register_buf_ring_with_flags(start as u64, buffers.count, GROUP, 0)? };
        let (entries, bytes) = (start.cast(), start.wrapping_add(entry_pages).cast());
        let mut ring = Self { _memory: memory, entries, bytes, buffers, tail: 0 };
        (0..buffers.count).for_each(|id| ring.give_back(id));
        ring.publish();
        Ok(ring)
    }

    pub fn address(&self, id: u16) -> *const u8 {
        self.bytes.wrapping_add(usize::from(id) * self.buffers.size)
    }

    /// The kernel sees the buffer after the next [`publish`](Self::publish).
    pub fn give_back(&mut self, id: u16) {
        assert!(id < self.buffers.count);
        let slot = usize::from(self.tail & (self.buffers.count - 1));
        // SAFETY: the slot is within the entries, and past those that the kernel may read.
        let entry = unsafe { &mut *self.entries.add(slot) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(self.buffers.size as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    pub fn publish(&mut self) {
        // SAFETY: the tail is an aligned field of the first entry, which the kernel only reads.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}
