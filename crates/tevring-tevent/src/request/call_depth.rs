//! Call-depth tracking: a callback per thread that hears of each step a request takes.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Request;

/// `enum tevent_thread_call_depth_cmd`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(super) enum Step {
    Reset,
    Create,
    Cancel,
    Cleanup,
    Notify,
    QueueEnter,
    QueueTrigger,
    QueueLeave,
}

type Callback = unsafe extern "C" fn(*mut c_void, Step, *mut Request, usize, *const c_char);

thread_local! {
    static TRACKER: Cell<Option<(Callback, *mut c_void)>> = const { Cell::new(None) };
}

/// Whether any thread ever tracked. In a shared library, reaching a thread-local costs a call.
static EVER_TRACKED: AtomicBool = AtomicBool::new(false);

/// Tells this thread's callback, if it has one, about a step of `request`, which may be null.
#[inline]
pub(super) unsafe fn report(step: Step, request: *mut Request, name: *const c_char) {
    if EVER_TRACKED.load(Ordering::Relaxed) {
        // SAFETY: the caller vouches for the request.
        unsafe { call_tracker(step, request, name) }
    }
}

#[cold]
unsafe fn call_tracker(step: Step, request: *mut Request, name: *const c_char) {
    let Some((callback, data)) = TRACKER.get() else { return };
    // SAFETY: the caller vouches for the request, and the program for its callback.
    unsafe {
        let depth = request.as_ref().map_or(0, |request| request.depth);
        // A request's callback is its parent's code.
        let depth = if step == Step::Notify { depth.saturating_sub(1) } else { depth };
        callback(data, step, request, depth, name);
    }
}

/// Reports that the thread is no longer working for any request.
#[inline]
pub(crate) fn reset_after_pass() {
    // SAFETY: there is no request.
    unsafe { report(Step::Reset, ptr::null_mut(), c"_tevent_loop_once".as_ptr()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_thread_call_depth_set_callback(
    callback: Option<Callback>,
    data: *mut c_void,
) {
    // SAFETY: there is no request.
    unsafe {
        report(Step::Reset, ptr::null_mut(), c"tevent_thread_call_depth_set_callback".as_ptr())
    };
    TRACKER.set(callback.map(|callback| (callback, data)));
    EVER_TRACKED.fetch_or(callback.is_some(), Ordering::Relaxed);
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
