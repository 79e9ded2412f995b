//! What the calling process holds, for finding leaks.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

static HEAP: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, with a count of the bytes in use. Make it the `#[global_allocator]`.
#[derive(Debug)]
pub struct WeighedHeap;

// SAFETY: every request goes to `System` as it came.
unsafe impl GlobalAlloc for WeighedHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes allocated through [`WeighedHeap`] and not yet freed.
pub fn heap() -> usize {
    let bytes = HEAP.load(Ordering::Relaxed);
    assert_ne!(bytes, 0, "WeighedHeap is not the global allocator");
    bytes
}

/// How many descriptors are open, with the one that it takes to ask.
pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").expect("/proc should be mounted").count()
}

/// How many threads there are, less the kernel's io_uring workers, which leave in their own time.
pub fn threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").expect("/proc should be mounted");
    let names = tasks.flatten().flat_map(|task| fs::read_to_string(task.path().join("comm")));
    names.filter(|name| !name.starts_with("iou-")).count()
}

/// How many memory mappings have `name` in their description. With `""`, all of them.
pub fn mappings(name: &str) -> usize {
    let maps = fs::read_to_string("/proc/self/maps").expect("/proc should be mounted");
    maps.lines().filter(|line| line.contains(name)).count()
}

/// How many mappings are of rings, less those that this thread keeps for its later contexts.
pub fn ring_mappings() -> usize {
    mappings("io_uring") - 2 * tevring::engine::spare_rings()
}

/// The bytes of anonymous memory that are resident.
pub fn resident() -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("/proc should be mounted");
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kibibytes = field.and_then(|field| field.split_whitespace().next()?.parse::<usize>().ok());
    kibibytes.expect("the status should give RssAnon in kB") << 10
}
