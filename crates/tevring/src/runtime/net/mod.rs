//! Sockets for tasks, named and behaving like std's.
//!
//! An idle connection holds no buffer. Dropping an accept or a read loses nothing: what had arrived
//! is there for the next call.
//!
//! A socket belongs to the context of the task that made it. Its methods take `&self`, so tasks
//! can share one through an `Rc` or an `Arc`. Sockets and their futures are `Send` and `Sync`, for
//! libraries that ask for it, but work only on that context's thread: elsewhere a call fails with
//! [`WrongThread`](crate::ErrorKind::WrongThread), and a drop leaves the closing to that thread.
//!
//! To read lines, switch on the `futures-io` feature and wrap `&stream` in the `BufReader` of
//! `futures-lite` or `futures`.
//!
//! ```
//! use tevring::net::{TcpListener, TcpStream};
//!
//! tevring::block_on(async {
//!     let listener = TcpListener::bind("127.0.0.1:0").await?;
//!     let client = TcpStream::connect(listener.local_addr()?).await?;
//!     let (server, _peer) = listener.accept().await?;
//!     client.write_all(b"ping").await?;
//!     let mut word = [0; 4];
//!     server.read_exact(&mut word).await?;
//!     assert_eq!(&word, b"ping");
//!     std::io::Result::Ok(())
//! })??;
//! # Ok::<(), std::io::Error>(())
//! ```

mod calls;
pub(super) mod copying;
mod datagram;
mod halves;
mod listener;
pub(super) mod moving;
mod options;
mod reading;
mod resolve;
mod send_file;
mod stream;
mod stream_methods;
pub mod tcp;
mod tcp_socket;
mod tcp_stream;
pub mod unix;
mod unix_stream;
mod writing;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

pub use datagram::{Batch, UdpSocket, UnixDatagram};
pub use listener::Incoming;
#[cfg(any(feature = "hyper", feature = "tokio"))]
pub(super) use reading::Target;
pub(super) use resolve::each as each_address;
pub use resolve::{ToSocketAddrs, lookup_host};
pub use tcp_socket::TcpSocket;
pub use tcp_stream::{TcpListener, TcpStream};
pub use unix_stream::{UnixListener, UnixStream};

use super::with_current;
use crate::op::{Address, Connect};
use crate::resource::descriptor::Descriptor;
use crate::sys::thread_bound::ThreadBound;

fn adopt(fd: impl Into<OwnedFd>) -> io::Result<Descriptor> {
    with_current(|ctx| ctx.descriptor(fd))
}

/// Runs a call that does not block on the socket's ordinary descriptor.
fn lend<T, E: Into<io::Error>>(
    fd: &Descriptor,
    call: impl FnOnce(BorrowedFd<'_>) -> Result<T, E>,
) -> io::Result<T> {
    fd.with_fd(call).ok_or(rustix::io::Errno::BADF)?.map_err(Into::into)
}

fn local_inet(fd: &Descriptor) -> io::Result<std::net::SocketAddr> {
    lend(fd, |fd| rustix::net::getsockname(fd)?.try_into())
}

fn peer_inet(fd: &Descriptor) -> io::Result<std::net::SocketAddr> {
    lend(fd, |fd| rustix::net::getpeername(fd)?.ok_or(rustix::io::Errno::NOTCONN)?.try_into())
}

fn pending_error(socket: BorrowedFd<'_>) -> io::Result<Option<io::Error>> {
    Ok(rustix::net::sockopt::socket_error(socket)?.err().map(Into::into))
}

/// A new stream socket, connected to `peer`.
async fn connect(peer: Address) -> io::Result<Descriptor> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
    let family = AddressFamily::from_raw(peer.family() as u16);
    connect_socket(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?, peer).await
}

async fn connect_socket(socket: OwnedFd, peer: Address) -> io::Result<Descriptor> {
    let socket = ThreadBound::new(adopt(socket)?);
    let connecting = super::task::run(Connect::new(socket.get()?, peer));
    connecting.await??;
    socket.into_inner()
}

/// Gives a socket back to std, once nothing is under way on it.
fn release<T: From<OwnedFd>>(fd: Descriptor) -> io::Result<T> {
    let busy = |_| {
        io::Error::new(
            io::ErrorKind::ResourceBusy,
            "the socket holds data that a dropped call received",
        )
    };
    fd.into_fd().map(T::from).map_err(busy)
}

/// The last field of a bound socket. Once the others have gone it has the ring let go of the
/// socket, whose address is then free at once, as with std.
struct Unbinding;

impl Drop for Unbinding {
    fn drop(&mut self) {
        crate::callback::current::with(crate::Context::collect_abandoned);
    }
}

/// The methods that every socket type has, given the place of its descriptor.
macro_rules! socket_methods {
    ($socket:ident, |$this:ident| $fd:expr) => {
        impl $socket {
            #[inline]
            fn fd(&self) -> io::Result<&crate::Descriptor> {
                let $this = self;
                $fd
            }

            /// Lends out the descriptor, for an option that has no method here.
            pub fn with_fd<T>(
                &self,
                work: impl FnOnce(std::os::fd::BorrowedFd<'_>) -> T,
            ) -> io::Result<T> {
                super::lend(self.fd()?, |fd| io::Result::Ok(work(fd)))
            }

            /// Takes the socket's pending error (`SO_ERROR`), even if reading ahead met it first.
            pub fn take_error(&self) -> io::Result<Option<io::Error>> {
                let fd = self.fd()?;
                match fd.0.unread.take_error() {
                    Some(errno) => Ok(Some(errno.into())),
                    None => super::lend(fd, super::pending_error),
                }
            }
        }

        impl std::fmt::Debug for $socket {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.fd() {
                    Ok(fd) => f.debug_tuple(stringify!($socket)).field(fd).finish(),
                    Err(_) => f.debug_tuple(stringify!($socket)).finish_non_exhaustive(),
                }
            }
        }
    };
}
use socket_methods;
