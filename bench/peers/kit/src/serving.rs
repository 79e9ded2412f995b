//! The terms of the HTTP servers, the proxies and the UDP servers.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use rustix::net::sockopt;

pub const FREE_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
/// The body of the fixed reply, which is served at `/`.
pub const GREETING: &[u8] = b"Hello, world!";
/// The same from axum.
pub const JSON_GREETING: &[u8] = br#"{"message":"Hello, world!"}"#;
/// The room that a UDP server gives a datagram.
pub const DATAGRAM_ROOM: usize = 2048;

/// Tells the harness where to send the load.
pub fn announce(address: SocketAddr) {
    println!("listening on {address}");
}

/// An announced, non-blocking socket with room for a datagram from every sender.
pub fn udp_socket() -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(FREE_PORT)?;
    sockopt::set_socket_recv_buffer_size(&socket, 1 << 20)?;
    socket.set_nonblocking(true)?;
    announce(socket.local_addr()?);
    Ok(socket)
}
