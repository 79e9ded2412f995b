//! Handing over what was read, without a copy.

use std::ffi::CStr;
use std::ptr;

use crate::support::process::Outcome;
use crate::support::talloc::{self, Object, Parent};

/// `struct tevring_buffer`, and behind it what owns the bytes.
#[repr(C)]
pub(super) struct Buffer {
    data: *mut u8,
    length: usize,
    storage: Storage,
}

/// Keeps the bytes in place.
enum Storage {
    Plain { _bytes: Vec<u8> },
    Aligned { _bytes: tevring::Buffer },
}

impl Object for Buffer {
    const NAME: &CStr = c"struct tevring_buffer";
}

impl From<Vec<u8>> for Buffer {
    fn from(mut bytes: Vec<u8>) -> Self {
        Self {
            data: bytes.as_mut_ptr(),
            length: bytes.len(),
            storage: Storage::Plain { _bytes: bytes },
        }
    }
}

impl From<tevring::Buffer> for Buffer {
    fn from(mut bytes: tevring::Buffer) -> Self {
        Self {
            data: bytes.as_mut_ptr(),
            length: bytes.len(),
            storage: Storage::Aligned { _bytes: bytes },
        }
    }
}

/// The talloc object for a result. It is made first, so that a shortage does not cost the result.
#[must_use]
pub(super) struct Reservation<T> {
    /// Null if the caller does not want the result.
    object: *mut T,
    place: *mut *mut T,
}

impl<T: Object> Reservation<T> {
    /// A child of `parent` whose address goes to `place`, unless that is null. It must be filled.
    pub(super) unsafe fn reserve(parent: Parent, place: *mut *mut T) -> Outcome<Self> {
        if place.is_null() {
            return Ok(Self { object: ptr::null_mut(), place });
        }
        // SAFETY: the caller vouches for the parent.
        let object = unsafe { talloc::allocate::<T>(parent) };
        if object.is_null() { Err(libc::ENOMEM) } else { Ok(Self { object, place }) }
    }

    /// Hands `value` over, to be dropped when the object is freed.
    pub(super) fn fill(self, value: T) {
        if !self.object.is_null() {
            // SAFETY: the object has room for a T, and the caller of `reserve` vouched for the place.
            unsafe {
                self.object.write(value);
                talloc::drop_when_freed(self.object);
                self.place.write(self.object);
            }
        }
    }
}
