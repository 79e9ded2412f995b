//! The library's one error type.

use std::borrow::Cow;
use std::{fmt, io};

use rustix::io::Errno;

/// The result of a call that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, number or size is not one that the library accepts.
    InvalidInput,
    /// io_uring is absent, blocked or switched off.
    Unavailable,
    /// A handler ran its own context, and nesting is not allowed.
    Nested,
    /// No event is left that could make the awaited condition true.
    NothingLeft,
    /// The event has ended, or its context is gone or belongs to the parent process.
    Closed,
    /// A system call failed; [`Error::raw_os_error`] has the number.
    Os,
    /// A socket, file or future was used on another thread than its context's.
    WrongThread,
    /// A core outlasted its launcher's grace period.
    TimedOut,
}

/// A failure, with its cause and, where there is one, a remedy.
///
/// It converts into [`io::Error`], so `?` works in functions that return [`io::Result`].
///
/// ```
/// let error = "kqueue".parse::<tevring::Backend>().unwrap_err();
/// assert_eq!(error.kind(), tevring::ErrorKind::InvalidInput);
/// assert!(error.to_string().contains("epoll"));
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    errno: Option<Errno>,
    what: Cow<'static, str>,
    advice: Option<Cow<'static, str>>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, what: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details { kind, errno: None, what: what.into(), advice: None }))
    }

    #[cold]
    pub(crate) fn os(what: impl Into<Cow<'static, str>>, errno: Errno) -> Self {
        let error = Self::new(ErrorKind::Os, what).caused_by(errno);
        match errno {
            Errno::MFILE => error.advise("raise the descriptor limit (ulimit -n)"),
            _ => error,
        }
    }

    pub(crate) fn caused_by(mut self, errno: Errno) -> Self {
        self.0.errno = Some(errno);
        self
    }

    pub(crate) fn advise(mut self, advice: impl Into<Cow<'static, str>>) -> Self {
        self.0.advice = Some(advice.into());
        self
    }

    /// Puts the setting or step that led here in front of the message.
    pub(crate) fn within(mut self, outer: impl fmt::Display) -> Self {
        self.0.what = format!("{outer}: {}", self.0.what).into();
        self
    }

    /// The cause, for an operation to end with.
    pub(crate) fn errno(&self) -> Errno {
        self.0.errno.unwrap_or(Errno::OPNOTSUPP)
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The kernel's error number, if a system call failed.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.errno.map(Errno::raw_os_error)
    }

    /// What to do about it. The message ends with this too, unless it is formatted as `{:#}`.
    pub fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.what)?;
        if let Some(errno) = self.0.errno {
            write!(f, ": {}", io::Error::from(errno))?;
        }
        match self.advice() {
            Some(advice) if !f.alternate() => write!(f, "; {advice}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match (error.kind(), error.0.errno) {
            (ErrorKind::InvalidInput, _) => io::ErrorKind::InvalidInput,
            (ErrorKind::Unavailable, _) => io::ErrorKind::Unsupported,
            (ErrorKind::TimedOut, _) => io::ErrorKind::TimedOut,
            (_, Some(errno)) => errno.kind(),
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
