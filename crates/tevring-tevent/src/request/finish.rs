//! How a request ends and its caller hears of it: at once, from an immediate, or at an end time.

use std::ffi::{c_char, c_void};

use libc::timeval;
use tevring::monitor::Kind;

use super::call_depth;
use super::naming::name_handler_after;
use super::profile;
use super::types::{Request, State, free_event, survives};
use crate::driver::run::_tevent_loop_once;
use crate::event::immediate::_tevent_schedule_immediate;
use crate::event::timer::_tevent_add_timer;
use crate::support::call_depth::Step;
use crate::support::process::fail;
use crate::types::{Context, Immediate, Scope, Timer};

unsafe fn finish(request: *mut Request, state: State, location: *const c_char) {
    // SAFETY: the caller vouches for the request, which is used after its cleanup only if it survived.
    unsafe {
        free_event(&(*request).end_time);
        (*request).state.set(state);
        (*request).finished_at.set(location);
        if clean_up(request) {
            profile::close(&*request);
            _tevent_req_notify_callback(request, location);
        }
    }
}

/// Runs the cleanup function if the state has advanced. False if that freed the request.
#[inline]
pub(super) unsafe fn clean_up(request: *mut Request) -> bool {
    // SAFETY: the caller vouches for the request. The cleanup function comes last.
    unsafe {
        let state = (*request).state.get();
        if state <= (*request).cleaned_up_to.get() {
            return true;
        }
        let cleanup = (*request).cleanup.get();
        call_depth::report(Step::Cleanup, request, cleanup.name);
        let Some(function) = cleanup.function else { return true };
        (*request).cleaned_up_to.set(state);
        survives(request, || function(request, state))
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn _tevent_req_notify_callback(
    request: *mut Request,
    location: *const c_char,
) {
    // SAFETY: the C contract. The callback comes last.
    unsafe {
        (*request).finished_at.set(location);
        if let Some(context) = (*request).defer_to.take() {
            // Like any event of a context that is gone, the post would never run.
            if !context.usable().is_null() {
                tevent_req_post(request, context.usable());
            }
            return;
        }
        let callback = (*request).callback.get();
        if let Some(function) = callback.function {
            call_depth::report(Step::Notify, request, callback.name);
            function(request);
        }
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn _tevent_req_done(request: *mut Request, location: *const c_char) {
    // SAFETY: the C contract.
    unsafe { finish(request, State::DONE, location) }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn _tevent_req_error(
    request: *mut Request,
    error: u64,
    location: *const c_char,
) -> bool {
    if error != 0 {
        // SAFETY: the C contract.
        unsafe {
            (*request).error.set(error);
            finish(request, State::USER_ERROR, location);
        }
    }
    error != 0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_req_oom(request: *mut Request, location: *const c_char) {
    // SAFETY: the C contract.
    unsafe { finish(request, State::NO_MEMORY, location) }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn _tevent_req_nomem(
    allocation: *const c_void,
    request: *mut Request,
    location: *const c_char,
) -> bool {
    if allocation.is_null() {
        // SAFETY: the C contract.
        unsafe { _tevent_req_oom(request, location) };
    }
    allocation.is_null()
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn tevent_req_post(
    request: *mut Request,
    context: *mut Context,
) -> *mut Request {
    // SAFETY: the C contract. The immediate is the request's child, so it cannot run after the request is gone.
    unsafe {
        let post = (*request).post.get();
        if !post.is_null() {
            let (name, location) = (c"tevent_req_trigger".as_ptr(), c"tevent_req_post".as_ptr());
            _tevent_schedule_immediate(
                post,
                context,
                Some(on_post),
                request.cast(),
                name,
                location,
            );
        }
    }
    request
}

unsafe extern "C" fn on_post(ev: *mut Context, _: *mut Immediate, request: *mut c_void) {
    let request = request.cast::<Request>();
    // SAFETY: `tevent_req_post` passed the immediate's parent.
    unsafe {
        name_handler_after(&*request, &(*ev).scope.core, Kind::Immediate);
        finish(request, (*request).state.get(), (*request).finished_at.get());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_defer_callback(request: &Request, context: *mut Context) {
    // SAFETY: the C contract.
    request.defer_to.set((!context.is_null()).then(|| unsafe { Scope::new(context) }));
}

const TIMED_OUT_AT: *const c_char = c"tevent_req_timedout".as_ptr();

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn tevent_req_set_endtime(
    request: *mut Request,
    context: *mut Context,
    at: timeval,
) -> bool {
    let location = c"tevent_req_set_endtime".as_ptr();
    // SAFETY: the C contract. The timer is the request's child, so it cannot fire after the request is gone.
    unsafe {
        free_event(&(*request).end_time);
        let timer = _tevent_add_timer(
            context,
            request.cast(),
            at,
            Some(on_end_time),
            request.cast(),
            TIMED_OUT_AT,
            location,
        );
        (*request).end_time.set(timer);
        !_tevent_req_nomem(timer.cast(), request, location)
    }
}

unsafe extern "C" fn on_end_time(
    ev: *mut Context,
    _: *mut Timer,
    _: timeval,
    request: *mut c_void,
) {
    // SAFETY: `tevent_req_set_endtime` passed the timer's parent.
    unsafe {
        name_handler_after(&*request.cast(), &(*ev).scope.core, Kind::Timer);
        finish(request.cast(), State::TIMED_OUT, TIMED_OUT_AT);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_reset_endtime(request: &Request) {
    // SAFETY: the timer is the request's own.
    unsafe { free_event(&request.end_time) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_poll(request: *mut Request, context: *mut Context) -> bool {
    let mut scope = None;
    // SAFETY: the C contract, by which the caller keeps the request. A handler may free the context.
    unsafe {
        while (*request).is_in_progress() {
            if scope.get_or_insert_with(|| Scope::new(context)).is_freed() {
                return fail(libc::EINVAL, false);
            }
            if (*request).is_orphaned() {
                return fail(libc::ECANCELED, false);
            }
            if _tevent_loop_once(context, c"tevent_req_poll".as_ptr()) != 0 {
                return false;
            }
        }
    }
    true
}
