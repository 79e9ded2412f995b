//! Moving a stream to another context.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::calls::BoundStream;
use super::stream::Stream;
use super::tcp_stream::TcpStream;
use super::unix_stream::UnixStream;

/// A stream that can be [handed](crate::cores::Core::hand_over) to another core: a [`TcpStream`] or a
/// [`UnixStream`]. One that has been split must be reunited first.
pub trait Movable: Sealed + 'static {}

pub trait Sealed: Sized {
    fn into_stream(self) -> BoundStream;
    fn from_stream(stream: BoundStream) -> Self;
}

macro_rules! movable {
    ($($stream:ty),*) => {$(
        impl Movable for $stream {}

        impl Sealed for $stream {
            fn into_stream(self) -> BoundStream {
                self.0
            }

            fn from_stream(stream: BoundStream) -> Self {
                Self(stream)
            }
        }
    )*};
}

movable!(TcpStream, UnixStream);

/// A stream that belongs to no context, with all that its last one had taken from the kernel.
pub(in crate::runtime) struct Detached {
    socket: OwnedFd,
    unread: Vec<u8>,
    /// What broke the connection. It is reported after the bytes.
    error: Option<Errno>,
}

impl Detached {
    pub(in crate::runtime) async fn new(stream: impl Movable) -> io::Result<Self> {
        let stream = stream.into_stream();
        let unflushed = match stream.flush().await {
            Ok(()) => None,
            Err(error) => Some(Errno::from_io_error(&error).ok_or(error)?),
        };
        let Stream { input, output, fd } = stream.into_inner()?;
        output.collect();
        let unread = input.collect(&fd)?;
        let error = fd.0.unread.take_error().or(unflushed);
        Ok(Self { socket: super::release(fd)?, unread, error })
    }

    /// Gives it to the calling task's context.
    pub(in crate::runtime) fn attach<S: Movable>(self) -> io::Result<S> {
        let stream = Stream::new(super::adopt(self.socket)?);
        stream.input.put_back(&self.unread);
        self.error.into_iter().for_each(|error| stream.fd.0.unread.put_back_error(error));
        Ok(S::from_stream(BoundStream::new(stream)))
    }
}
