//! Requests (`struct tevent_req`): how one is made, read and released.
//!
//! A function that runs the program's code takes the request as a raw pointer, because that code
//! may free it. The others take a reference. Trace and call-depth callbacks only observe.

mod call_depth;
pub(crate) mod finish;
mod list;
pub(crate) mod naming;
pub(crate) mod own;
mod print;
mod profile;
mod queue;
pub(crate) mod types;
mod wakeup;

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use self::finish::{_tevent_req_error, _tevent_req_nomem};
use self::types::{
    CallbackFn, CancelFn, CleanupFn, Named, Request, State, TYPE_NAME, free_event, parent_request,
    survives,
};
use crate::event::immediate::_tevent_create_immediate;
use crate::support::call_depth::Step;
use crate::support::process::write_out;
use crate::support::talloc::{self, Parent};
use crate::types::Immediate;

#[unsafe(no_mangle)]
unsafe extern "C" fn __tevent_req_create(
    owner: Parent,
    data_out: *mut c_void,
    data_size: usize,
    data_type: *const c_char,
    creator: *const c_char,
    location: *const c_char,
) -> *mut Request {
    // SAFETY: the C contract. The object has a request's size, and is written before it is read.
    unsafe {
        let parent = parent_request(owner);
        let children_size = data_size.saturating_add(size_of::<Immediate>());
        let object = talloc::_talloc_pooled_object(
            owner,
            size_of::<Request>(),
            TYPE_NAME.as_ptr(),
            2,
            children_size,
        );
        if object.is_null() {
            return ptr::null_mut();
        }
        let post = _tevent_create_immediate(object, location);
        let data = talloc::_talloc_zero(object, data_size, data_type);
        let request = object.cast::<Request>();
        request.write(Request {
            state: Cell::new(State::IN_PROGRESS),
            error: Cell::new(0),
            data: Cell::new(data),
            data_type,
            created_at: location,
            is_own: Cell::new(false),
            finished_at: Cell::new(ptr::null()),
            depth: parent.map_or(0, |parent| parent.depth + 1),
            callback: Cell::new(Named::NONE),
            callback_data: Cell::new(ptr::null_mut()),
            cancel: Cell::new(Named::NONE),
            print: Cell::new(None),
            cleanup: Cell::new(Named::NONE),
            cleaned_up_to: Cell::new(State::INIT),
            post: Cell::new(post),
            defer_to: Cell::new(None),
            end_time: Cell::new(ptr::null_mut()),
            operation: Cell::new(ptr::null()),
            profile: Cell::new(ptr::null_mut()),
            alive: Cell::new(ptr::null()),
        });
        if post.is_null()
            || data.is_null()
            || !parent.is_none_or(|parent| profile::inherit(request, parent))
        {
            talloc::free(request);
            return ptr::null_mut();
        }
        talloc::set_destructor(request, Some(destroy));
        data_out.cast::<*mut c_void>().write(data);
        call_depth::report(Step::Create, request, creator);
        request
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_req_create(
    owner: Parent,
    data_out: *mut c_void,
    data_size: usize,
    data_type: *const c_char,
    location: *const c_char,
) -> *mut Request {
    // SAFETY: the C contract.
    unsafe { __tevent_req_create(owner, data_out, data_size, data_type, ptr::null(), location) }
}

unsafe extern "C" fn destroy(request: *mut Request) -> c_int {
    // SAFETY: talloc keeps an object while its destructor runs. See `survives` for the flag.
    unsafe {
        tevent_req_received(request);
        (*request).defer_to.set(None);
        if let Some(alive) = (*request).alive.replace(ptr::null()).as_ref() {
            alive.set(false);
        }
    }
    0
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn tevent_req_received(request: *mut Request) {
    // SAFETY: the C contract. After the program's code has run, the request is used only if it survived.
    unsafe {
        free_event(&(*request).post);
        free_event(&(*request).end_time);
        (*request).cancel.set(Named::NONE);
        (*request).print.set(None);
        (*request).state.set(State::RECEIVED);
        if !finish::clean_up(request) {
            return;
        }
        // Destructors below the state may still ask the request for it.
        let data = (*request).data.get();
        if !data.is_null() && survives(request, || _ = talloc::free(data)) {
            (*request).data.set(ptr::null_mut());
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn _tevent_req_data(request: &Request) -> *mut c_void {
    request.data.get()
}

#[unsafe(no_mangle)]
extern "C" fn _tevent_req_callback_data(request: &Request) -> *mut c_void {
    request.callback_data.get()
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_is_in_progress(request: &Request) -> bool {
    request.is_in_progress()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_is_error(
    request: &Request,
    state_out: *mut State,
    error_out: *mut u64,
) -> bool {
    let state = request.state.get();
    if state == State::DONE {
        return false;
    }
    // SAFETY: the C contract.
    unsafe {
        if state == State::USER_ERROR {
            write_out(error_out, request.error.get());
        }
        write_out(state_out, state);
    }
    true
}

#[unsafe(no_mangle)]
extern "C" fn _tevent_req_set_callback(
    request: &Request,
    function: Option<CallbackFn>,
    name: *const c_char,
    data: *mut c_void,
) {
    request.callback.set(Named { function, name });
    request.callback_data.set(data);
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_set_callback(
    request: &Request,
    function: Option<CallbackFn>,
    data: *mut c_void,
) {
    _tevent_req_set_callback(request, function, ptr::null(), data);
}

#[unsafe(no_mangle)]
extern "C" fn _tevent_req_set_cleanup_fn(
    request: &Request,
    function: Option<CleanupFn>,
    name: *const c_char,
) {
    request.cleanup.set(Named { function, name });
    request.cleaned_up_to.set(request.state.get());
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_set_cleanup_fn(request: &Request, function: Option<CleanupFn>) {
    _tevent_req_set_cleanup_fn(request, function, ptr::null());
}

#[unsafe(no_mangle)]
extern "C" fn _tevent_req_set_cancel_fn(
    request: &Request,
    function: Option<CancelFn>,
    name: *const c_char,
) {
    request.cancel.set(Named { function, name });
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_set_cancel_fn(request: &Request, function: Option<CancelFn>) {
    _tevent_req_set_cancel_fn(request, function, ptr::null());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_req_cancel(request: *mut Request, _location: *const c_char) -> bool {
    // SAFETY: the C contract. The cancel function comes last.
    unsafe {
        let cancel = (*request).cancel.get();
        call_depth::report(Step::Cancel, request, cancel.name);
        cancel.function.is_some_and(|function| function(request))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_set_profile(request: *mut Request) -> bool {
    let location = c"tevent_req_set_profile".as_ptr();
    // SAFETY: the C contract. Failing the request comes last.
    unsafe {
        if (*request).profile.get().is_null() {
            !_tevent_req_nomem(profile::open(request).cast(), request, location)
        } else {
            _tevent_req_error(request, libc::EINVAL as u64, location);
            false
        }
    }
}
