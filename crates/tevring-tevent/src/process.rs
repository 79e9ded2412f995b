//! What belongs to the whole process.

use std::ffi::c_int;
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
