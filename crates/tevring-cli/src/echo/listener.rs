//! Listening sockets. Accepted connections inherit their options, which suits direct
//! descriptors: `setsockopt` cannot reach those.

use std::io;
use std::net::{SocketAddr, TcpListener};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// The kernel's usual ceiling. A multishot accept into direct descriptors needs free slots for
/// three backlogs, and gives way to single accepts without them.
const BACKLOG: i32 = 4096;
/// A multishot receive takes all that a socket holds, so this bounds what a stalled client costs.
const RECEIVE_BUFFER: usize = 128 * 1024;

/// A listener that has `address` to itself.
pub fn exclusive(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = unbound(address)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, backlog)?;
    Ok(socket)
}

/// `count` listeners on one port, among which the kernel shares out the clients.
pub fn group(address: SocketAddr, count: usize) -> io::Result<Vec<TcpListener>> {
    if count == 1 {
        return Ok(vec![exclusive(address, BACKLOG)?]);
    }
    // Binding before SO_REUSEPORT is set fails on a port in use, instead of joining its server.
    let first = unbound(address)?;
    net::bind(&first, &address)?;
    sockopt::set_socket_reuseport(&first, true)?;
    net::listen(&first, BACKLOG)?;
    let address = first.local_addr()?;

    let mut listeners = vec![first];
    for _ in 1..count {
        let socket = unbound(address)?;
        sockopt::set_socket_reuseport(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        listeners.push(socket);
    }
    Ok(listeners)
}

fn unbound(address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER)?;
    Ok(socket.into())
}
