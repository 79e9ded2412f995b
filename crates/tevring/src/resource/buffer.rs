//! The memory that operations read into and write from.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;

use super::pool::{PoolBuf, QuotaGuard};
use super::{Release, ReleaseQueue};
use crate::sys::memory::{Pages, Recycled};

/// Memory that may be pinned under an index of the ring's.
pub struct Region {
    pub(crate) releases: Rc<ReleaseQueue>,
    pub(crate) pages: Pages,
    /// The epoch and the index.
    pub(crate) registration: Option<(u32, u16)>,
}

impl Region {
    /// The index by which `releases`'s present ring knows it.
    #[inline]
    pub(crate) fn index_in(&self, releases: &Rc<ReleaseQueue>) -> Option<u16> {
        let (epoch, index) = self.registration?;
        (Rc::ptr_eq(&self.releases, releases) && epoch == releases.epoch()).then_some(index)
    }

    /// Cuts it into buffers of `size` bytes.
    pub(crate) fn divide(self, size: usize) -> Vec<Buffer> {
        let region = Rc::new(self);
        let buffer = |offset| Buffer {
            start: region.pages.at(offset),
            len: 0,
            capacity: size,
            backing: Backing::Region(region.clone()),
            held: None,
        };
        (0..region.pages.size() / size).map(|index| buffer(index * size)).collect()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some((epoch, index)) = self.registration {
            self.releases.release(epoch, Release::BufferSlot(index));
        }
    }
}

/// Keeps a buffer's memory alive.
enum Backing {
    Pool {
        _buffer: PoolBuf,
    },
    Heap(Vec<u8>),
    Region(Rc<Region>),
    /// A C caller does.
    Lent,
}

/// Bytes in a pool buffer or a registered one. It derefs to the part that is filled.
pub struct Buffer {
    start: *mut u8,
    len: usize,
    /// All of it is initialised.
    capacity: usize,
    backing: Backing,
    /// Counts it against the share of the receive that it came from.
    pub(crate) held: Option<QuotaGuard>,
}

impl Buffer {
    #[inline]
    pub(crate) fn pooled(pool_buf: PoolBuf, len: usize, held: Option<QuotaGuard>) -> Self {
        let (start, capacity) = (pool_buf.start(), pool_buf.pool.size);
        Self {
            start,
            len: len.min(capacity),
            capacity,
            backing: Backing::Pool { _buffer: pool_buf },
            held,
        }
    }

    /// Stands in for a pool buffer.
    pub(crate) fn on_heap(mut bytes: Vec<u8>, held: Option<QuotaGuard>) -> Self {
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        Self { start, len, capacity: len, backing: Backing::Heap(bytes), held }
    }

    /// Drops the first `count` bytes. `None` if that is all.
    #[inline]
    pub(crate) fn after(mut self, count: usize) -> Option<Self> {
        self.advance(count);
        (self.len > 0).then_some(self)
    }

    /// Appends `more`. Doing so again and again takes linear time.
    pub(crate) fn joined(self, more: &[u8]) -> Self {
        let mut bytes = match self.backing {
            Backing::Heap(bytes) if bytes.len() == self.len => bytes,
            _ => self.to_vec(),
        };
        bytes.extend_from_slice(more);
        Self::on_heap(bytes, None)
    }

    /// `size` zeroed bytes at a multiple of `alignment`, none filled. `None` if memory is short.
    #[doc(hidden)]
    pub fn aligned(size: usize, alignment: usize) -> Option<Self> {
        let (mut bytes, whole) = (Vec::<u8>::new(), size.checked_add(alignment - 1)?);
        bytes.try_reserve_exact(whole).ok()?;
        bytes.resize(whole, 0);
        let start = bytes.as_mut_ptr().wrapping_add(bytes.as_ptr().align_offset(alignment));
        Some(Self { start, len: 0, capacity: size, backing: Backing::Heap(bytes), held: None })
    }

    /// A C caller's memory, of which `len` bytes are filled.
    ///
    /// # Safety
    ///
    /// It must stay valid until every operation that is given it has ended, and be writable if it
    /// is read into. Bytes beyond `len` may be uninitialised, so `set_len` must not uncover them.
    #[doc(hidden)]
    pub unsafe fn lent(start: std::ptr::NonNull<u8>, len: usize, capacity: usize) -> Self {
        Self {
            start: start.as_ptr(),
            len: len.min(capacity),
            capacity,
            backing: Backing::Lent,
            held: None,
        }
    }

    /// Drops the first `count` bytes of its capacity.
    #[doc(hidden)]
    #[inline]
    pub fn advance(&mut self, count: usize) {
        let count = count.min(self.capacity);
        (self.start, self.capacity) = (self.start.wrapping_add(count), self.capacity - count);
        self.len = self.len.saturating_sub(count);
    }

    /// How many bytes it can hold.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Sets how many bytes count as filled, up to the capacity. Bytes that this uncovers are as
    /// their last user left them.
    pub fn set_len(&mut self, len: usize) {
        self.len = len.min(self.capacity);
    }

    /// Whether the kernel has it pinned. If not, it works all the same.
    pub fn is_registered(&self) -> bool {
        self.region().is_some_and(|region| region.index_in(&region.releases).is_some())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is initialised, ours alone, and kept alive by its home.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).field("capacity", &self.capacity).finish()
    }
}

/// Bytes that stay where they are when their owner moves.
pub trait Bytes: 'static {
    fn bytes(&self) -> &[u8];

    #[inline]
    fn region(&self) -> Option<&Region> {
        None
    }
}

/// Room that stays where it is when its owner moves.
pub trait Room: Bytes {
    /// Empties the buffer, and gives its start and size.
    fn room(&mut self) -> (*mut u8, usize);

    /// # Safety
    ///
    /// That many bytes must have been written at the start of the room.
    unsafe fn filled(&mut self, len: usize);
}

/// What an operation can write from: `Vec<u8>`, `Box<[u8]>`, `String`, `Rc<[u8]>`, `Arc<[u8]>`,
/// `&'static [u8]`, `&'static str` and [`Buffer`].
pub trait Source: Bytes {}

/// What an operation can read into: `Vec<u8>` and [`Buffer`].
///
/// A read overwrites it from the start, up to its capacity, and sets its length.
pub trait Sink: Room {}

macro_rules! sources {
    ($($source:ty),*) => {$(
        impl Source for $source {}

        impl Bytes for $source {
            #[inline]
            fn bytes(&self) -> &[u8] {
                self.as_ref()
            }
        }
    )*};
}

sources!(Vec<u8>, Box<[u8]>, String, Rc<[u8]>, Arc<[u8]>, &'static [u8], &'static str);

impl<const N: usize> Source for &'static [u8; N] {}

impl<const N: usize> Bytes for &'static [u8; N] {
    fn bytes(&self) -> &[u8] {
        *self
    }
}

impl Source for Buffer {}

impl Bytes for Buffer {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self
    }

    #[inline]
    fn region(&self) -> Option<&Region> {
        match &self.backing {
            Backing::Region(region) => Some(region),
            _ => None,
        }
    }
}

impl Sink for Vec<u8> {}

impl Room for Vec<u8> {
    #[inline]
    fn room(&mut self) -> (*mut u8, usize) {
        self.clear();
        (self.as_mut_ptr(), self.capacity())
    }

    #[inline]
    unsafe fn filled(&mut self, len: usize) {
        // SAFETY: the caller vouches that they are initialised.
        unsafe { self.set_len(len.min(self.capacity())) };
    }
}

impl Sink for Buffer {}

impl Room for Buffer {
    #[inline]
    fn room(&mut self) -> (*mut u8, usize) {
        self.len = 0;
        (self.start, self.capacity)
    }

    #[inline]
    unsafe fn filled(&mut self, len: usize) {
        self.set_len(len);
    }
}

/// Stands in for a caller's slice, since the kernel must own a buffer while it works.
pub(crate) struct BounceBuffer {
    memory: Recycled<[MaybeUninit<u8>]>,
    /// The padding that aligns it, and the padding in all.
    offset: u16,
    padding: u16,
    len: usize,
}

impl BounceBuffer {
    #[inline]
    pub(crate) fn with_room(room: usize) -> Self {
        Self { memory: Recycled::uninit(room), offset: 0, padding: 0, len: 0 }
    }

    #[inline]
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::with_room(bytes.len());
        fill(&mut buffer, bytes);
        buffer
    }

    /// Room for as many bytes as `model` has, at the same address modulo `alignment`, so that
    /// `O_DIRECT` takes it if it takes that.
    pub(crate) fn like(model: &[u8], alignment: u16) -> Self {
        let padding = alignment - 1;
        let memory = Recycled::uninit(model.len() + usize::from(padding));
        let offset = model.as_ptr().addr().wrapping_sub(memory.as_ptr().addr()) as u16 % alignment;
        Self { memory, offset, padding, len: 0 }
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.memory.as_ptr().cast::<u8>().wrapping_add(self.offset.into())
    }
}

impl Source for BounceBuffer {}

impl Bytes for BounceBuffer {
    #[inline]
    fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is ours, and that much of it has been filled.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl Sink for BounceBuffer {}

impl Room for BounceBuffer {
    #[inline]
    fn room(&mut self) -> (*mut u8, usize) {
        self.len = 0;
        (self.start(), self.memory.as_ptr().len() - usize::from(self.padding))
    }

    #[inline]
    unsafe fn filled(&mut self, len: usize) {
        self.len = len.min(self.room().1);
    }
}

/// Replaces the contents of `buffer` with as much of `bytes` as fits, and returns the rest.
pub(crate) fn fill<'a>(buffer: &mut impl Room, bytes: &'a [u8]) -> &'a [u8] {
    let (start, room) = buffer.room();
    let (head, rest) = bytes.split_at(bytes.len().min(room));
    // SAFETY: the room is writable, holds that much, and is borrowed apart from `bytes`.
    unsafe {
        start.copy_from_nonoverlapping(head.as_ptr(), head.len());
        buffer.filled(head.len());
    }
    rest
}
