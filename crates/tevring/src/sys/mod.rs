//! Everything that faces the kernel.

#![allow(unsafe_code)]

pub(crate) mod bell;
pub(crate) mod epoll;
pub(crate) mod fork;
pub(crate) mod notice;
pub(crate) mod poll;
pub(crate) mod ring;
pub(crate) mod signal;

use rustix::io::Errno;

use crate::clock::{NEVER, Nanos};

pub(crate) type SysResult<T> = Result<T, Errno>;

/// Turns libc's "negative, and look at errno" into a `Result`.
#[inline]
pub(crate) fn check(result: impl TryInto<usize>) -> SysResult<usize> {
    result.try_into().map_err(|_| last_errno())
}

#[cold]
fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// Whether the program is set-uid, set-gid or has file capabilities, so that its environment
/// comes from someone less trusted.
pub(crate) fn is_privileged_program() -> bool {
    // SAFETY: getauxval only reads the process's auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The kernel's own `timespec`, which is 64 bits wide everywhere.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Timespec {
    seconds: i64,
    nanos: i64,
}

impl Timespec {
    #[inline]
    pub(crate) fn from_timeout(timeout: Nanos) -> Option<Self> {
        const SECOND: Nanos = 1_000_000_000;
        (timeout != NEVER).then_some(Self { seconds: timeout / SECOND, nanos: timeout % SECOND })
    }
}

#[inline]
fn pointer_or_null<T>(value: &Option<T>) -> *const T {
    value.as_ref().map_or(std::ptr::null(), std::ptr::from_ref)
}
