//! UDP and Unix datagram sockets.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net;
use std::path::Path;

use super::{ToSocketAddrs, Unbinding, local_inet, peer_inet, resolve, socket_methods, unix};
use crate::op::{Address, Connect, RecvMsg, SendMsg};
use crate::resource::buffer::{BounceBuffer, Bytes};
use crate::resource::descriptor::Descriptor;
use crate::resource::unread::Received;
use crate::runtime::buffers;
use crate::runtime::task::run;
use crate::runtime::turns::allowance;
use crate::sys::address::as_std_socket;

/// Room for any UDP datagram, and for any Unix one that a default send buffer allows. A receive that
/// is dropped must not have cut one down to the size of its own buffer: the next call's may be larger.
const LEAST_ROOM: usize = 256 << 10;

async fn send(socket: &Descriptor, bytes: &[u8], peer: Address) -> io::Result<usize> {
    run(SendMsg::new(socket, BounceBuffer::copy_of(bytes)).to(peer)).await?.0
}

async fn receive(socket: &Descriptor, target: &mut [u8]) -> io::Result<(usize, Address)> {
    loop {
        let receive = RecvMsg::new(socket, BounceBuffer::with_room(target.len().max(LEAST_ROOM)));
        let (message, buffer) = run(receive.giving_way()).await?;
        match message {
            Ok(message) => return Ok((buffers::deliver(buffer.bytes(), target), message.from)),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            // This future was not polled, so its datagram was left for others. Taking what is
            // left at once keeps one that is seldom polled from missing its turn each time.
            Err(_) => {
                if let Some(kept) = socket.0.unread.take_data(target.len(), || true) {
                    let Received { bytes, from, .. } = kept?;
                    return Ok((buffers::deliver(&bytes, target), *from.unwrap_or_default()));
                }
            }
        }
    }
}

fn received_ahead(socket: &Descriptor) -> Vec<(Vec<u8>, Address)> {
    let kept = std::iter::from_fn(|| socket.0.unread.take_data(usize::MAX, || true)).flatten();
    kept.map(|datagram| (datagram.bytes, datagram.from.map(|from| *from).unwrap_or_default()))
        .collect()
}

macro_rules! datagram_methods {
    ($socket:ident, $std:ty) => {
        socket_methods!($socket, |this| &this.0);

        impl $socket {
            /// Takes over a socket of std's, blocking or not.
            pub fn from_std(socket: $std) -> io::Result<Self> {
                super::adopt(socket).map(|fd| Self(fd, Unbinding))
            }

            /// Gives the socket back to std. It comes with any datagram that a dropped receive had
            /// taken, and its sender.
            pub fn into_std(self) -> io::Result<($std, Vec<(Vec<u8>, Address)>)> {
                drop(self.1);
                let ahead = received_ahead(&self.0);
                Ok((super::release(self.0)?, ahead))
            }

            /// Sends a datagram to the connected peer.
            pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
                send(&self.0, bytes, Address::default()).await
            }

            /// Receives a datagram. What does not fit in `buffer` is discarded.
            pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
                receive(&self.0, buffer).await.map(|(count, _)| count)
            }
        }
    };
}

/// A UDP socket.
pub struct UdpSocket(Descriptor, Unbinding);

datagram_methods!(UdpSocket, std::net::UdpSocket);

impl UdpSocket {
    /// Binds to the first of the addresses that works.
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::from_std(
            resolve::each(address, async |address| std::net::UdpSocket::bind(address)).await?,
        )
    }

    /// Sets the only peer that it sends to by default, and receives from.
    pub async fn connect(&self, address: impl ToSocketAddrs) -> io::Result<()> {
        resolve::each(address, async |address| run(Connect::new(&self.0, address)).await?).await
    }

    /// Sends a datagram to `peer`.
    pub async fn send_to(&self, bytes: &[u8], peer: SocketAddr) -> io::Result<usize> {
        send(&self.0, bytes, peer.into()).await
    }

    /// Like [`UdpSocket::recv`], with the sender.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let (count, from) = receive(&self.0, buffer).await?;
        Ok((count, from.as_inet().ok_or(io::ErrorKind::InvalidInput)?))
    }

    /// This socket's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_inet(&self.0)
    }

    /// The connected peer's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        peer_inet(&self.0)
    }
}

/// A Unix datagram socket.
///
/// Wherever it takes a path, `"\0name"` is a name in the abstract name space.
pub struct UnixDatagram(Descriptor, Unbinding);

datagram_methods!(UnixDatagram, net::UnixDatagram);

impl UnixDatagram {
    /// Binds to `path`, which must not exist yet.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_std(net::UnixDatagram::bind_addr(&unix::std_address(path.as_ref())?)?)
    }

    /// A socket with no address.
    pub fn unbound() -> io::Result<Self> {
        Self::from_std(net::UnixDatagram::unbound()?)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (first, second) = net::UnixDatagram::pair()?;
        Ok((Self::from_std(first)?, Self::from_std(second)?))
    }

    /// Sets the peer that it sends to by default.
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let peer = unix::std_address(path.as_ref())?;
        super::lend(&self.0, |fd| as_std_socket(fd, |socket| socket.connect_addr(&peer)))
    }

    /// Sends a datagram to the socket at `path`.
    pub async fn send_to(&self, bytes: &[u8], path: impl AsRef<Path>) -> io::Result<usize> {
        let peer = unix::address(path.as_ref());
        if peer.is_err() {
            allowance().await;
        }
        send(&self.0, bytes, peer?).await
    }

    /// Like [`UnixDatagram::recv`], with the sender.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, Address)> {
        receive(&self.0, buffer).await
    }

    /// This socket's address.
    pub fn local_addr(&self) -> io::Result<net::SocketAddr> {
        unix::local_address(&self.0)
    }

    /// The connected peer's address.
    pub fn peer_addr(&self) -> io::Result<net::SocketAddr> {
        unix::peer_address(&self.0)
    }
}
