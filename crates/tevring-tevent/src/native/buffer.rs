//! Handing over what was read, without a copy.

use std::ffi::CStr;

use super::Outcome;
use crate::talloc::{self, Object, Parent};

/// `struct tevring_buffer`, and behind it what owns the bytes.
#[repr(C)]
pub(super) struct Buffer {
    data: *mut u8,
    length: usize,
    bytes: Vec<u8>,
}

impl Object for Buffer {
    const NAME: &CStr = c"struct tevring_buffer";
}

impl From<Vec<u8>> for Buffer {
    fn from(mut bytes: Vec<u8>) -> Self {
        Self { data: bytes.as_mut_ptr(), length: bytes.len(), bytes }
    }
}

/// Makes `value` a child of `parent` that is dropped when freed, unless `place` is null.
pub(super) unsafe fn hand_over<T: Object>(
    parent: Parent,
    place: *mut *mut T,
    value: T,
) -> Outcome<()> {
    if place.is_null() {
        return Ok(());
    }
    // SAFETY: the caller vouches for the parent and the place.
    unsafe {
        let object = talloc::new(parent, value);
        if object.is_null() {
            return Err(libc::ENOMEM);
        }
        talloc::drop_when_freed(object);
        place.write(object);
    }
    Ok(())
}
