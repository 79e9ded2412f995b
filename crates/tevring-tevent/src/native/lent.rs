//! Reading and writing in the caller's own memory, and aligning that for `O_DIRECT`.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::{io, mem};

use tevring::op::{Read, Write};

use super::buffer::{Buffer, Reservation};
use super::file::{File, tevring_file_fd};
use super::request::{Family, Lent, Single, receive, send_lent};
use super::storage::{SMALLEST_BLOCK, Writing, read, write};
use crate::request::types::Request;
use crate::support::process::{Outcome, fail, write_out};
use crate::support::talloc::Parent;
use crate::types::Context;

/// `size` bytes of the caller's, of which `filled` are to be written.
///
/// They must go to [`send_lent`], and the caller must keep them until that request has let go.
unsafe fn lend(data: *mut c_void, filled: usize, size: usize) -> Outcome<tevring::Buffer> {
    let start = match NonNull::new(data.cast()) {
        _ if size > isize::MAX as usize => return Err(libc::EINVAL),
        None if size > 0 => return Err(libc::EFAULT),
        start => start.unwrap_or(NonNull::dangling()),
    };
    // SAFETY: the caller vouches for the memory.
    Ok(unsafe { tevring::Buffer::lent(start, filled, size) })
}

pub(super) struct ReadingInto;

impl Family for ReadingInto {
    const STATE: &CStr = c"struct tevring_pread_into_state";
    type Value = usize;
}

impl Single<Lent> for Read<tevring::Buffer> {
    type Family = ReadingInto;

    fn value((count, _): Self::Output) -> io::Result<usize> {
        count
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pread_into_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    data: *mut c_void,
    size: usize,
    offset: i64,
) -> *mut Request {
    if (data.addr() | size).is_multiple_of(SMALLEST_BLOCK) {
        // This makes the engine ask again for `O_DIRECT`, with which no read is tried on the loop.
        tevring_file_fd(file);
    }
    let name = c"tevring_pread_into_send";
    // SAFETY: the C contract, which has the rule for lent memory.
    unsafe { send_lent(parent, ev, name, || read(file, lend(data, 0, size), offset)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pread_into_recv(request: *mut Request, length: *mut usize) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<ReadingInto>(request, |count, _| write_out(length, count)) }
}

impl Single<Lent> for Write<tevring::Buffer> {
    type Family = Writing;

    fn value((count, _): Self::Output) -> io::Result<usize> {
        count
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pwrite_from_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    data: *const c_void,
    size: usize,
    offset: i64,
) -> *mut Request {
    let name = c"tevring_pwrite_from_send";
    // SAFETY: the C contract, which has the rule for lent memory. A write only reads it.
    unsafe {
        send_lent(parent, ev, name, || write(file, lend(data.cast_mut(), size, size), offset))
    }
}

/// What the kernel asks of memory and of offsets, if it says: from Linux 6.1, on some file systems.
fn reported_alignment(fd: c_int) -> Option<(usize, usize)> {
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    // SAFETY: all zeroes is a `statx`, and the call writes only to it.
    let status = unsafe {
        let mut status: libc::statx = mem::zeroed();
        libc::syscall(
            libc::SYS_statx,
            fd,
            c"".as_ptr(),
            flags,
            libc::STATX_DIOALIGN,
            &raw mut status,
        );
        status
    };
    (status.stx_mask & libc::STATX_DIOALIGN != 0 && status.stx_dio_mem_align != 0)
        .then_some((status.stx_dio_mem_align as usize, status.stx_dio_offset_align as usize))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_file_alignment(
    file: Option<&File>,
    memory: *mut usize,
    offset: *mut usize,
) -> c_int {
    let fd @ 0.. = tevring_file_fd(file) else { return libc::EBADF };
    // SAFETY: `sysconf` touches no memory; the C contract.
    unsafe {
        // Blocks could not be larger than a page until the kernel could report them.
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let needed = reported_alignment(fd).unwrap_or((page, page));
        write_out(memory, needed.0);
        write_out(offset, needed.1);
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_buffer_new(
    parent: Parent,
    size: usize,
    alignment: usize,
) -> *mut Buffer {
    let mut buffer = ptr::null_mut();
    if !alignment.is_power_of_two() {
        return fail(libc::EINVAL, buffer);
    }
    let Some(mut bytes) = tevring::Buffer::aligned(size, alignment) else {
        return fail(libc::ENOMEM, buffer);
    };
    bytes.set_len(size);
    // SAFETY: the C contract.
    match unsafe { Reservation::reserve(parent, &raw mut buffer) } {
        Ok(reservation) => reservation.fill(Buffer::from(bytes)),
        Err(errno) => return fail(errno, buffer),
    }
    buffer
}
