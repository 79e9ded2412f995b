//! A TCP socket that is set up before it listens or connects.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

use super::options::{as_int, options, tcp_options};
use super::tcp_stream::{TcpListener, TcpStream};
use crate::runtime::turns::allowance;
use crate::sys::SysResult;

/// A TCP socket that has yet to listen or connect, for options that must be set before that.
///
/// Until then it belongs to no context, so any thread may use it. Unlike [`TcpListener::bind`], it
/// does not set `SO_REUSEADDR` by itself.
///
/// ```
/// use tevring::net::TcpSocket;
///
/// tevring::block_on(async {
///     let socket = TcpSocket::new_v4()?;
///     socket.set_reuseport(true)?;
///     socket.bind(([127, 0, 0, 1], 0).into())?;
///     let listener = socket.listen(1024)?;
///
///     let socket = TcpSocket::new_v4()?;
///     socket.set_keepalive(true)?;
///     let client = socket.connect(listener.local_addr()?).await?;
///     assert_eq!(listener.accept().await?.1, client.local_addr()?);
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct TcpSocket(OwnedFd);

impl TcpSocket {
    /// A socket for IPv4.
    pub fn new_v4() -> io::Result<Self> {
        Self::new(AddressFamily::INET)
    }

    /// A socket for IPv6.
    pub fn new_v6() -> io::Result<Self> {
        Self::new(AddressFamily::INET6)
    }

    fn new(family: AddressFamily) -> io::Result<Self> {
        Ok(Self(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?))
    }

    /// Takes over a socket that is not connected, blocking or not, such as one from `socket2`.
    pub fn from_std_stream(socket: std::net::TcpStream) -> Self {
        Self(socket.into())
    }

    fn with_fd<T>(&self, work: impl FnOnce(BorrowedFd<'_>) -> T) -> io::Result<T> {
        Ok(work(self.as_fd()))
    }

    options! {
        /// Lets it bind to a port that connections of an earlier socket still hold.
        "SO_REUSEADDR", reuseaddr, set_reuseaddr(reuseaddr: bool) =
            sockopt::socket_reuseaddr, sockopt::set_socket_reuseaddr;
        /// Lets several sockets listen on one port. The kernel shares the connections out.
        "SO_REUSEPORT", reuseport, set_reuseport(reuseport: bool) =
            sockopt::socket_reuseport, sockopt::set_socket_reuseport;
        /// Has the kernel probe an idle connection, so that a peer that has vanished is noticed.
        "SO_KEEPALIVE", keepalive, set_keepalive(keepalive: bool) =
            sockopt::socket_keepalive, sockopt::set_socket_keepalive;
        /// Sizes the kernel's buffer for sending. Linux limits the value, and then doubles it.
        "SO_SNDBUF", send_buffer_size, set_send_buffer_size(size: u32) =
            send_buffer_size, set_send_buffer_size;
        /// Sizes the kernel's buffer for receiving. Linux limits the value, and then doubles it.
        "SO_RCVBUF", recv_buffer_size, set_recv_buffer_size(size: u32) =
            recv_buffer_size, set_recv_buffer_size;
    }

    tcp_options!();

    /// Takes the socket's pending error (`SO_ERROR`).
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        super::pending_error(self.as_fd())
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(rustix::net::getsockname(self)?.try_into()?)
    }

    /// Gives it the address to listen on, or to connect from.
    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        Ok(rustix::net::bind(self, &address)?)
    }

    /// Listens, in the calling task's context. Up to `backlog` clients wait in the kernel, within
    /// `net.core.somaxconn`, besides the 64 that a listener accepts ahead.
    pub fn listen(self, backlog: u32) -> io::Result<TcpListener> {
        rustix::net::listen(&self, as_int(backlog))?;
        TcpListener::from_std(self.0.into())
    }

    /// Connects to `peer`, in the calling task's context.
    pub async fn connect(self, peer: SocketAddr) -> io::Result<TcpStream> {
        allowance().await;
        super::connect_socket(self.0, peer.into()).await.map(TcpStream::from_descriptor)
    }
}

fn send_buffer_size(socket: BorrowedFd<'_>) -> SysResult<u32> {
    sockopt::socket_send_buffer_size(socket).map(|size| size as u32)
}

fn set_send_buffer_size(socket: BorrowedFd<'_>, size: u32) -> SysResult<()> {
    sockopt::set_socket_send_buffer_size(socket, as_int(size) as usize)
}

fn recv_buffer_size(socket: BorrowedFd<'_>) -> SysResult<u32> {
    sockopt::socket_recv_buffer_size(socket).map(|size| size as u32)
}

fn set_recv_buffer_size(socket: BorrowedFd<'_>, size: u32) -> SysResult<()> {
    sockopt::set_socket_recv_buffer_size(socket, as_int(size) as usize)
}

impl AsFd for TcpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for TcpSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl IntoRawFd for TcpSocket {
    fn into_raw_fd(self) -> RawFd {
        self.0.into_raw_fd()
    }
}
