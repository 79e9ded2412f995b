//! Page-aligned pool buffers. compio's documentation warns that its default ones are slow to copy
//! into on AMD's Zen 3.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use compio::driver::BufferAllocator;

pub struct Pages;

fn layout(length: u32) -> Layout {
    Layout::from_size_align(length.max(1) as usize, 4096).expect("a buffer fits in memory")
}

impl BufferAllocator for Pages {
    fn allocate(length: u32) -> NonNull<MaybeUninit<u8>> {
        // SAFETY: the layout is never empty.
        let start = unsafe { alloc::alloc(layout(length)) };
        NonNull::new(start.cast()).unwrap_or_else(|| alloc::handle_alloc_error(layout(length)))
    }

    unsafe fn deallocate(start: NonNull<MaybeUninit<u8>>, length: u32) {
        // SAFETY: the caller had it from `allocate`, with this length.
        unsafe { alloc::dealloc(start.as_ptr().cast(), layout(length)) }
    }
}
