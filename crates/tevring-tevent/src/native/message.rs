//! Sending and receiving on sockets, with addresses and descriptors.

use std::ffi::{CStr, c_int};
use std::os::fd::{IntoRawFd, RawFd};
use std::{io, ptr};

use libc::{cmsghdr, iovec, msghdr, sockaddr_storage, socklen_t};
use tevring::engine::{Received, RecvFlagged};
use tevring::op::{RecvMsg, SendMsg};

use super::arguments::{allocate, array, from_sockaddr, read_buffer, to_sockaddr};
use super::file::{File, descriptor_of};
use super::request::{Family, Single, receive, receive_object, send};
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
    full_length: usize,
    control: *mut u8,
    control_length: usize,
    pidfd: RawFd,
    bytes: Vec<u8>,
    /// `malloc` aligns it well enough for a `cmsghdr`.
    control_bytes: Vec<u8>,
    numbers: Vec<RawFd>,
}

impl Object for Message {
    const NAME: &CStr = c"struct tevring_message";
}

impl From<Received> for Message {
    fn from(received: Received) -> Self {
        let Received { mut bytes, from, fds, pidfd, mut control, cut, missing, .. } = received;
        let mut numbers: Vec<_> = fds.into_iter().map(IntoRawFd::into_raw_fd).collect();
        let (from, from_length) = to_sockaddr(&from.map(|from| *from).unwrap_or_default());
        Self {
            data: bytes.as_mut_ptr(),
            length: bytes.len(),
            fds: numbers.as_mut_ptr(),
            num_fds: numbers.len(),
            flags: cut,
            from_length,
            from,
            full_length: bytes.len() + missing,
            control: if control.is_empty() { ptr::null_mut() } else { control.as_mut_ptr() },
            control_length: control.len(),
            pidfd: pidfd.map_or(-1, IntoRawFd::into_raw_fd),
            bytes,
            control_bytes: control,
            numbers,
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        for &number in self.numbers.iter().chain([&self.pidfd]).filter(|&&number| number >= 0) {
            // SAFETY: the C contract, by which those that the program did not replace are ours.
            unsafe { libc::close(number) };
        }
    }
}

fn no_flags(flags: c_int) -> Outcome<()> {
    if flags == 0 { Ok(()) } else { Err(libc::EINVAL) }
}

pub(super) struct Receiving;

impl Family for Receiving {
    const STATE: &CStr = c"struct tevring_recvmsg_state";
    type Value = Received;
}

impl Single for RecvMsg<Vec<u8>> {
    type Family = Receiving;

    fn value((message, bytes): Self::Output) -> io::Result<Received> {
        let (message, mut received) = (message?, Received::default());
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        received.cut = flag(message.truncated, libc::MSG_TRUNC)
            | flag(message.fds_truncated, libc::MSG_CTRUNC);
        received.from = (!message.from.as_sockaddr().is_empty()).then(|| Box::new(message.from));
        (received.bytes, received.fds) = (bytes, message.fds);
        Ok(received)
    }
}

impl Single for RecvFlagged {
    type Family = Receiving;

    fn value(received: Self::Output) -> io::Result<Received> {
        received
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_recvmsg2_send(
    parent: Parent,
    ev: *mut Context,
    socket: Option<&File>,
    size: usize,
    control_size: usize,
    flags: c_int,
) -> *mut Request {
    let describe =
        || Ok(RecvFlagged::new(&descriptor_of(socket)?, read_buffer(size)?, control_size, flags));
    // SAFETY: the C contract.
    unsafe { send(parent, ev, c"tevring_recvmsg2_send", describe) }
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
        receive_object::<Receiving, _>(request, parent, message, |received, _| received.into())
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

/// Which control messages a send takes. Released programs count on the first one's refusal.
#[derive(Clone, Copy, PartialEq)]
enum Allowed {
    OnlyRights,
    Any,
}

/// Checks the form of some control messages, and gives the descriptor numbers in them.
fn passed_numbers(mut control: &[u8], allowed: Allowed) -> Outcome<Vec<RawFd>> {
    const SCM_PIDFD: c_int = 4;
    let mut numbers = Vec::new();
    while control.len() >= size_of::<cmsghdr>() {
        // SAFETY: there are that many bytes, and any bytes are a header.
        let header = unsafe { control.as_ptr().cast::<cmsghdr>().read_unaligned() };
        let length: usize = header.cmsg_len as _;
        let data = control.get(size_of::<cmsghdr>()..length).ok_or(libc::EINVAL)?;
        if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
            if numbers.len() + data.len() / size_of::<RawFd>() > MAX_FDS {
                return Err(libc::EINVAL);
            }
            numbers.extend(data.as_chunks().0.iter().map(|number| RawFd::from_ne_bytes(*number)));
        } else if allowed == Allowed::OnlyRights || header.cmsg_level == libc::SOL_RDS {
            // Those of RDS point to memory, which we could neither copy nor keep.
            return Err(libc::EOPNOTSUPP);
        } else if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, SCM_PIDFD) {
            // As the kernel would say, but `with_control` would leave this one out.
            return Err(libc::EINVAL);
        }
        control = control.get(length.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
    }
    Ok(numbers)
}

unsafe fn describe_send(
    socket: Option<&File>,
    message: Option<&msghdr>,
    allowed: Allowed,
    flags: c_int,
) -> Outcome<SendMsg<Vec<u8>>> {
    let message = message.ok_or(libc::EFAULT)?;
    let name_length = if message.msg_name.is_null() { 0 } else { message.msg_namelen };
    // SAFETY: the caller vouches for all that the message points to.
    let (to, bytes, control) = unsafe {
        (
            from_sockaddr(message.msg_name, name_length)?,
            gather(array(message.msg_iov, message.msg_iovlen as _)?)?,
            array(message.msg_control.cast(), message.msg_controllen as _)?,
        )
    };
    let send = SendMsg::new(&descriptor_of(socket)?, bytes).to(to);
    let numbers = passed_numbers(control, allowed)?;
    // SAFETY: messages that point to memory have just been refused.
    let send = unsafe { send.with_control(control, flags) }.ok_or(libc::EOPNOTSUPP)?;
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
            describe_send(socket, message, Allowed::OnlyRights, 0)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_sendmsg2_send(
    parent: Parent,
    ev: *mut Context,
    socket: Option<&File>,
    message: Option<&msghdr>,
    flags: c_int,
) -> *mut Request {
    let name = c"tevring_sendmsg2_send";
    // SAFETY: the C contract.
    unsafe { send(parent, ev, name, || describe_send(socket, message, Allowed::Any, flags)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_sendmsg_recv(request: *mut Request, sent: *mut usize) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<SendMsg<_>>(request, |count, _| write_out(sent, count)) }
}
