//! The native requests of `tevring.h`: the engine's operations as `tevent_req`s, a file per family.
//!
//! Here the C contract also covers what that header says of each pointer.

mod accept;
mod arguments;
mod buffer;
mod file;
mod message;
pub(crate) mod passing;
mod request;
mod storage;
mod xattr;

use std::ffi::{c_char, c_int};

use tevring::Backend;

use crate::context::Context;

/// A value, or an `errno`.
type Outcome<T> = Result<T, c_int>;

fn errno_in(error: std::io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

#[unsafe(no_mangle)]
extern "C" fn tevring_backend(ev: &Context) -> *const c_char {
    match ev.scope.core.engine.operation_backend() {
        Backend::IoUring => c"io_uring",
        Backend::Poll => c"poll",
        _ => c"epoll",
    }
    .as_ptr()
}
