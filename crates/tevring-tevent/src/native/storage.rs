//! Reading, writing and flushing files.

use std::ffi::{CStr, c_int, c_void};
use std::io;

use tevring::op::{Fsync, Read, Write};

use super::Outcome;
use super::arguments::{copy, room_to_read};
use super::buffer::Buffer;
use super::file::{File, descriptor_of};
use super::request::{Family, Single, receive, receive_object, send};
use crate::context::Context;
use crate::request::{Request, give};
use crate::talloc::Parent;

const FSYNC_DATA_ONLY: c_int = 1;

fn position(offset: i64) -> Outcome<u64> {
    offset.try_into().or(Err(libc::EINVAL))
}

impl Family for Read<Vec<u8>> {
    const STATE: &CStr = c"struct tevring_pread_state";
    type Value = Vec<u8>;
}

impl Single for Read<Vec<u8>> {
    fn value((count, bytes): Self::Output) -> io::Result<Vec<u8>> {
        count.map(|_| bytes)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pread_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    size: usize,
    offset: i64,
) -> *mut Request {
    let read = || Ok(Read::new(&descriptor_of(file)?, room_to_read(size)?).at(position(offset)?));
    // SAFETY: the C contract.
    unsafe { send(parent, ev, c"tevring_pread_send", read) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pread_recv(
    request: *mut Request,
    parent: Parent,
    buffer: *mut *mut Buffer,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive_object::<Read<_>, _>(request, parent, buffer, |bytes, _| bytes.into()) }
}

impl Family for Write<Vec<u8>> {
    const STATE: &CStr = c"struct tevring_pwrite_state";
    type Value = usize;
}

impl Single for Write<Vec<u8>> {
    fn value((count, _): Self::Output) -> io::Result<usize> {
        count
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pwrite_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    data: *const c_void,
    size: usize,
    offset: i64,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_pwrite_send", || {
            Ok(Write::new(&descriptor_of(file)?, copy(data, size)?).at(position(offset)?))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pwrite_recv(request: *mut Request, written: *mut usize) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<Write<_>>(request, |count, _| give(written, count)) }
}

impl Family for Fsync {
    const STATE: &CStr = c"struct tevring_fsync_state";
    type Value = ();
}

impl Single for Fsync {
    fn value(flushed: Self::Output) -> io::Result<()> {
        flushed
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_fsync_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    flags: c_int,
) -> *mut Request {
    let flush = || match (Fsync::new(&descriptor_of(file)?), flags) {
        (flush, 0) => Ok(flush),
        (flush, FSYNC_DATA_ONLY) => Ok(flush.data_only()),
        _ => Err(libc::EINVAL),
    };
    // SAFETY: the C contract.
    unsafe { send(parent, ev, c"tevring_fsync_send", flush) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_fsync_recv(request: *mut Request) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<Fsync>(request, |(), _| ()) }
}
