//! Why a command stops early, and the exit status for each cause.

use std::io::{self, Write};
use std::process::ExitCode;

use rustix::io::Errno;
use tevring::ErrorKind;

/// Why a command did not finish.
#[derive(Debug)]
pub enum Failure {
    /// A bad argument or environment variable.
    Usage(String),
    /// The work itself went wrong.
    Failed(String),
    /// The program to run is there, but cannot be executed.
    CannotExecute(String),
    /// The program to run is not there.
    NoSuchProgram(String),
    /// Nobody reads standard output any more, as after `| head`.
    OutputClosed,
}

impl Failure {
    /// Tells the user, and gives the exit status.
    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Usage(message) => (message, 2),
            Self::Failed(message) => (message, 1),
            Self::CannotExecute(message) => (message, 126),
            Self::NoSuchProgram(message) => (message, 127),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        // `eprintln!` would panic if standard error were closed too.
        let _ = writeln!(io::stderr(), "error: {message}");
        ExitCode::from(status)
    }
}

impl From<tevring::Error> for Failure {
    fn from(error: tevring::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// Whether an operation ended because it was asked to, which is no failure.
pub fn is_cancelled(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::CANCELED)
}
