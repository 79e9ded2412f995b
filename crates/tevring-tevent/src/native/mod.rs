//! The native requests of `tevring.h`: the engine's operations as `tevent_req`s, a file per family.
//!
//! Here the C contract also covers what that header says of each pointer.

mod accept;
mod arguments;
mod buffer;
mod connect;
mod file;
mod lent;
mod message;
mod request;
mod storage;
mod xattr;

use std::ffi::c_char;

use tevring::Backend;

use crate::types::Context;

#[unsafe(no_mangle)]
extern "C" fn tevring_backend(ev: &Context) -> *const c_char {
    match ev.scope.core.engine.operation_backend() {
        Backend::IoUring => c"io_uring",
        Backend::Poll => c"poll",
        _ => c"epoll",
    }
    .as_ptr()
}
