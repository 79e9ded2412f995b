//! A small, anonymous SMB 2.1 client for a private smbd. Unlike a real one, it leaves the order
//! of requests to its caller, who can so cancel, close or hang up with any of them in flight.
//!
//! ```no_run
//! use tevring_smb_client::{Client, Request};
//!
//! let mut client = Client::connect(4450, "share")?;
//! let file = client.open("data")?;
//! let read = client.send(Request::Read { file, offset: 0, len: 4096 })?;
//! let reply = client.receive()?;
//! assert_eq!((reply.id, reply.data().len()), (read, 4096));
//! # Ok::<(), std::io::Error>(())
//! ```

mod client;
mod message;

pub use client::Client;
pub use message::{Entry, File, Reply, Request, status};
