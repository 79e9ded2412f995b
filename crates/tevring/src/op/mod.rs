//! Completion operations: the kernel does the I/O, and the result is one more kind of event.
//!
//! Give one to [`Context::submit`](crate::Context::submit). Buffers move in, and come back with
//! the result. Errors are those of the plain system call. Every operation works on every back
//! end; [`SUPPORT`] says how each does without the ring.
//!
//! ```
//! use tevring::{Context, op};
//!
//! let ctx = Context::new()?;
//! let (left, right) = std::os::unix::net::UnixStream::pair()?;
//! let (left, right) = (ctx.descriptor(left), ctx.descriptor(right));
//! ctx.submit(op::Send::new(&left, "ping"), |_, (sent, _)| assert_eq!(sent.unwrap(), 4)).detach();
//! let receive = op::Recv::new(&right, Vec::with_capacity(64));
//! ctx.submit(receive, |_, (_, buffer)| assert_eq!(buffer, b"ping")).detach();
//! ctx.run()?;
//! assert_eq!(ctx.counters().handlers, 2);
//! # Ok::<(), std::io::Error>(())
//! ```

#![allow(unsafe_code)]

mod accept;
mod chain;
mod close;
mod custom;
pub(crate) mod env;
mod facts;
mod file_type;
mod fs;
pub(crate) mod internal;
mod message;
mod net;
pub(crate) mod op_impl;
pub(crate) mod open;
mod read;
mod recv_many;
mod splice;
mod stat;
mod transfer;
mod unblocking;
mod write;
mod xattr;

use std::io;

pub use crate::resource::buffer::{Sink, Source};
pub use crate::sys::address::Address;
pub use crate::sys::call::SystemCall;
pub use accept::{Accept, AcceptMany};
pub use chain::Chain;
pub use close::{Close, Install};
pub use custom::{Custom, Definition, RingRequest};
pub use facts::{Facts, Fallback};
pub use fs::{Fallocate, Fsync, Mkdir, Rename, Unlink};
pub use message::{Message, RecvMsg, SendMsg};
pub use net::{Connect, Recv, Send, Shutdown, Socket};
pub use open::Open;
pub(crate) use read::read_now;
pub use read::{Read, ReadVectored};
pub use recv_many::RecvMany;
pub use splice::Splice;
pub use stat::{Metadata, Statx};
pub use write::{Write, WriteVectored};
pub use xattr::{GetXattr, ListXattr, RemoveXattr, SetXattr};

use op_impl::OpImpl;

/// How many bytes moved, and the buffer.
pub type Done<B> = (io::Result<usize>, B);

/// An operation with one result. To define your own, see [`Definition`].
pub trait Operation: OpImpl + Sized {
    /// What its handler is given.
    type Output;

    #[doc(hidden)]
    fn into_output(self) -> Self::Output;

    /// Runs `next` after this one. If this one fails, `next` ends with `ECANCELED`.
    fn then<B: Operation>(self, next: B) -> Chain<Self, B> {
        Chain::new(self, next, false)
    }

    /// Runs `next` after this one, even if this one fails.
    fn then_always<B: Operation>(self, next: B) -> Chain<Self, B> {
        Chain::new(self, next, true)
    }
}

/// An operation that goes on giving results. It arms itself again whenever the kernel stops it.
pub trait Multishot: OpImpl + Sized {
    /// One result.
    type Item;

    #[doc(hidden)]
    fn next_shot(&mut self) -> Shot<Self::Item>;

    #[doc(hidden)]
    fn has_shot(&self) -> bool;

    /// Whether it has stopped until an item is taken.
    #[doc(hidden)]
    fn is_full(&self) -> bool {
        false
    }
}

/// One call of a [`Multishot`] operation's handler.
#[derive(Debug)]
#[non_exhaustive]
pub enum Shot<T> {
    /// A connection, or a buffer of data.
    Item(T),
    /// It is out of descriptors (`EMFILE`), table slots (`ENFILE`), buffers (`ENOBUFS`) or memory.
    /// Nothing is lost, and it goes on by itself when it can. This comes once for each shortage.
    Stalled(io::Error),
    /// The last call: `Ok` at the end of the stream, or `ECANCELED` after a cancel.
    End(io::Result<()>),
}

/// Every operation's facts.
///
/// ```
/// for facts in tevring::op::SUPPORT {
///     println!("{}: {}", facts.name(), facts.fallback());
/// }
/// ```
pub const SUPPORT: &[Facts] = &[
    net::SOCKET,
    net::CONNECT,
    accept::ACCEPT,
    accept::ACCEPT_MANY,
    net::RECV,
    recv_many::RECV_MANY,
    net::SEND,
    net::SEND_ZERO_COPY,
    message::SEND_MSG,
    message::RECV_MSG,
    net::SHUTDOWN,
    open::OPEN,
    open::OPEN_RESOLVING,
    close::CLOSE,
    close::INSTALL,
    read::READ,
    read::READ_VECTORED,
    write::WRITE,
    write::WRITE_VECTORED,
    fs::FSYNC,
    fs::FALLOCATE,
    stat::STATX,
    splice::SPLICE,
    fs::RENAME,
    fs::UNLINK,
    fs::MKDIR,
    xattr::GET_OF_PATH,
    xattr::GET_OF_FILE,
    xattr::SET_OF_PATH,
    xattr::SET_OF_FILE,
    xattr::LIST,
    xattr::REMOVE,
];
