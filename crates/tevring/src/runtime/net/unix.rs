//! Unix stream sockets.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use rustix::net::{SocketAddrAny, SocketAddrUnix, getpeername, getsockname};

use super::lend;
use super::listener::{Listener, listener_methods};
use super::stream::{Stream, stream_methods};
use crate::op::Address;

fn to_std(address: Option<SocketAddrAny>) -> io::Result<SocketAddr> {
    // rustix would read the bare family of an unnamed socket as an empty abstract name.
    let named =
        address.filter(|address| address.addr_len() as usize > size_of::<libc::sa_family_t>());
    let address = named.and_then(|address| SocketAddrUnix::try_from(address).ok());
    match address.as_ref().map(|address| (address.abstract_name(), address.path_bytes())) {
        Some((Some(name), _)) => SocketAddr::from_abstract_name(name),
        Some((None, Some(path))) => SocketAddr::from_pathname(
            <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path),
        ),
        // std takes the empty path for an unnamed socket.
        _ => SocketAddr::from_pathname(""),
    }
}

pub(super) fn local_address(fd: &crate::Descriptor) -> io::Result<SocketAddr> {
    to_std(Some(lend(fd, |fd| getsockname(fd))?))
}

pub(super) fn peer_address(fd: &crate::Descriptor) -> io::Result<SocketAddr> {
    to_std(lend(fd, |fd| getpeername(fd))?)
}

/// A Unix socket that listens for connections.
pub struct UnixListener(Listener);

listener_methods!(UnixListener, net::UnixListener, UnixStream, net::UnixStream);

impl UnixListener {
    /// Listens at `path`, which must not exist yet.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_std(net::UnixListener::bind(path)?)
    }

    /// Waits for a connection, as [`TcpListener::accept`](super::TcpListener::accept) does.
    pub async fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let stream = UnixStream::from_descriptor(self.0.accept().await?);
        let peer = stream.peer_addr().or_else(|_| to_std(None))?;
        Ok((stream, peer))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_address(&self.0.fd)
    }
}

/// A Unix stream connection.
pub struct UnixStream(pub(in crate::runtime) Stream);

stream_methods!(UnixStream, net::UnixStream);

impl UnixStream {
    /// Connects to the listener at `path`.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        super::connect(Address::unix(path)?).await.map(Self::from_descriptor)
    }

    /// Two streams that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (first, second) = net::UnixStream::pair()?;
        Ok((Self::from_std(first)?, Self::from_std(second)?))
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_address(&self.0.fd)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        peer_address(&self.0.fd)
    }
}
