//! The two queues that a ring shares with the kernel.

use std::os::fd::AsFd;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::io_uring::{
    IORING_OFF_SQ_RING, IORING_OFF_SQES, IoringCqFlags, IoringSetupFlags, IoringSqFlags,
    io_uring_params,
};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::abi::{self, Cqe, Sqe};
use crate::sys::SysResult;
use crate::sys::fork::{self, Generation};

/// Ring memory. A forked child does not get it, so it cannot move the parent's queues.
struct Mapping {
    start: *mut u8,
    size: usize,
    /// The process that is to unmap it, if any.
    generation: Option<Generation>,
}

impl Mapping {
    fn new(ring: impl AsFd, offset: u64, size: usize) -> SysResult<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::POPULATE);
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mm::mmap(ptr::null_mut(), size, access, flags, ring, offset)? };
        let mapping = Self { start: start.cast(), size, generation: Some(fork::generation()) };
        // SAFETY: the range is the mapping just made.
        unsafe { mm::madvise(start, size, Advice::LinuxDontFork)? };
        Ok(mapping)
    }

    fn at<T>(&self, offset: u32) -> *mut T {
        self.start.wrapping_add(offset as usize).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.generation == Some(fork::generation()) {
            // SAFETY: the mapping is ours, and the pointers into it die with it.
            let _ = unsafe { mm::munmap(self.start.cast(), self.size) };
        }
    }
}

/// A counter or flag word in ring memory.
struct Word(*mut u32);

impl Word {
    #[inline]
    fn get(&self) -> &AtomicU32 {
        // SAFETY: the kernel gave this aligned offset into a mapping that `Queues` keeps alive.
        unsafe { AtomicU32::from_ptr(self.0) }
    }
}

/// Must not be used in a forked child, only dropped.
pub(super) struct Queues {
    sq_head: Word,
    sq_tail: Word,
    sq_flags: Word,
    sq_entries: u32,
    rewinds: bool,
    cq_head: Word,
    cq_tail: Word,
    cq_flags: Word,
    cq_entries: u32,
    cqes: *const Cqe,
    sqes: Mapping,
    _rings: Mapping,
}

impl Queues {
    pub(super) fn map(ring: impl AsFd, params: &io_uring_params) -> SysResult<Self> {
        let (sq_entries, cq_entries) = (params.sq_entries as usize, params.cq_entries as usize);
        let array_end = params.sq_off.array as usize + sq_entries * size_of::<u32>();
        let cqes_end = params.cq_off.cqes as usize + cq_entries * size_of::<Cqe>();
        let rings = Mapping::new(&ring, IORING_OFF_SQ_RING, array_end.max(cqes_end))?;
        if !params.flags.contains(IoringSetupFlags::NO_SQARRAY) {
            for index in 0..params.sq_entries {
                // SAFETY: the array has one word for each entry, and nothing is submitted yet.
                unsafe { rings.at::<u32>(params.sq_off.array).add(index as usize).write(index) };
            }
        }
        Ok(Self {
            sq_head: Word(rings.at(params.sq_off.head)),
            sq_tail: Word(rings.at(params.sq_off.tail)),
            sq_flags: Word(rings.at(params.sq_off.flags)),
            sq_entries: params.sq_entries,
            rewinds: params.flags.contains(abi::SETUP_SQ_REWIND),
            cq_head: Word(rings.at(params.cq_off.head)),
            cq_tail: Word(rings.at(params.cq_off.tail)),
            cq_flags: Word(rings.at(params.cq_off.flags)),
            cq_entries: params.cq_entries,
            cqes: rings.at(params.cq_off.cqes),
            sqes: Mapping::new(&ring, IORING_OFF_SQES, sq_entries * size_of::<Sqe>())?,
            _rings: rings,
        })
    }

    /// A mapping holds the ring open.
    pub(super) fn leak(&mut self) {
        self.sqes.generation = None;
    }

    /// Lays out as many of `requests` as fit for the next enter, in place of any that the last
    /// one left, and returns how many.
    #[inline]
    pub(super) fn offer(&mut self, requests: &[Sqe]) -> u32 {
        let count = fitting(requests, self.sq_entries);
        let head = if self.rewinds { 0 } else { self.sq_head.get().load(Ordering::Acquire) };
        self.write(head, &requests[..count]);
        if !self.rewinds {
            self.sq_tail.get().store(head.wrapping_add(count as u32), Ordering::Release);
        }
        count as u32
    }

    /// Hands the kernel's submission thread as many of `requests` as fit, and returns how many.
    pub(super) fn append(&mut self, requests: &[Sqe]) -> usize {
        let (head, tail) = (
            self.sq_head.get().load(Ordering::Acquire),
            self.sq_tail.get().load(Ordering::Relaxed),
        );
        let count = fitting(requests, self.sq_entries - tail.wrapping_sub(head));
        self.write(tail, &requests[..count]);
        self.sq_tail.get().store(tail.wrapping_add(count as u32), Ordering::Release);
        // The thread sets its flag and then looks at the tail; we do the reverse.
        std::sync::atomic::fence(Ordering::SeqCst);
        count
    }

    #[inline]
    fn write(&mut self, position: u32, requests: &[Sqe]) {
        for (offset, request) in (0..).zip(requests) {
            let index = position.wrapping_add(offset) & (self.sq_entries - 1);
            // SAFETY: the index is in range, and our callers write only entries that are not the kernel's.
            unsafe { self.sqes.at::<Sqe>(0).add(index as usize).write(*request) };
        }
    }

    #[inline]
    pub(super) fn flags(&self) -> IoringSqFlags {
        IoringSqFlags::from_bits_retain(self.sq_flags.get().load(Ordering::Acquire))
    }

    pub(super) fn set_cq_flags(&self, flags: IoringCqFlags, order: Ordering) {
        self.cq_flags.get().store(flags.bits(), order);
    }

    #[inline]
    pub(super) fn has_completions(&self) -> bool {
        self.cq_head.get().load(Ordering::Relaxed) != self.cq_tail.get().load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn next_completion(&mut self) -> Option<Cqe> {
        if !self.has_completions() {
            return None;
        }
        let head = self.cq_head.get().load(Ordering::Relaxed);
        // SAFETY: the index is in range, and the kernel leaves an entry alone until the head passes it.
        let cqe = unsafe { self.cqes.add((head & (self.cq_entries - 1)) as usize).read() };
        self.cq_head.get().store(head.wrapping_add(1), Ordering::Release);
        Some(cqe)
    }
}

/// How many of `requests` to put in `room` entries. A link does not reach into the next submission.
#[inline]
fn fitting(requests: &[Sqe], room: u32) -> usize {
    let count = requests.len().min(room as usize);
    count - usize::from(count > 1 && requests[count - 1].flags & Sqe::HARD_LINK != 0)
}
