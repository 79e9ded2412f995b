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
mod close;
mod control;
mod custom;
pub(crate) mod env;
mod facts;
mod file_type;
mod fs;
pub(crate) mod internal;
mod message;
pub(crate) mod metadata;
mod multishot;
mod net;
pub(crate) mod on_thread;
pub(crate) mod op_impl;
pub(crate) mod open;
mod operation;
pub(crate) mod plan;
mod read;
pub(crate) mod recv_flagged;
mod recv_many;
mod recv_msg_many;
mod splice;
mod stat;
mod transfer;
mod unblocking;
pub(crate) mod whole_file;
mod write;
mod xattr;

pub use crate::resource::buffer::{Sink, Source};
pub use crate::sys::address::Address;
pub use crate::sys::call::SystemCall;
pub use accept::{Accept, AcceptMany};
pub use close::{Close, Install};
pub use custom::{Custom, Definition, RingRequest};
pub use facts::{Facts, Fallback};
pub use fs::{Fallocate, Fsync, Mkdir, Rename, Unlink};
pub use message::{Message, RecvMsg, SendMsg};
pub use metadata::Metadata;
pub use multishot::{Multishot, Shot};
pub use net::{Connect, Recv, Send, Shutdown, Socket};
pub use open::Open;
pub use operation::{Chain, Done, Operation};
pub(crate) use read::read_now;
pub use read::{Read, ReadVectored};
pub use recv_many::RecvMany;
pub use recv_msg_many::{Datagram, RecvMsgMany};
pub use splice::Splice;
pub use stat::Statx;
pub use write::{Write, WriteVectored};
pub(crate) use write::{WriteNow, write_now};
pub use xattr::{GetXattr, ListXattr, RemoveXattr, SetXattr};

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
    recv_msg_many::RECV_MSG_MANY,
    net::SHUTDOWN,
    open::OPEN,
    file_type::OPEN_RESOLVING,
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
