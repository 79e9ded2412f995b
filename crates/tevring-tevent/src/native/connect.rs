//! Connecting a socket.

use std::ffi::{CStr, c_int};
use std::io;

use libc::{sockaddr, socklen_t};
use tevring::op::Connect;

use super::arguments::from_sockaddr;
use super::file::{File, descriptor_of};
use super::request::{Family, Single, receive, send};
use crate::request::types::Request;
use crate::support::talloc::Parent;
use crate::types::Context;

impl Family for Connect {
    const STATE: &CStr = c"struct tevring_connect_state";
    type Value = ();
}

impl Single for Connect {
    type Family = Self;

    fn value(connected: Self::Output) -> io::Result<()> {
        connected
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_connect_send(
    parent: Parent,
    ev: *mut Context,
    socket: Option<&File>,
    peer: *const sockaddr,
    peer_length: socklen_t,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe {
        send(parent, ev, c"tevring_connect_send", || {
            Ok(Connect::new(&descriptor_of(socket)?, from_sockaddr(peer.cast(), peer_length)?))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevring_connect_recv(request: *mut Request) -> c_int {
    // SAFETY: the C contract.
    unsafe { receive::<Connect>(request, |(), _| ()) }
}
