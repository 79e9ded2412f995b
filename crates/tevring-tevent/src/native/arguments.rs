//! Taking the caller's arguments into memory of our own, and handing results back.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

use libc::{sockaddr_storage, socklen_t};
use tevring::op::Address;

use crate::support::process::Outcome;

/// The most that Linux moves in one call.
const LARGEST_READ: usize = 0x7fff_f000;

/// A C array, which may be null if it is empty.
pub(super) unsafe fn array<'a, T>(start: *const T, count: usize) -> Outcome<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if count > isize::MAX as usize / size_of::<T>() => Err(libc::EINVAL),
        _ if start.is_null() => Err(libc::EFAULT),
        // SAFETY: the caller vouches for the array.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

pub(super) unsafe fn text<'a>(start: *const c_char) -> Outcome<&'a OsStr> {
    if start.is_null() {
        return Err(libc::EFAULT);
    }
    // SAFETY: the caller vouches for the string.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(start) }.to_bytes()))
}

/// An empty buffer. The size is the caller's, so a shortage must not abort.
pub(super) fn allocate(size: usize) -> Outcome<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(size).map(|()| buffer).or(Err(libc::ENOMEM))
}

pub(super) fn read_buffer(size: usize) -> Outcome<Vec<u8>> {
    allocate(size.min(LARGEST_READ))
}

pub(super) unsafe fn copy(start: *const c_void, size: usize) -> Outcome<Vec<u8>> {
    // SAFETY: the caller vouches for the bytes.
    let bytes = unsafe { array(start.cast::<u8>(), size) }?;
    let mut buffer = allocate(size)?;
    buffer.extend_from_slice(bytes);
    Ok(buffer)
}

fn allocate_aligned(size: usize) -> Outcome<tevring::Buffer> {
    /// No device asks `O_DIRECT` for more.
    const ALIGNMENT: usize = 4096;
    tevring::Buffer::aligned(size, ALIGNMENT).ok_or(libc::ENOMEM)
}

pub(super) fn aligned_read_buffer(size: usize) -> Outcome<tevring::Buffer> {
    allocate_aligned(size.min(LARGEST_READ))
}

pub(super) unsafe fn aligned_copy(start: *const c_void, size: usize) -> Outcome<tevring::Buffer> {
    // SAFETY: the caller vouches for the bytes.
    let bytes = unsafe { array(start.cast::<u8>(), size) }?;
    let mut buffer = allocate_aligned(size)?;
    buffer.set_len(size);
    buffer.copy_from_slice(bytes);
    Ok(buffer)
}

pub(super) unsafe fn from_sockaddr(start: *const c_void, length: socklen_t) -> Outcome<Address> {
    // SAFETY: the caller vouches for the bytes.
    Address::from_sockaddr(unsafe { array(start.cast(), length as usize) }?).ok_or(libc::EINVAL)
}

pub(super) fn to_sockaddr(address: &Address) -> (sockaddr_storage, socklen_t) {
    let mut storage = [0_u8; size_of::<sockaddr_storage>()];
    let length =
        storage.iter_mut().zip(address.as_sockaddr()).map(|(to, from)| *to = *from).count();
    // SAFETY: any bytes are a `sockaddr_storage`.
    let storage = unsafe { std::mem::transmute::<[u8; 128], sockaddr_storage>(storage) };
    (storage, length as socklen_t)
}
