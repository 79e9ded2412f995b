//! Unix stream sockets.

use std::future::poll_fn;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::task::{Context, Poll, ready};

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
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    /// [`accept`](Self::accept), for a future that is written by hand.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(UnixStream, SocketAddr)>> {
        let stream = UnixStream::from_descriptor(ready!(self.0.poll_accept(cx))?);
        // std takes the empty path for an unnamed socket.
        let peer = stream.peer_addr().or_else(|_| SocketAddr::from_pathname(""))?;
        Poll::Ready(Ok((stream, peer)))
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

    /// Who the other end was when it connected, listened or made the pair.
    ///
    /// ```
    /// let peer = tevring::block_on(async { tevring::net::UnixStream::pair()?.0.peer_cred() })??;
    /// assert_eq!(peer.pid(), Some(std::process::id() as i32));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "SO_PEERCRED")]
    pub fn peer_cred(&self) -> io::Result<UCred> {
        let (pid, uid, gid) = lend(self.fd()?, crate::sys::call::peer_credentials)?;
        Ok(UCred { pid, uid, gid })
    }
}

/// A peer's credentials, from [`UnixStream::peer_cred`].
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct UCred {
    pid: i32,
    uid: u32,
    gid: u32,
}

impl UCred {
    /// Its effective user.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// Its effective group.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// Its process, unless that is outside this one's PID namespace.
    pub fn pid(&self) -> Option<i32> {
        Some(self.pid).filter(|&pid| pid != 0)
    }
}
