//! Accepting connections, one or many.

use std::convert::Infallible;
use std::ffi::{CStr, c_int};
use std::io;

use libc::{sockaddr_storage, socklen_t};
use tevring::op::{Accept, AcceptMany, Address};
use tevring::{Descriptor, Shot};

use super::arguments::to_sockaddr;
use super::buffer::Reservation;
use super::file::{File, descriptor_of};
use super::request::{
    Family, RequestState, Single, Value, receive, receive_object, send, send_multishot,
};
use crate::event::operation::Operation;
use crate::request::types::Request;
use crate::support::process::{errno_in, write_out};
use crate::support::talloc::Parent;
use crate::types::Context;

impl Family for Accept {
    const STATE: &CStr = c"struct tevring_accept_state";
    type Value = (Descriptor, Address);
}

impl Single for Accept {
    type Family = Self;

    fn value(accepted: Self::Output) -> io::Result<Value<Self>> {
        accepted
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_accept_send(
    parent: Parent,
    ev: *mut Context,
    listener: Option<&File>,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_accept_send", || Ok(Accept::new(&descriptor_of(listener)?)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_accept_recv(
    request: *mut Request,
    parent: Parent,
    connection: *mut *mut File,
    peer: *mut sockaddr_storage,
    peer_length: *mut socklen_t,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        receive_object::<Accept, _>(request, parent, connection, |(fd, address), core| {
            let (storage, length) = to_sockaddr(&address);
            write_out(peer, storage);
            write_out(peer_length, length);
            File::new(core, fd)
        })
    }
}

impl Family for AcceptMany {
    const STATE: &CStr = c"struct tevring_accept_multishot_state";
    type Value = Infallible;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_accept_multishot_send(
    parent: Parent,
    ev: *mut Context,
    listener: Option<&File>,
) -> *mut Request {
    let accept = || Ok(AcceptMany::new(&descriptor_of(listener)?));
    // SAFETY: the C contract.
    unsafe { send_multishot(parent, ev, c"tevring_accept_multishot_send", accept) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_accept_multishot_recv(
    request: *mut Request,
    parent: Parent,
    connection: *mut *mut File,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        let going_on =
            RequestState::<AcceptMany>::of(request).filter(|_| (*request).is_in_progress());
        let Some(work) = going_on else {
            return receive::<AcceptMany>(request, |never, _| match never {});
        };
        match work.operation().and_then(Operation::claim::<AcceptMany>) {
            Some(Shot::Item(fd)) => {
                // Keeping it would hold accepting back until a call that need never come.
                let file = File::new(&work.core, fd);
                Reservation::reserve(parent, connection)
                    .map(|room| room.fill(file))
                    .err()
                    .unwrap_or(0)
            }
            Some(Shot::Stalled(shortage)) => errno_in(shortage),
            _ => libc::EAGAIN,
        }
    }
}
