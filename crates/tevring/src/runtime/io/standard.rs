//! Standard input, output and error.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use super::methods::{reader_methods, writer_methods};
use super::standard_files::StandardHandle;
use crate::sys::stdio::Standard;

/// A handle to standard input, which may be a terminal, pipe, socket, file or device.
///
/// It reads nothing ahead, and holds no thread while it waits. So a dropped read leaves every byte
/// for the next one, and does not keep the program from ending. It does not see what
/// [`std::io::stdin`] has buffered.
///
/// ```no_run
/// use tevring::io;
///
/// tevring::block_on(async {
///     let (mut input, mut output, mut buffer) = (io::stdin(), io::stdout(), [0; 4096]);
///     while let count @ 1.. = input.read(&mut buffer).await? {
///         output.write_all(&buffer[..count]).await?;
///     }
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), io::Error>(())
/// ```
pub fn stdin() -> Stdin {
    Stdin(StandardHandle::new(Standard::Input))
}

/// A handle to standard output, which may be a terminal, pipe, socket, file or device.
///
/// It goes past the buffer of [`std::io::stdout`]. A thread's writes keep their order across
/// handles, and with those to [`stderr`] if that is the same file.
///
/// `AsyncWrite` reports a write to a file or device early, as for a [`File`](crate::fs::File). Flush
/// to hear of its error, and before `println!` or a child process writes there. The end of the
/// context or of the process finishes it.
///
/// ```
/// tevring::block_on(tevring::io::stdout().write_all(b"hello\n"))??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn stdout() -> Stdout {
    Stdout(StandardHandle::new(Standard::Output))
}

/// A handle to standard error, which works as [`stdout`] does.
pub fn stderr() -> Stderr {
    Stderr(StandardHandle::new(Standard::Error))
}

macro_rules! handles {
    ($($name:ident: $function:literal),*) => {$(
        #[doc = concat!("What [`", $function, "`] gives. It works in any context of the thread that first uses it.")]
        ///
        /// It never closes the descriptor, changes its flags or releases a lock on its file.
        #[derive(Debug)]
        pub struct $name(pub(in crate::runtime) StandardHandle);

        impl AsFd for $name {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.which.fd()
            }
        }

        impl AsRawFd for $name {
            fn as_raw_fd(&self) -> RawFd {
                self.as_fd().as_raw_fd()
            }
        }
    )*};
}

handles!(Stdin: "stdin", Stdout: "stdout", Stderr: "stderr");
reader_methods!(Stdin);
writer_methods!(Stdout, Stderr);
