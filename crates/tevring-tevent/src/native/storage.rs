//! Reading, writing and flushing files.

use std::ffi::{CStr, c_int, c_void};
use std::io;

use tevring::op::{Fsync, Read, Sink, Source, Write};

use super::arguments::{aligned_copy, aligned_read_buffer, copy, read_buffer};
use super::buffer::Buffer;
use super::file::{File, descriptor_of, tevring_file_fd};
use super::request::{Family, Single, receive, receive_object, send};
use crate::request::types::Request;
use crate::support::process::{Outcome, write_out};
use crate::support::talloc::Parent;
use crate::types::Context;

const FSYNC_DATA_ONLY: c_int = 1;
pub(super) const SMALLEST_BLOCK: usize = 512;

fn position(offset: i64) -> Outcome<u64> {
    offset.try_into().or(Err(libc::EINVAL))
}

/// Whether the kernel needs the buffer aligned. It would refuse another size anyway, or not care.
fn needs_alignment(file: Option<&File>, size: usize) -> bool {
    // SAFETY: the call touches no memory. The flag can change, so it is asked for each time.
    let flags = || unsafe { libc::fcntl(tevring_file_fd(file), libc::F_GETFL) };
    size.is_multiple_of(SMALLEST_BLOCK) && flags().max(0) & libc::O_DIRECT != 0
}

pub(super) struct Reading;

impl Family for Reading {
    const STATE: &CStr = c"struct tevring_pread_state";
    type Value = Buffer;
}

impl<B: Sink + Into<Buffer>> Single for Read<B> {
    type Family = Reading;

    fn value((count, bytes): Self::Output) -> io::Result<Buffer> {
        count.map(|_| bytes.into())
    }
}

pub(super) fn read<B: Sink>(
    file: Option<&File>,
    buffer: Outcome<B>,
    offset: i64,
) -> Outcome<Read<B>> {
    Ok(Read::new(&descriptor_of(file)?, buffer?).at(position(offset)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pread_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    size: usize,
    offset: i64,
) -> *mut Request {
    let name = c"tevring_pread_send";
    // SAFETY: the C contract.
    unsafe {
        if needs_alignment(file, size) {
            send(parent, ev, name, || read(file, aligned_read_buffer(size), offset))
        } else {
            send(parent, ev, name, || read(file, read_buffer(size), offset))
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pread_recv(
    request: *mut Request,
    parent: Parent,
    buffer: *mut *mut Buffer,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive_object::<Reading, _>(request, parent, buffer, |bytes, _| bytes) }
}

pub(super) struct Writing;

impl Family for Writing {
    const STATE: &CStr = c"struct tevring_pwrite_state";
    type Value = usize;
}

impl<B: Source> Single for Write<B> {
    type Family = Writing;

    fn value((count, _): Self::Output) -> io::Result<usize> {
        count
    }
}

pub(super) fn write<B: Source>(
    file: Option<&File>,
    bytes: Outcome<B>,
    offset: i64,
) -> Outcome<Write<B>> {
    Ok(Write::new(&descriptor_of(file)?, bytes?).at(position(offset)?))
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
    let name = c"tevring_pwrite_send";
    // SAFETY: the C contract.
    unsafe {
        if needs_alignment(file, size) {
            send(parent, ev, name, || write(file, aligned_copy(data, size), offset))
        } else {
            send(parent, ev, name, || write(file, copy(data, size), offset))
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_pwrite_recv(request: *mut Request, written: *mut usize) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<Writing>(request, |count, _| write_out(written, count)) }
}

impl Family for Fsync {
    const STATE: &CStr = c"struct tevring_fsync_state";
    type Value = ();
}

impl Single for Fsync {
    type Family = Self;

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
