//! The two halves of a TCP or Unix stream.

use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::task::Wake;

use super::copying::Connection;

/// Shuts down the sending side, from any thread, once no piece of a write is under way.
pub(super) fn shut_down_after_writes(stream: Arc<impl Connection + Send + Sync + 'static>) {
    stream.stream().owner().run(move || {
        let shutdown = Arc::new(ShutdownOnDrop(Arc::downgrade(&stream)));
        if let Ok(stream) = stream.stream().get() {
            stream.output.wake_after_unfinished(&shutdown.into());
        }
    });
}

/// As a waker it lasts as long as a send does, so it needs no task, and no context to be running.
struct ShutdownOnDrop<S: Connection>(Weak<S>);

impl<S: Connection> Wake for ShutdownOnDrop<S> {
    fn wake(self: Arc<Self>) {}
}

impl<S: Connection> Drop for ShutdownOnDrop<S> {
    fn drop(&mut self) {
        if let Some(stream) = self.0.upgrade() {
            _ = stream.stream().get().and_then(|stream| stream.shut_down_now(Shutdown::Write));
        }
    }
}

/// Declares the halves of `$stream`, and gives it the methods that make them.
macro_rules! halves {
    ($stream:ident, $address:ty) => {
        /// The receiving side of a stream, from its `split`.
        #[derive(Debug)]
        pub struct ReadHalf<'a>(&'a $stream);

        /// The sending side of a stream, from its `split`. Dropping it does nothing.
        #[derive(Debug)]
        pub struct WriteHalf<'a>(&'a $stream);

        /// The receiving side of a stream, from its `into_split`.
        #[derive(Debug)]
        pub struct OwnedReadHalf(Arc<$stream>);

        /// The sending side of a stream, from its `into_split`.
        ///
        /// Dropping it shuts that side down, after what has been written. In a forked child it does
        /// not, since the connection is the parent's too.
        pub struct OwnedWriteHalf(Arc<$stream>, Option<crate::sys::fork::Process>);

        /// Two halves that are not of one stream, given back by `reunite`.
        #[derive(Debug)]
        pub struct ReuniteError(pub OwnedReadHalf, pub OwnedWriteHalf);

        impl $stream {
            /// Lends out its two sides, for code that wants a reader and a writer.
            pub fn split(&mut self) -> (ReadHalf<'_>, WriteHalf<'_>) {
                (ReadHalf(self), WriteHalf(self))
            }

            /// Gives its two sides owners of their own, such as two tasks of its context. It closes
            /// when both are dropped.
            pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
                let (stream, process) = (Arc::new(self), crate::sys::fork::Process::current());
                (OwnedReadHalf(stream.clone()), OwnedWriteHalf(stream, Some(process)))
            }
        }

        impl OwnedReadHalf {
            /// Gives the stream back, if `other` is its other half.
            pub fn reunite(self, other: OwnedWriteHalf) -> Result<$stream, ReuniteError> {
                if !Arc::ptr_eq(&self.0, &other.0) {
                    return Err(ReuniteError(self, other));
                }
                other.forget();
                Ok(Arc::into_inner(self.0).expect("a stream has only two halves"))
            }
        }

        impl OwnedWriteHalf {
            /// Gives the stream back, if `other` is its other half.
            pub fn reunite(self, other: OwnedReadHalf) -> Result<$stream, ReuniteError> {
                other.reunite(self)
            }

            /// Drops it without a shutdown.
            pub fn forget(mut self) {
                self.1 = None;
            }
        }

        impl Drop for OwnedWriteHalf {
            fn drop(&mut self) {
                if self.1.is_some_and(|process| process.is_current()) {
                    super::halves::shut_down_after_writes(self.0.clone());
                }
            }
        }

        impl std::fmt::Debug for OwnedWriteHalf {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple("OwnedWriteHalf").field(&self.0).finish()
            }
        }

        impl std::fmt::Display for ReuniteError {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("the halves belong to two different streams")
            }
        }

        impl std::error::Error for ReuniteError {}

        super::halves::halves!(@read ReadHalf<'_>, OwnedReadHalf);
        super::halves::halves!(@write WriteHalf<'_>, OwnedWriteHalf);
        super::halves::halves!(@all $stream, $address: ReadHalf<'_>, OwnedReadHalf, WriteHalf<'_>, OwnedWriteHalf);
    };

    (@read $($half:ty),*) => {$(
        impl $half {
            /// Reads without taking, as the stream's `peek` does.
            pub async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.peek(buffer).await
            }

            /// Waits until `try_read` has something to give.
            pub async fn readable(&self) -> io::Result<()> {
                self.0.readable().await
            }

            /// Reads without waiting, as the stream's `try_read` does.
            pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.try_read(buffer)
            }
        }
    )*};

    (@write $($half:ty),*) => {$(
        impl $half {
            /// Waits for earlier writes, and until the socket has room or has failed.
            pub async fn writable(&self) -> io::Result<()> {
                self.0.writable().await
            }

            /// Writes without waiting, as the stream's `try_write` does.
            pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
                self.0.try_write(bytes)
            }

            /// Like `try_write`, from several slices in turn.
            pub fn try_write_vectored(&self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
                self.0.try_write_vectored(slices)
            }
        }
    )*};

    (@all $stream:ident, $address:ty: $($half:ty),*) => {$(
        impl $half {
            /// This end's address.
            pub fn local_addr(&self) -> io::Result<$address> {
                self.0.local_addr()
            }

            /// The other end's address.
            pub fn peer_addr(&self) -> io::Result<$address> {
                self.0.peer_addr()
            }
        }

        impl AsRef<$stream> for $half {
            #[inline]
            fn as_ref(&self) -> &$stream {
                &self.0
            }
        }

        impl super::copying::Connection for $half {}

        impl super::copying::Sealed for $half {
            #[inline]
            fn stream(&self) -> &super::calls::BoundStream {
                &self.0.0
            }
        }
    )*};
}
pub(super) use halves;
