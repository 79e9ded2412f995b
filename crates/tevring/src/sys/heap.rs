//! Keeping glibc from giving back heap that is about to be used again.
//!
//! smbd has a buffer for each request that is with a thread. glibc trims the heap when twice the
//! largest block that it has seen is free at the top, so with 1 MiB requests it keeps faulting the
//! same pages in again, unless a small block happens to lie above them. That happens by chance, but
//! less often with our allocations than with stock's.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};

/// Twice this may stay free at the top of the heap.
const BLOCK: usize = 4 << 20;

/// Shows glibc one large block, as a large request would. It is never touched. Unlike `mallopt`,
/// this lowers no threshold, and yields to any that the program or its environment has set.
pub fn keep_room_for_buffers() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Ordering::Relaxed) {
        let mut block = Vec::<u8>::new();
        let _ = block.try_reserve_exact(BLOCK);
        black_box(block);
    }
}
