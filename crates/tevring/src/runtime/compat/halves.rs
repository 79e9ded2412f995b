//! The I/O traits of a stream's halves. Each call is that of the borrowed stream.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::runtime::net::{tcp, unix};

/// Passes a trait's methods on to the stream.
macro_rules! forward {
    ($io:path: $($method:ident($($name:ident: $kind:ty)?) -> $output:ty;)*) => {$(
        #[inline]
        fn $method(self: Pin<&mut Self>, cx: &mut Context<'_> $(, $name: $kind)?) -> Poll<io::Result<$output>> {
            <_ as $io>::$method(Pin::new(&mut AsRef::as_ref(&*self)), cx $(, $name)?)
        }
    )*};
}

macro_rules! halves {
    ($($reader:ty, $writer:ty;)*) => {$(
        #[cfg(feature = "futures-io")]
        impl futures_io::AsyncRead for $reader {
            forward!(futures_io::AsyncRead: poll_read(buffer: &mut [u8]) -> usize;);
        }

        #[cfg(feature = "futures-io")]
        impl futures_io::AsyncWrite for $writer {
            forward! { futures_io::AsyncWrite:
                poll_write(bytes: &[u8]) -> usize;
                poll_write_vectored(slices: &[IoSlice<'_>]) -> usize;
                poll_flush() -> ();
                poll_close() -> ();
            }
        }

        #[cfg(feature = "tokio")]
        impl tokio::io::AsyncRead for $reader {
            forward!(tokio::io::AsyncRead: poll_read(buffer: &mut tokio::io::ReadBuf<'_>) -> (););
        }

        #[cfg(feature = "tokio")]
        impl tokio::io::AsyncWrite for $writer {
            forward! { tokio::io::AsyncWrite:
                poll_write(bytes: &[u8]) -> usize;
                poll_write_vectored(slices: &[IoSlice<'_>]) -> usize;
                poll_flush() -> ();
                poll_shutdown() -> ();
            }

            fn is_write_vectored(&self) -> bool {
                true
            }
        }
    )*};
}

halves! {
    tcp::ReadHalf<'_>, tcp::WriteHalf<'_>;
    tcp::OwnedReadHalf, tcp::OwnedWriteHalf;
    unix::ReadHalf<'_>, unix::WriteHalf<'_>;
    unix::OwnedReadHalf, unix::OwnedWriteHalf;
}
