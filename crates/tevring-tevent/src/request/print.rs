//! Requests as text, for debugging.

use std::ffi::{CStr, c_char, c_longlong, c_ulonglong};

use super::types::{PrintFn, Request};
use crate::support::talloc::{self, Parent};

const FORMAT: &CStr =
    c"tevent_req[%p/%s]: state[%d] error[%lld (0x%llX)]  state[%s (%p)] timer[%p] finish[%s]";

fn printable(text: *const c_char) -> *const c_char {
    if text.is_null() { c"(null)".as_ptr() } else { text }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_req_set_print_fn(request: &Request, function: Option<PrintFn>) {
    request.print.set(function);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_default_print(request: *mut Request, owner: Parent) -> *mut c_char {
    // SAFETY: the C contract, and the arguments match the format.
    unsafe {
        let Some(this) = request.as_ref() else {
            return talloc::talloc_strdup(owner, c"tevent_req[NULL]".as_ptr());
        };
        talloc::talloc_asprintf(
            owner,
            FORMAT.as_ptr(),
            request,
            printable(this.created_at),
            this.state.get().0,
            this.error.get() as c_longlong,
            this.error.get() as c_ulonglong,
            printable(this.data_type),
            this.data.get(),
            this.end_time.get(),
            printable(this.finished_at.get()),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_req_print(owner: Parent, request: *mut Request) -> *mut c_char {
    // SAFETY: the C contract.
    unsafe {
        let print = request.as_ref().and_then(|request| request.print.get());
        print.unwrap_or(tevent_req_default_print)(request, owner)
    }
}
