//! Memory that stays where it is while the kernel uses it.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::RefCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};

use rustix::mm::{self, MapFlags, ProtFlags};

use super::SysResult;

/// Zeroed, page-aligned memory that costs nothing until it is touched.
pub(crate) struct Pages {
    start: *mut u8,
    size: usize,
}

impl Pages {
    pub(crate) fn new(size: usize) -> SysResult<Self> {
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe {
            mm::mmap_anonymous(
                ptr::null_mut(),
                size,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )?
        };
        Ok(Self { start: start.cast(), size })
    }

    #[inline]
    pub(crate) fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whatever points into it keeps us alive.
        let _ = unsafe { mm::munmap(self.start.cast(), self.size) };
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0)
    };
    let _ = address;
}

/// Asks for some cache lines from `start` on, which need not be valid.
#[inline(always)]
pub fn prefetch_lines<T>(start: *const T, lines: usize) {
    (0..lines).for_each(|line| prefetch(start.wrapping_byte_add(64 * line)));
}

const SMALLEST_BLOCK: usize = 64;
/// Blocks of 64 bytes to 4 MiB.
const CLASSES: usize = 17;
/// The most memory that a thread keeps in each class.
const SPARE_BYTES: usize = 4 << 20;

struct Spares([Vec<NonNull<u8>>; CLASSES]);

impl Drop for Spares {
    fn drop(&mut self) {
        for (class, blocks) in self.0.iter().enumerate() {
            // SAFETY: each was allocated with its class's layout, and is unused.
            blocks.iter().for_each(|block| unsafe { dealloc(block.as_ptr(), class_layout(class)) });
        }
    }
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares([const { Vec::new() }; CLASSES])) };
}

/// Frees the blocks that this thread keeps.
pub(crate) fn free_spares() {
    let _ = SPARES.try_with(|spares| spares.replace(Spares([const { Vec::new() }; CLASSES])));
}

#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    let class =
        (layout.size().max(SMALLEST_BLOCK).next_power_of_two() / SMALLEST_BLOCK).ilog2() as usize;
    (class < CLASSES && layout.align() <= align_of::<u128>()).then_some(class)
}

#[inline]
fn class_layout(class: usize) -> Layout {
    // SAFETY: a small size, and a type's alignment.
    unsafe { Layout::from_size_align_unchecked(SMALLEST_BLOCK << class, align_of::<u128>()) }
}

/// A spare block with room for `layout`, or else a new one.
#[inline(always)]
fn take_block(layout: Layout) -> NonNull<u8> {
    let class = class_of(layout);
    let spare = class
        .and_then(|class| SPARES.try_with(|spares| spares.borrow_mut().0[class].pop()).ok()?);
    let layout = class.map_or(layout, class_layout);
    // SAFETY: no class is empty, and nor is a value that fits none: see `Recycled::new`.
    spare
        .or_else(|| NonNull::new(unsafe { alloc(layout) }))
        .unwrap_or_else(|| handle_alloc_error(layout))
}

/// # Safety
///
/// `block` must come from [`take_block`] with this layout, and be unused.
#[inline]
unsafe fn give_back(block: NonNull<u8>, layout: Layout) {
    let class = class_of(layout);
    let keep = |class: usize, spares: &RefCell<Spares>| {
        let blocks = &mut spares.borrow_mut().0[class];
        (blocks.len() * (SMALLEST_BLOCK << class) < SPARE_BYTES).then(|| blocks.push(block))
    };
    if class.and_then(|class| SPARES.try_with(|spares| keep(class, spares)).ok()?).is_none() {
        // SAFETY: this is the layout that `take_block` allocated.
        unsafe { dealloc(block.as_ptr(), class.map_or(layout, class_layout)) };
    }
}

/// A box whose memory is used again, so that a steady stream of operations allocates nothing.
///
/// It is packed so that it can follow a four-byte field without a gap.
#[repr(C, packed(4))]
pub(crate) struct Recycled<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> Recycled<T> {
    /// # Safety
    ///
    /// `unsize` must return its argument, coerced.
    #[inline]
    pub(crate) unsafe fn new<V>(value: V, unsize: impl FnOnce(NonNull<V>) -> NonNull<T>) -> Self {
        const { assert!(size_of::<V>() > 0) };
        let block = take_block(Layout::new::<V>()).cast::<V>();
        // SAFETY: the block has room for a V, aligned.
        unsafe { block.write(value) };
        Self(unsize(block))
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// Gives the memory back without dropping the value.
    ///
    /// # Safety
    ///
    /// It must have been made from a `V`.
    #[inline]
    pub(crate) unsafe fn free<V>(self) {
        // SAFETY: the caller vouches for the type.
        unsafe { give_back(ManuallyDrop::new(self).0.cast(), Layout::new::<V>()) }
    }
}

impl<T: ?Sized> Drop for Recycled<T> {
    fn drop(&mut self) {
        // SAFETY: we own the value and its block, and neither is used again.
        unsafe {
            let layout = Layout::for_value::<T>(&*self.as_ptr());
            self.0.drop_in_place();
            give_back(self.0.cast(), layout);
        }
    }
}

impl Recycled<[MaybeUninit<u8>]> {
    #[inline]
    pub(crate) fn uninit(size: usize) -> Self {
        let layout = Layout::array::<u8>(size).expect("no slice is that long");
        Self(NonNull::slice_from_raw_parts(take_block(layout).cast(), size))
    }
}

/// Whether `address` is among the constants of the program or one of its libraries.
pub(crate) fn is_read_only(address: usize) -> bool {
    unsafe extern "C" fn has(
        object: *mut libc::dl_phdr_info,
        _: usize,
        address: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader lends the description, and the headers that it counts.
        let (base, headers) = unsafe {
            (
                (*object).dlpi_addr,
                std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()),
            )
        };
        let mut constants =
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0);
        constants
            .any(|it| {
                (address.addr() as u64).wrapping_sub(base.wrapping_add(it.p_vaddr)) < it.p_memsz
            })
            .into()
    }
    // A child would inherit the loader's lock.
    let _no_forks = super::fork::exclude_forks();
    // SAFETY: the callback only compares the address.
    unsafe { libc::dl_iterate_phdr(Some(has), std::ptr::without_provenance_mut(address)) != 0 }
}
