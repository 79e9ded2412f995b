//! TCP listeners and streams.

use std::future::{poll_fn, ready};
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use super::calls::BoundStream;
use super::listener::{BoundListener, listener_methods};
use super::options::{tcp_options, ttl_options};
use super::stream_methods::stream_methods;
use super::{ToSocketAddrs, local_inet, peer_inet, resolve};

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
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    /// [`accept`](Self::accept), for a future that is written by hand.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let stream = TcpStream::from_descriptor(ready!(self.0.poll_accept(cx))?);
        // Unlike `peer_addr`, this still answers after a reset.
        let peer = crate::op::Address::of_peer(stream.fd()?.0.raw()).as_inet();
        Poll::Ready(Ok((stream, peer.unwrap_or((std::net::Ipv4Addr::UNSPECIFIED, 0).into()))))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_inet(self.fd()?)
    }

    ttl_options!();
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

    tcp_options!();
    ttl_options!();
}
