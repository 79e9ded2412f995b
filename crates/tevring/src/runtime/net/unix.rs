//! The halves of a [`UnixStream`], which work as [TCP's](super::tcp) do, and its peer's credentials.

use std::io;
#[doc(no_inline)]
pub use std::os::unix::net::SocketAddr;
use std::sync::Arc;

pub use super::unix_stream::UCred;
use super::unix_stream::UnixStream;

super::halves::halves!(UnixStream, SocketAddr);
