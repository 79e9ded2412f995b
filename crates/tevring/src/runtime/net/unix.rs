//! Unix stream sockets.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use super::calls::BoundStream;
use super::lend;
use super::listener::{BoundListener, listener_methods};
use super::stream_methods::stream_methods;
use crate::op::Address;
use crate::runtime::turns::allowance;
use crate::sys::address::as_std_socket;

fn abstract_name(path: &Path) -> Option<&[u8]> {
    path.as_os_str().as_bytes().strip_prefix(&[0])
}

/// What a caller's path means: after a leading NUL it is an abstract name.
pub(super) fn address(path: &Path) -> io::Result<Address> {
    abstract_name(path).map_or_else(|| Address::unix(path), Address::unix_abstract)
}

/// The same as [`address`], for std's calls.
pub(super) fn std_address(path: &Path) -> io::Result<SocketAddr> {
    abstract_name(path)
        .map_or_else(|| SocketAddr::from_pathname(path), SocketAddr::from_abstract_name)
}

pub(super) fn local_address(fd: &crate::Descriptor) -> io::Result<SocketAddr> {
    lend(fd, |fd| as_std_socket(fd, net::UnixDatagram::local_addr))
}

pub(super) fn peer_address(fd: &crate::Descriptor) -> io::Result<SocketAddr> {
    lend(fd, |fd| as_std_socket(fd, net::UnixDatagram::peer_addr))
}

/// A Unix socket that listens for connections.
pub struct UnixListener(BoundListener);

listener_methods!(UnixListener, net::UnixListener, UnixStream, net::UnixStream);

impl UnixListener {
    /// Listens at `path`, which must not exist yet. `"\0name"` is a name in the abstract name space.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_std(net::UnixListener::bind_addr(&std_address(path.as_ref())?)?)
    }

    /// Waits for a connection, as [`TcpListener::accept`](super::TcpListener::accept) does.
    pub async fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let stream = UnixStream::from_descriptor(self.0.accept().await?);
        // std takes the empty path for an unnamed socket.
        let peer = stream.peer_addr().or_else(|_| SocketAddr::from_pathname(""))?;
        Ok((stream, peer))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_address(self.fd()?)
    }
}

/// A Unix stream connection.
pub struct UnixStream(pub(in crate::runtime) BoundStream);

stream_methods!(UnixStream, net::UnixStream);

impl UnixStream {
    /// Connects to the listener at `path`, or at the abstract name `"\0name"`.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        allowance().await;
        super::connect(address(path.as_ref())?).await.map(Self::from_descriptor)
    }

    /// Two streams that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (first, second) = net::UnixStream::pair()?;
        Ok((Self::from_std(first)?, Self::from_std(second)?))
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        local_address(self.fd()?)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        peer_address(self.fd()?)
    }
}
