//! The start of an echo server.

use std::io;
use std::net::{Ipv4Addr, TcpListener};

#[derive(Clone, Copy)]
pub struct Buffers {
    pub size: usize,
    /// For a server whose connections share a pool. A power of two.
    pub count: u16,
}

/// A non-blocking listener on a free loopback port, which it announces. Connections inherit
/// `TCP_NODELAY` from it.
pub fn listen() -> io::Result<TcpListener> {
    let listener = crate::listener::tuned(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)?;
    crate::serving::announce(listener.local_addr()?);
    Ok(listener)
}
