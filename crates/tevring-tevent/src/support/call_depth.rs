//! The call-depth callback, of which each thread has its own.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

/// `enum tevent_thread_call_depth_cmd`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(crate) enum Step {
    Reset,
    Create,
    Cancel,
    Cleanup,
    Notify,
    QueueEnter,
    QueueTrigger,
    QueueLeave,
}

type Callback = unsafe extern "C" fn(*mut c_void, Step, *mut c_void, usize, *const c_char);

thread_local! {
    static TRACKER: Cell<Option<(Callback, *mut c_void)>> = const { Cell::new(None) };
}

/// Whether any thread ever tracked. In a shared library, reaching a thread-local costs a call.
static EVER_TRACKED: AtomicBool = AtomicBool::new(false);

/// Tells this thread's callback, if it has one, about a step of `request`, which may be null.
#[inline]
pub(crate) unsafe fn report(
    step: Step,
    request: *mut c_void,
    depth: impl FnOnce() -> usize,
    name: *const c_char,
) {
    if EVER_TRACKED.load(Ordering::Relaxed) {
        // SAFETY: the caller vouches for the request.
        unsafe { call_tracker(step, request, depth(), name) }
    }
}

#[cold]
unsafe fn call_tracker(step: Step, request: *mut c_void, depth: usize, name: *const c_char) {
    if let Some((callback, data)) = TRACKER.get() {
        // SAFETY: the caller vouches for the request, and the program for its callback.
        unsafe { callback(data, step, request, depth, name) };
    }
}

/// Reports that the thread is no longer working for any request.
#[inline]
pub(crate) fn reset(name: &CStr) {
    // SAFETY: there is no request.
    unsafe { report(Step::Reset, ptr::null_mut(), || 0, name.as_ptr()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_thread_call_depth_set_callback(
    callback: Option<Callback>,
    data: *mut c_void,
) {
    reset(c"tevent_thread_call_depth_set_callback");
    TRACKER.set(callback.map(|callback| (callback, data)));
    EVER_TRACKED.fetch_or(callback.is_some(), Ordering::Relaxed);
}
