//! The process id, `errno`, and results for C callers.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use tevring::engine::generation;

#[unsafe(no_mangle)]
pub(crate) extern "C" fn tevent_cached_getpid() -> libc::pid_t {
    /// The generation, and its process id.
    static CACHE: AtomicU64 = AtomicU64::new(0);
    let (now, mut cached) = (u64::from(generation()), CACHE.load(Ordering::Relaxed));
    if cached >> 32 != now {
        cached = now << 32 | u64::from(std::process::id());
        CACHE.store(cached, Ordering::Relaxed);
    }
    cached as libc::pid_t
}

/// Sets `errno` and returns `value`.
pub(crate) fn fail<T>(errno: c_int, value: T) -> T {
    // SAFETY: errno is this thread's own.
    unsafe { *libc::__errno_location() = errno };
    value
}

/// The `errno` that stands for an error of the engine.
pub(crate) fn errno_of(error: &tevring::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}

/// A value, or an `errno`.
pub(crate) type Outcome<T> = Result<T, c_int>;

pub(crate) fn errno_in(error: io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// Fills in a result, unless the caller passed null for it.
pub(crate) unsafe fn write_out<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: the caller vouches for the place.
        unsafe { place.write(value) };
    }
}
