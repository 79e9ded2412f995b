//! TCP.

use std::future::ready;
use std::io;
use std::net::SocketAddr;

use rustix::net::sockopt;

use super::calls::BoundStream;
use super::listener::{BoundListener, listener_methods};
use super::stream_methods::stream_methods;
use super::{ToSocketAddrs, lend, local_inet, peer_inet, resolve};

/// A TCP socket that listens for connections.
pub struct TcpListener(BoundListener);

listener_methods!(TcpListener, std::net::TcpListener, TcpStream, std::net::TcpStream);

impl TcpListener {
    /// Listens on the first of the addresses that works, with the largest backlog allowed.
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let listener =
            resolve::each(address, |address| ready(std::net::TcpListener::bind(address))).await?;
        rustix::net::listen(&listener, i32::MAX)?;
        Self::from_std(listener)
    }

    /// Waits for a connection, and gives its peer's address too.
    ///
    /// A shortage of descriptors is an error once. The next call waits it out, and no client is lost.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let stream = TcpStream::from_descriptor(self.0.accept().await?);
        // Unlike `peer_addr`, this still answers after a reset.
        let peer = crate::op::Address::of_peer(stream.fd()?.0.raw()).as_inet();
        Ok((stream, peer.unwrap_or((std::net::Ipv4Addr::UNSPECIFIED, 0).into())))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_inet(self.fd()?)
    }
}

/// A TCP connection.
pub struct TcpStream(pub(in crate::runtime) BoundStream);

stream_methods!(TcpStream, std::net::TcpStream);

impl TcpStream {
    /// Connects to the first of the addresses that answers.
    pub async fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        resolve::each(address, |address| super::connect(address.into()))
            .await
            .map(Self::from_descriptor)
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_inet(self.fd()?)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        peer_inet(self.fd()?)
    }

    /// Sets `TCP_NODELAY`, which sends small writes without waiting to join them.
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        lend(self.fd()?, |fd| sockopt::set_tcp_nodelay(fd, nodelay))
    }

    /// Whether `TCP_NODELAY` is set.
    pub fn nodelay(&self) -> io::Result<bool> {
        lend(self.fd()?, |fd| sockopt::tcp_nodelay(fd))
    }
}
