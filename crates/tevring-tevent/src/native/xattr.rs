//! Extended attributes, by path or on an open file.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;

use tevring::op::{GetXattr, SetXattr};

use super::arguments::{copy, text};
use super::buffer::Buffer;
use super::file::{File, descriptor_of};
use super::request::{Family, Single, receive, receive_object, send};
use crate::request::types::Request;
use crate::support::process::Outcome;
use crate::support::talloc::Parent;
use crate::types::Context;

/// The kernel's limit on a value.
const LARGEST: usize = 64 << 10;

type Set = SetXattr<Vec<u8>>;

impl Family for GetXattr {
    const STATE: &CStr = c"struct tevring_getxattr_state";
    type Value = Vec<u8>;
}

impl Single for GetXattr {
    type Family = Self;

    fn value(value: Self::Output) -> io::Result<Vec<u8>> {
        value
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_getxattr_send(
    parent: Parent,
    ev: *mut Context,
    path: *const c_char,
    name: *const c_char,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_getxattr_send", || Ok(GetXattr::path(text(path)?, text(name)?)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_fgetxattr_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    name: *const c_char,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_fgetxattr_send", || {
            Ok(GetXattr::of(&descriptor_of(file)?, text(name)?))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_getxattr_recv(
    request: *mut Request,
    parent: Parent,
    value: *mut *mut Buffer,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive_object::<GetXattr, _>(request, parent, value, |bytes, _| bytes.into()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_fgetxattr_recv(
    request: *mut Request,
    parent: Parent,
    value: *mut *mut Buffer,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { tevring_getxattr_recv(request, parent, value) }
}

impl Family for Set {
    const STATE: &CStr = c"struct tevring_setxattr_state";
    type Value = ();
}

impl Single for Set {
    type Family = Self;

    fn value((count, _): Self::Output) -> io::Result<()> {
        count.map(drop)
    }
}

unsafe fn copy_value(value: *const c_void, size: usize) -> Outcome<Vec<u8>> {
    // SAFETY: the caller vouches for the value.
    if size > LARGEST { Err(libc::E2BIG) } else { unsafe { copy(value, size) } }
}

fn with_flags(set: Set, flags: c_int) -> Outcome<Set> {
    match flags {
        0 => Ok(set),
        libc::XATTR_CREATE => Ok(set.create()),
        libc::XATTR_REPLACE => Ok(set.replace()),
        _ => Err(libc::EINVAL),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_setxattr_send(
    parent: Parent,
    ev: *mut Context,
    path: *const c_char,
    name: *const c_char,
    value: *const c_void,
    size: usize,
    flags: c_int,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_setxattr_send", || {
            with_flags(Set::path(text(path)?, text(name)?, copy_value(value, size)?), flags)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_fsetxattr_send(
    parent: Parent,
    ev: *mut Context,
    file: Option<&File>,
    name: *const c_char,
    value: *const c_void,
    size: usize,
    flags: c_int,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_fsetxattr_send", || {
            with_flags(Set::of(&descriptor_of(file)?, text(name)?, copy_value(value, size)?), flags)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_setxattr_recv(request: *mut Request) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<Set>(request, |(), _| ()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_fsetxattr_recv(request: *mut Request) -> c_int {
    // SAFETY: the C contract.
    unsafe { tevring_setxattr_recv(request) }
}
