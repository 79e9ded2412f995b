//! An allocator that shows what the kernel or a worker does with memory that is not its own.
//!
//! Once [`begin`] is called, new blocks are filled with [`FRESH`], and freed ones are filled with
//! [`FREED`] and kept. So a late write spoils a pattern, and a late or early read carries one.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};

tests! {
    once: [a_late_write_by_the_kernel_is_noticed, a_block_that_nothing_has_written_is_marked],
}

pub const FRESH: u8 = 0xF5;
const FREED: u8 = 0xDE;

struct Freed {
    start: *const u8,
    size: usize,
    earlier: *const Freed,
}

static ACTIVE: AtomicBool = AtomicBool::new(false);
static LATEST: AtomicPtr<Freed> = AtomicPtr::new(ptr::null_mut());

struct Quarantine;

#[global_allocator]
static ALLOCATOR: Quarantine = Quarantine;

// SAFETY: blocks come from the system's allocator, and are written only while they are ours.
unsafe impl GlobalAlloc for Quarantine {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout, and the block has that size.
        unsafe {
            let start = System.alloc(layout);
            if ACTIVE.load(SeqCst) && !start.is_null() {
                start.write_bytes(FRESH, layout.size());
            }
            start
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the block up, and the note is ours until it is on the list.
        unsafe {
            if !ACTIVE.load(SeqCst) {
                return System.dealloc(start, layout);
            }
            // The compiler drops plain writes to a block that it sees being freed.
            let start = std::hint::black_box(start);
            start.write_bytes(FREED, layout.size());
            let note = System.alloc(Layout::new::<Freed>()).cast::<Freed>();
            assert!(!note.is_null());
            let _ = LATEST.fetch_update(SeqCst, SeqCst, |earlier| {
                note.write(Freed { start, size: layout.size(), earlier });
                Some(note)
            });
        }
    }
}

/// From here on, this process reuses no memory.
pub fn begin() {
    ACTIVE.store(true, SeqCst);
}

fn spoilt_blocks() -> usize {
    // SAFETY: notes and the blocks that they name are never given back.
    unsafe {
        std::iter::successors(LATEST.load(SeqCst).as_ref(), |note| note.earlier.as_ref())
            .map(|note| std::slice::from_raw_parts(note.start, note.size))
            .filter(|block| block.iter().any(|&byte| byte != FREED))
            .count()
    }
}

#[track_caller]
pub fn assert_untouched() {
    assert!(!LATEST.load(SeqCst).is_null(), "the quarantine has not begun");
    assert_eq!(spoilt_blocks(), 0, "memory was written after it was freed");
}

fn a_late_write_by_the_kernel_is_noticed() {
    begin();
    let zeroes = std::fs::File::open("/dev/zero").unwrap();
    let mut block = vec![1; 64];
    (&zeroes).read_exact(&mut block).unwrap();
    let address = std::hint::black_box(block.as_mut_ptr());
    drop(std::hint::black_box(block));
    assert_untouched();
    // SAFETY: the quarantine keeps the block allocated, and nothing else uses it.
    assert_eq!(unsafe { libc::read(zeroes.as_raw_fd(), address.cast(), 1) }, 1);
    assert_eq!(spoilt_blocks(), 1);
}

fn a_block_that_nothing_has_written_is_marked() {
    begin();
    let layout = Layout::new::<[u8; 8]>();
    // SAFETY: the layout is not empty, and this allocator initialises what it hands out.
    let block = unsafe { ALLOCATOR.alloc(layout).cast::<[u8; 8]>().read() };
    assert_eq!(block, [FRESH; 8]);
}
