//! Child processes, named and behaving like std's.
//!
//! ```
//! use std::process::Stdio;
//! use tevring::process::Command;
//!
//! tevring::block_on(async {
//!     let mut echo = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
//!     let pipe: Stdio = echo.stdout.take().expect("it is piped").try_into()?;
//!     let output = Command::new("tr").args(["a-z", "A-Z"]).stdin(pipe).output().await?;
//!     assert!(echo.wait().await?.success());
//!     assert_eq!(output.stdout, b"HELLO\n");
//!     std::io::Result::Ok(())
//! })??;
//! # Ok::<(), std::io::Error>(())
//! ```

mod child;
mod command;
mod reaping;
mod waiting;

pub use child::{Child, ChildStderr, ChildStdin, ChildStdout};
pub use command::Command;
pub use waiting::wait;
