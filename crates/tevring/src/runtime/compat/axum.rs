//! Listeners for `axum::serve`.

use std::io;
use std::time::Duration;

use axum::serve::Listener;

use crate::runtime::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use crate::runtime::time::sleep;

/// So that a listener that keeps failing, as after a shutdown, does not spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// axum has no way to hear of an error. The kernel's pass, but a misuse would be a silent hang.
async fn recover(error: io::Error) {
    assert!(error.raw_os_error().is_some(), "axum cannot accept connections: {error}");
    sleep(PAUSE_AFTER_ERROR).await;
}

macro_rules! listeners {
    ($($listener:ty: $stream:ty, $address:ty;)*) => {$(
        /// An error of the kernel's is waited out. On the wrong thread, or with no context, it panics.
        impl Listener for $listener {
            type Io = $stream;
            type Addr = $address;

            async fn accept(&mut self) -> ($stream, $address) {
                loop {
                    match Self::accept(self).await {
                        Ok(connection) => return connection,
                        Err(error) => recover(error).await,
                    }
                }
            }

            fn local_addr(&self) -> io::Result<$address> {
                Self::local_addr(self)
            }
        }
    )*};
}

listeners! {
    TcpListener: TcpStream, std::net::SocketAddr;
    UnixListener: UnixStream, std::os::unix::net::SocketAddr;
}
