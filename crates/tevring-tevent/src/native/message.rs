//! Sending and receiving on sockets, with addresses and descriptors.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{IntoRawFd, RawFd};

use libc::{cmsghdr, iovec, msghdr, sockaddr_storage, socklen_t};
use tevring::op::{self, Address, RecvMsg, SendMsg};

use super::arguments::{allocate, array, read_buffer, to_sockaddr};
use super::file::{File, descriptor_of};
use super::request::{Family, Single, Value, receive, receive_object, send};
use crate::request::types::Request;
use crate::support::passed_fds::Duplicates;
use crate::support::process::{Outcome, write_out};
use crate::support::talloc::{Object, Parent};
use crate::types::Context;

/// The kernel's limit on descriptors in one message.
const MAX_FDS: usize = 253;

/// `struct tevring_message`, and behind it what owns the bytes and the numbers.
#[repr(C)]
struct Message {
    data: *mut u8,
    length: usize,
    fds: *mut RawFd,
    num_fds: usize,
    flags: c_int,
    from_length: socklen_t,
    from: sockaddr_storage,
    bytes: Vec<u8>,
    numbers: Vec<RawFd>,
}

impl Object for Message {
    const NAME: &CStr = c"struct tevring_message";
}

impl Message {
    fn new(received: op::Message, mut bytes: Vec<u8>) -> Self {
        let mut numbers: Vec<_> = received.fds.into_iter().map(IntoRawFd::into_raw_fd).collect();
        let (from, from_length) = to_sockaddr(&received.from);
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        Self {
            data: bytes.as_mut_ptr(),
            length: bytes.len(),
            fds: numbers.as_mut_ptr(),
            num_fds: numbers.len(),
            flags: flag(received.truncated, libc::MSG_TRUNC)
                | flag(received.fds_truncated, libc::MSG_CTRUNC),
            from_length,
            from,
            bytes,
            numbers,
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        for &number in self.numbers.iter().filter(|&&number| number >= 0) {
            // SAFETY: the C contract, by which those that the program did not replace are ours.
            unsafe { libc::close(number) };
        }
    }
}

fn no_flags(flags: c_int) -> Outcome<()> {
    if flags == 0 { Ok(()) } else { Err(libc::EINVAL) }
}

impl Family for RecvMsg<Vec<u8>> {
    const STATE: &CStr = c"struct tevring_recvmsg_state";
    type Value = (op::Message, Vec<u8>);
}

impl Single for RecvMsg<Vec<u8>> {
    type Family = Self;

    fn value((received, bytes): Self::Output) -> io::Result<Value<Self>> {
        Ok((received?, bytes))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_recvmsg_send(
    parent: Parent,
    ev: *mut Context,
    socket: Option<&File>,
    size: usize,
    max_fds: usize,
    flags: c_int,
) -> *mut Request {
    let describe = || {
        no_flags(flags)?;
        let plain = RecvMsg::new(&descriptor_of(socket)?, read_buffer(size)?);
        Ok(if max_fds == 0 { plain } else { plain.max_fds(max_fds) })
    };
    // SAFETY: the C contract.
    unsafe { send(parent, ev, c"tevring_recvmsg_send", describe) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_recvmsg_recv(
    request: *mut Request,
    parent: Parent,
    message: *mut *mut Message,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        receive_object::<RecvMsg<_>, _>(request, parent, message, |(received, bytes), _| {
            Message::new(received, bytes)
        })
    }
}

impl Family for SendMsg<Vec<u8>> {
    const STATE: &CStr = c"struct tevring_sendmsg_state";
    type Value = usize;
}

impl Single for SendMsg<Vec<u8>> {
    type Family = Self;

    const REPORTS_PROGRESS: bool = true;

    fn value((count, _): Self::Output) -> io::Result<usize> {
        count
    }
}

unsafe fn gather(parts: &[iovec]) -> Outcome<Vec<u8>> {
    let total = parts.iter().try_fold(0_isize, |sum, part| sum.checked_add_unsigned(part.iov_len));
    let mut bytes = allocate(total.ok_or(libc::EINVAL)? as usize)?;
    for part in parts {
        // SAFETY: the caller vouches for each part.
        bytes.extend_from_slice(unsafe { array(part.iov_base.cast(), part.iov_len) }?);
    }
    Ok(bytes)
}

/// The descriptor numbers in some control messages.
fn passed_numbers(mut control: &[u8]) -> Outcome<Vec<RawFd>> {
    let mut numbers = Vec::new();
    while control.len() >= size_of::<cmsghdr>() {
        // SAFETY: there are that many bytes, and any bytes are a header.
        let header = unsafe { control.as_ptr().cast::<cmsghdr>().read_unaligned() };
        let length: usize = header.cmsg_len as _;
        let data = control.get(size_of::<cmsghdr>()..length).ok_or(libc::EINVAL)?;
        if (header.cmsg_level, header.cmsg_type) != (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
            return Err(libc::EOPNOTSUPP);
        }
        if numbers.len() + data.len() / size_of::<RawFd>() > MAX_FDS {
            return Err(libc::EINVAL);
        }
        numbers.extend(data.as_chunks().0.iter().map(|number| RawFd::from_ne_bytes(*number)));
        control = control.get(length.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
    }
    Ok(numbers)
}

unsafe fn describe_send(socket: Option<&File>, message: &msghdr) -> Outcome<SendMsg<Vec<u8>>> {
    let name_length = if message.msg_name.is_null() { 0 } else { message.msg_namelen as usize };
    // SAFETY: the caller vouches for all that the message points to.
    let (name, bytes, control) = unsafe {
        (
            array(message.msg_name.cast(), name_length)?,
            gather(array(message.msg_iov, message.msg_iovlen as _)?)?,
            array(message.msg_control.cast(), message.msg_controllen as _)?,
        )
    };
    let to = Address::from_sockaddr(name).ok_or(libc::EINVAL)?;
    let send = SendMsg::new(&descriptor_of(socket)?, bytes).to(to);
    let numbers = passed_numbers(control)?;
    if numbers.is_empty() {
        return Ok(send);
    }
    let copies = Duplicates::of(&numbers)?;
    // SAFETY: `copies` holds its numbers open.
    Ok(unsafe { send.with_numbers(&copies.numbers(), Box::new(copies)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_sendmsg_send(
    parent: Parent,
    ev: *mut Context,
    socket: Option<&File>,
    message: Option<&msghdr>,
    flags: c_int,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_sendmsg_send", || {
            no_flags(flags)?;
            describe_send(socket, message.ok_or(libc::EFAULT)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_sendmsg_recv(request: *mut Request, sent: *mut usize) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<SendMsg<_>>(request, |count, _| write_out(sent, count)) }
}
