//! The halves of a [`TcpStream`].
//!
//! They have the I/O traits of the `futures-io` and `tokio` features. Without those, `as_ref` gives
//! the stream's own methods.
//!
//! ```
//! use tevring::net::{TcpListener, TcpStream};
//!
//! tevring::block_on(async {
//!     let listener = TcpListener::bind("127.0.0.1:0").await?;
//!     let (replies, requests) = TcpStream::connect(listener.local_addr()?).await?.into_split();
//!     // The server sees the end when this task drops its half.
//!     tevring::task::spawn(async move { requests.as_ref().write_all(b"ping").await });
//!
//!     let (mut server, _peer) = listener.accept().await?;
//!     let (from, to) = server.split();
//!     assert_eq!(tevring::io::copy(&from, &to).await?, 4);
//!     replies.as_ref().read_exact(&mut [0; 4]).await
//! })??;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::io;
use std::sync::Arc;

use super::tcp_stream::TcpStream;

super::halves::halves!(TcpStream, std::net::SocketAddr);
