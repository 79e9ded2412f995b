//! A record, as it lies in memory and in its file. Any change here needs a new [`FORMAT_VERSION`].
//!
//! It is made only of atomic numbers, in the machine's byte order, so any bytes are a valid one.
//! Times are nanoseconds on `CLOCK_MONOTONIC`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::histogram::Histogram;
use crate::sys::shared_memory::AnyBytes;

pub(super) const MAGIC: u64 = u64::from_ne_bytes(*b"tevring\0");
/// The record's second word.
pub const FORMAT_VERSION: u64 = 1;

pub(super) const DEEPEST: usize = 16;
pub(super) const LOOPS: usize = 16;
pub(super) const HANDLERS: usize = 192;
pub(super) const EVENTS: usize = 1024;
/// The bytes that are kept of a name, and of a location.
pub(super) const LONGEST_TEXT: usize = 96;

/// In place of a handler's index: all for which there was no room.
pub(super) const OTHERS: usize = HANDLERS - 1;
/// The same, for a nested loop's wait.
pub(super) const WAITING: usize = HANDLERS;

#[repr(C)]
pub(super) struct Record {
    pub(super) header: Header,
    pub(super) loops: [Loop; LOOPS],
    pub(super) events: [Event; EVENTS],
    pub(super) handlers: [Handler; HANDLERS],
    pub(super) unlisted: [Names; DEEPEST],
}

#[repr(C)]
pub(super) struct Header {
    pub(super) magic: AtomicU64,
    pub(super) version: AtomicU64,
    pub(super) process: AtomicU64,
    pub(super) thread: AtomicU64,
    pub(super) thread_name: Text<2>,
    pub(super) program: Text<8>,
    pub(super) began: AtomicU64,
    pub(super) last_active: AtomicU64,
    /// How many of `handlers` are in use, besides [`OTHERS`].
    pub(super) listed: AtomicU64,
    /// How many events there have been. The next goes at this, modulo [`EVENTS`].
    pub(super) events: AtomicU64,
    /// How many of `frames` are in use.
    pub(super) depth: AtomicU64,
    /// What is running, from the outermost. For [`OTHERS`], `unlisted` has the names.
    pub(super) frames: [Frame; DEEPEST],
}

#[repr(C)]
pub(super) struct Frame {
    pub(super) handler: AtomicU64,
    pub(super) loop_id: AtomicU64,
    pub(super) began: AtomicU64,
    /// The time so far that belongs to inner handlers, and to waits of its own loop's.
    pub(super) nested: AtomicU64,
}

#[repr(C)]
pub(super) struct Names {
    pub(super) kind: AtomicU64,
    pub(super) name: Text<{ LONGEST_TEXT / 8 }>,
    pub(super) location: Text<{ LONGEST_TEXT / 8 }>,
}

#[repr(C)]
pub(super) struct Handler {
    pub(super) names: Names,
    pub(super) times: Histogram,
}

#[repr(C)]
pub(super) struct Loop {
    /// 0 while the place is free.
    pub(super) id: AtomicU64,
    pub(super) began: AtomicU64,
    pub(super) events: AtomicU64,
    pub(super) busy: AtomicU64,
    /// Of watches, timers, tasks and operations.
    pub(super) counts: [AtomicU64; 4],
    /// The one asked for and the one in use: 0 for auto, then io_uring, epoll and poll.
    pub(super) backends: [AtomicU64; 2],
    pub(super) refusal: Text<24>,
    pub(super) lateness: Histogram,
}

/// A call that has ended.
#[repr(C)]
pub(super) struct Event {
    pub(super) began: AtomicU64,
    pub(super) duration: AtomicU64,
    /// From the lowest bit: 32 for the loop, 16 for the handler, 8 for the depth, and 1 for a panic.
    pub(super) details: AtomicU64,
}

// SAFETY: they hold only atomic numbers, without padding.
#[allow(unsafe_code)]
unsafe impl AnyBytes for Record {}
// SAFETY: as above.
#[allow(unsafe_code)]
unsafe impl AnyBytes for Header {}

/// Bytes, up to the first NUL if there is one.
#[repr(C)]
pub(super) struct Text<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Text<WORDS> {
    /// Keeps the start of `bytes`.
    pub(super) fn set(&self, bytes: &[u8]) {
        let mut chunks = bytes.chunks(8);
        for word in &self.0 {
            let (mut padded, chunk) = ([0; 8], chunks.next().unwrap_or_default());
            padded[..chunk.len()].copy_from_slice(chunk);
            word.store(u64::from_ne_bytes(padded), Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0[0].load(Relaxed) == 0
    }

    /// It may have any character, controls included.
    pub(super) fn get(&self) -> String {
        let bytes = self.0.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into()
    }
}

impl Record {
    /// The names of what runs at `depth`, if `handler` is an index.
    pub(super) fn names_at(&self, depth: usize, handler: usize) -> Option<&Names> {
        if handler == OTHERS {
            self.unlisted.get(depth)
        } else {
            Some(&self.handlers.get(handler)?.names)
        }
    }
}

const _: () = assert!(size_of::<Record>() == 182_680, "this needs a new format version");
