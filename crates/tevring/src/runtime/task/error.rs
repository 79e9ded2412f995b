//! Why a task has no result.

use std::any::Any;
use std::fmt::{self, Write};
use std::io;
use std::sync::{Mutex, PoisonError};

/// Why a task has no result: it panicked, or was dropped unfinished.
///
/// Its text has a panic's message, on one line and with control characters escaped.
///
/// ```
/// let error = tevring::block_on(async {
///     tevring::spawn(async { panic!("out of\ncheese") }).await.unwrap_err()
/// })?;
/// assert_eq!(error.to_string(), r"the task panicked: out of\ncheese");
/// assert!(error.try_into_panic().is_ok());
/// # Ok::<(), tevring::Error>(())
/// ```
pub struct JoinError(pub(super) Cause);

pub(super) enum Cause {
    // The mutex only makes it Sync, as errors should be.
    Panic(Mutex<Box<dyn Any + Send>>),
    Aborted,
    Dropped,
    Forked,
    NoThread(io::Error),
    NoCore(usize),
}

impl JoinError {
    pub(in crate::runtime) fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        Self(Cause::Panic(Mutex::new(panic)))
    }

    pub(in crate::runtime) fn without_core(index: usize) -> Self {
        Self(Cause::NoCore(index))
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0, Cause::Panic(_))
    }

    /// Whether it was dropped unfinished: it was aborted, or has no context, core or thread to run on.
    pub fn is_cancelled(&self) -> bool {
        !self.is_panic()
    }

    /// The panic, for [`std::panic::resume_unwind`].
    pub fn into_panic(self) -> Option<Box<dyn Any + Send>> {
        self.try_into_panic().ok()
    }

    /// The panic, or this error again if the task was cancelled.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, Self> {
        let Cause::Panic(panic) = self.0 else { return Err(self) };
        Ok(panic.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

fn describe_panic(panic: &(dyn Any + Send), f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str("the task panicked")?;
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let Some(message) = formatted.or_else(|| panic.downcast_ref().copied()) else { return Ok(()) };
    f.write_str(": ")?;
    // It may quote a peer, who must not be able to forge a line of a log or drive a terminal.
    message.chars().try_for_each(|letter| match letter {
        '"' | '\'' | '\\' => f.write_char(letter),
        _ if letter.is_alphanumeric() => f.write_char(letter),
        _ => write!(f, "{}", letter.escape_debug()),
    })
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Panic(panic) => {
                describe_panic(&**panic.lock().unwrap_or_else(PoisonError::into_inner), f)
            }
            Cause::Aborted => f.write_str("the task was aborted"),
            Cause::Dropped => f.write_str("the task was dropped unfinished, for want of a context"),
            Cause::Forked => f.write_str("the task's thread belongs to the parent process"),
            Cause::NoCore(index) => write!(f, "core {index} has stopped, or does not exist"),
            Cause::NoThread(error) => write!(f, "no thread could be started for the task: {error}"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl std::error::Error for JoinError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let Cause::NoThread(error) = &self.0 else { return None };
        Some(error)
    }
}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        Self::other(error)
    }
}
