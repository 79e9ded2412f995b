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

/// Gives a listener the server's options. The benchmarks' servers have them too.
pub fn tuned(socket: TcpListener) -> io::Result<TcpListener> {
    socket.set_nonblocking(true)?;
    set_options(&socket)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

fn unbound(address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?.into();
    sockopt::set_socket_reuseaddr(&socket, true)?;
    set_options(&socket)?;
    Ok(socket)
}

fn set_options(socket: &TcpListener) -> io::Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    Ok(sockopt::set_socket_recv_buffer_size(socket, RECEIVE_BUFFER)?)
}
