//! Call-depth tracking: reporting each step that a request takes.

use std::ffi::c_char;
use std::ptr;

use super::types::Request;
use crate::support::call_depth::{self, Step};

/// Tells this thread's callback, if it has one, about a step of `request`, which may be null.
#[inline]
pub(super) unsafe fn report(step: Step, request: *mut Request, name: *const c_char) {
    // SAFETY: the caller vouches for the request.
    unsafe {
        let depth = || {
            let depth = request.as_ref().map_or(0, |request| request.depth);
            // A request's callback is its parent's code.
            if step == Step::Notify { depth.saturating_sub(1) } else { depth }
        };
        call_depth::report(step, request.cast(), depth, name);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_thread_call_depth_reset_from_req(
    request: *mut Request,
    name: *const c_char,
) {
    // SAFETY: the C contract.
    unsafe { report(Step::Reset, request, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_thread_call_depth_reset_from_req(request: *mut Request) {
    // SAFETY: the C contract.
    unsafe { report(Step::Reset, request, ptr::null()) }
}

// tevent 0.15 replaced these three with the callback. Since then they are defined to do nothing.

#[unsafe(no_mangle)]
extern "C" fn tevent_thread_call_depth_activate(_depth: *mut usize) {}

#[unsafe(no_mangle)]
extern "C" fn tevent_thread_call_depth_deactivate() {}

#[unsafe(no_mangle)]
extern "C" fn tevent_thread_call_depth_start(_request: *mut Request) {}
