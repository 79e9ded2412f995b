//! A context on each core.
//!
//! A [`Launcher`] runs the same async function on several threads, each with a context of its
//! own. Tasks never move between them, and the kernel shares out the clients of [`Core::bind`].
//!
//! ```
//! use tevring::cores::Launcher;
//! use tevring::net::TcpStream;
//!
//! Launcher::new().threads(2).run(async |core| {
//!     let listener = core.bind("127.0.0.1:0").await?; // the same port on each
//!     let address = listener.local_addr()?;
//!     tevring::spawn(async move {
//!         while let Ok((client, _)) = listener.accept().await {
//!             tevring::spawn(async move { tevring::io::copy(&client, &client).await });
//!         }
//!     });
//!     if core.index() == 0 {
//!         let client = TcpStream::connect(address).await?;
//!         client.write_all(b"ping").await?;
//!         client.read_exact(&mut [0; 4]).await?;
//!         core.shutdown_handle().request();
//!     }
//!     core.shutdown_handle().requested().await;
//!     std::io::Result::Ok(())
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod call;
mod hand_over;
mod handle;
mod latch;
mod launch;
mod launcher;
mod ports;
mod queue;
mod shutdown;

pub use hand_over::HandOverError;
pub use handle::Core;
pub use launcher::Launcher;
pub use shutdown::ShutdownHandle;

pub use super::net::moving::Movable;
