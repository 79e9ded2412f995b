//! The system's allocator, with a count of the requests made of it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};

static REQUESTS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: both calls go to `System` unchanged. The default `realloc` and
// `alloc_zeroed` are made of these two, and so are counted as well.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn allocations_in(body: impl FnOnce()) -> usize {
    let before = REQUESTS.load(Ordering::Relaxed);
    body();
    REQUESTS.load(Ordering::Relaxed) - before
}

pub fn sees_every_kind_of_allocation() {
    let count = allocations_in(|| {
        black_box(Box::new(1));
        let mut zeroed = black_box(vec![0u8; 8]);
        zeroed.reserve(4096);
        black_box(zeroed);
    });
    assert_eq!(count, 3);
}
