//! UDP and Unix datagram sockets.

mod ahead;
mod batch;
mod runs;
mod socket;
mod udp_options;

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net;
use std::path::Path;

pub use batch::Batch;
use socket::{BoundSocket, Socket};

use super::{ToSocketAddrs, local_inet, peer_inet, resolve, socket_methods, unix_stream};
use crate::op::{Address, Connect};
use crate::runtime::task::run;
use crate::runtime::turns::allowance;
use crate::sys::address::as_std_socket;
use crate::sys::datagrams;

macro_rules! datagram_methods {
    ($socket:ident, $std:ty, $is_udp:literal) => {
        socket_methods!($socket, |this| this.0.get().map(Socket::exposed));

        impl $socket {
            /// Takes over a socket of std's, blocking or not.
            pub fn from_std(socket: $std) -> io::Result<Self> {
                super::adopt(socket).map(|fd| Self(BoundSocket::new(Socket::new(fd, $is_udp))))
            }

            /// Gives the socket back to std. It comes with any datagrams that had been received
            /// ahead, in order, and their senders.
            pub fn into_std(self) -> io::Result<($std, Vec<(Vec<u8>, Address)>)> {
                let socket = self.0.into_inner()?;
                drop(socket.unbinding);
                let next = || socket.ahead.pop(|bytes, from| (bytes.to_vec(), *from));
                let ahead = std::iter::from_fn(next).collect();
                // An error that a dropped send had taken must not keep the socket from std.
                socket.fd.0.unread.clear();
                Ok((super::release(socket.fd)?, ahead))
            }

            /// Sends a datagram to the connected peer.
            pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
                self.0.send(bytes, Address::default()).await
            }

            /// Receives a datagram. What does not fit in `buffer` is discarded.
            pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.receive(buffer).await.map(|(count, _)| count)
            }
        }
    };
}

#[inline]
fn with_inet((count, from): (usize, Address)) -> io::Result<(usize, SocketAddr)> {
    Ok((count, from.as_inet().ok_or(io::ErrorKind::InvalidInput)?))
}

/// A UDP socket.
///
/// While datagrams come faster than they are read, it receives up to 32 of them at a time. Those go
/// to its next receives or to [`into_std`](Self::into_std); a duplicate of the socket does not see them.
pub struct UdpSocket(BoundSocket);

datagram_methods!(UdpSocket, std::net::UdpSocket, true);

impl UdpSocket {
    /// Binds to the first of the addresses that works.
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::from_std(
            resolve::each(address, |address| ready(std::net::UdpSocket::bind(address))).await?,
        )
    }

    /// Sets the only peer that it sends to by default, and receives from.
    pub async fn connect(&self, address: impl ToSocketAddrs) -> io::Result<()> {
        let connect = |address| async move {
            let socket = self.0.get()?;
            socket.runs.note_connect();
            let connecting = run(Connect::new(&socket.fd, address));
            connecting.await?
        };
        resolve::each(address, connect).await
    }

    /// Sends a datagram to `peer`. For a name, see [`send_to_host`](Self::send_to_host).
    pub async fn send_to(&self, bytes: &[u8], peer: SocketAddr) -> io::Result<usize> {
        self.0.send(bytes, peer.into()).await
    }

    /// Like [`UdpSocket::recv`], with the sender.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        with_inet(self.0.receive(buffer).await?)
    }

    /// Sends a datagram to the first of a host's addresses that is of a family the socket can reach.
    ///
    /// Each call looks the name up, so for many datagrams use [`lookup_host`](super::lookup_host) once.
    ///
    /// ```
    /// tevring::block_on(async {
    ///     let socket = tevring::net::UdpSocket::bind("127.0.0.1:0").await?;
    ///     socket.send_to_host(b"ping", ("localhost", socket.local_addr()?.port())).await?;
    ///     assert_eq!(socket.peek_from(&mut [0; 2]).await?, (2, socket.local_addr()?));
    ///     assert_eq!(socket.recv(&mut [0; 16]).await?, 4);
    ///     std::io::Result::Ok(())
    /// })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn send_to_host(&self, bytes: &[u8], host: impl ToSocketAddrs) -> io::Result<usize> {
        let mut failure = None;
        for peer in resolve::addresses(host).await? {
            match self.send_to(bytes, peer).await {
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
                    failure = Some(error)
                }
                result => return result,
            }
        }
        Err(failure.unwrap_or_else(resolve::no_address))
    }

    /// Like [`UdpSocket::recv`], but the whole datagram stays for the next call.
    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.peek(buffer).await.map(|(count, _)| count)
    }

    /// Like [`UdpSocket::peek`], with the sender.
    pub async fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        with_inet(self.0.peek(buffer).await?)
    }

    /// Waits for a datagram, which stays for the next call, and gives its sender.
    pub async fn peek_sender(&self) -> io::Result<SocketAddr> {
        self.peek_from(&mut []).await.map(|(_, sender)| sender)
    }

    /// Waits until [`try_recv`](Self::try_recv) has a datagram or an error to give.
    pub async fn readable(&self) -> io::Result<()> {
        self.0.readable().await
    }

    /// Like [`UdpSocket::recv`], but fails with `WouldBlock` in place of waiting.
    pub fn try_recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.get()?.try_receive(buffer).map(|(count, _)| count)
    }

    /// Like [`UdpSocket::try_recv`], with the sender.
    pub fn try_recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        with_inet(self.0.get()?.try_receive(buffer)?)
    }

    /// Waits until the socket has room for a datagram, or an error to give.
    pub async fn writable(&self) -> io::Result<()> {
        self.0.writable().await
    }

    /// Like [`UdpSocket::send`], but fails with `WouldBlock` in place of waiting.
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get()?.try_send(bytes, Address::default())
    }

    /// Like [`UdpSocket::try_send`], to `peer`.
    pub fn try_send_to(&self, bytes: &[u8], peer: SocketAddr) -> io::Result<usize> {
        self.0.get()?.try_send(bytes, peer.into())
    }

    /// Empties `batch`, waits for a datagram, and fills the batch with those that are at hand, with
    /// their senders. Returns how many that is. What does not fit the batch's size is discarded.
    ///
    /// ```
    /// use tevring::net::{Batch, UdpSocket};
    ///
    /// tevring::block_on(async {
    ///     let socket = UdpSocket::bind("127.0.0.1:0").await?;
    ///     socket.send_to(b"ping", socket.local_addr()?).await?;
    ///     let mut batch = Batch::new(64, 2048);
    ///     assert_eq!(socket.recv_batch(&mut batch).await?, 1);
    ///     assert_eq!(batch.pop(), Some((&b"ping"[..], socket.local_addr()?)));
    ///     std::io::Result::Ok(())
    /// })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn recv_batch(&self, batch: &mut Batch) -> io::Result<usize> {
        batch.receive(&self.0).await
    }

    /// Sends the datagrams of `batch` in order, and removes each once the kernel has it.
    ///
    /// So if the future is dropped, the batch holds exactly those that were not sent. After an error
    /// it starts with the one that met it: send again, or [`pop`](Batch::pop) that one first.
    ///
    /// Neighbours of one size for one peer cross the network stack together, where the kernel has
    /// [`UdpSegment`](crate::Feature::UdpSegment). They arrive as separate datagrams.
    ///
    /// ```
    /// use tevring::net::{Batch, UdpSocket};
    ///
    /// tevring::block_on(async {
    ///     let socket = UdpSocket::bind("127.0.0.1:0").await?;
    ///     let mut batch = Batch::new(8, 1200);
    ///     while batch.push(&[7; 1200], socket.local_addr()?) {}
    ///     socket.send_batch(&mut batch).await?;
    ///     assert!(batch.is_empty());
    ///     assert_eq!(socket.recv(&mut [0; 9600]).await?, 1200);
    ///     std::io::Result::Ok(())
    /// })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn send_batch(&self, batch: &mut Batch) -> io::Result<()> {
        batch.send(&self.0).await
    }

    /// Lets the kernel join a sender's datagrams on their way in (GRO), which makes bulk transfers
    /// cheaper. Receives still give each one separately. False before Linux 5.0.
    ///
    /// It stays on, also after [`into_std`](Self::into_std), and plain system calls then see joined
    /// datagrams. So call it before the socket is duplicated or inherited, and receive only through
    /// this type.
    ///
    /// ```
    /// tevring::block_on(async { tevring::net::UdpSocket::bind("127.0.0.1:0").await?.enable_gro() })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "UDP_GRO")]
    pub fn enable_gro(&self) -> io::Result<bool> {
        super::lend(self.fd()?, datagrams::enable_gro)
    }

    /// This socket's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_inet(&self.0.get()?.fd)
    }

    /// The connected peer's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        peer_inet(&self.0.get()?.fd)
    }
}

/// A Unix datagram socket.
///
/// Wherever it takes a path, `"\0name"` is a name in the abstract name space.
pub struct UnixDatagram(BoundSocket);

datagram_methods!(UnixDatagram, net::UnixDatagram, false);

impl UnixDatagram {
    /// Binds to `path`, which must not exist yet.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_std(net::UnixDatagram::bind_addr(&unix_stream::std_address(path.as_ref())?)?)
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
        let peer = unix_stream::std_address(path.as_ref())?;
        super::lend(&self.0.get()?.fd, |fd| as_std_socket(fd, |socket| socket.connect_addr(&peer)))
    }

    /// Sends a datagram to the socket at `path`.
    pub async fn send_to(&self, bytes: &[u8], path: impl AsRef<Path>) -> io::Result<usize> {
        let peer = unix_stream::address(path.as_ref());
        if peer.is_err() {
            allowance().await;
        }
        self.0.send(bytes, peer?).await
    }

    /// Like [`UnixDatagram::recv`], with the sender.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, Address)> {
        self.0.receive(buffer).await
    }

    /// This socket's address.
    pub fn local_addr(&self) -> io::Result<net::SocketAddr> {
        unix_stream::local_address(&self.0.get()?.fd)
    }

    /// The connected peer's address.
    pub fn peer_addr(&self) -> io::Result<net::SocketAddr> {
        unix_stream::peer_address(&self.0.get()?.fd)
    }
}
