//! Pool buffers from `mmap`, which compio's documentation advises because its default ones are
//! slow to copy into on AMD's Zen 3.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use compio::driver::BufferAllocator;
use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE};

pub struct Pages;

impl BufferAllocator for Pages {
    fn allocate(length: u32) -> NonNull<MaybeUninit<u8>> {
        let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: a new mapping, wherever the kernel likes, disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), length as usize, access, flags, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != MAP_FAILED).expect("cannot map a buffer")
    }

    unsafe fn deallocate(start: NonNull<MaybeUninit<u8>>, length: u32) {
        // SAFETY: the caller had it from `allocate`, with this length.
        unsafe { libc::munmap(start.as_ptr().cast(), length as usize) };
    }
}
