//! Requests that the library itself implements.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use super::types::{CancelFn, CleanupFn, Request, State};
use super::{__tevent_req_create, _tevent_req_set_cancel_fn, _tevent_req_set_cleanup_fn};
use crate::support::talloc::Parent;
use crate::types::Event;

/// A request with `size` bytes of zeroed state. Null if memory is short.
pub(crate) unsafe fn create_own(
    owner: Parent,
    size: usize,
    data_type: &'static CStr,
    creator: &'static CStr,
) -> *mut Request {
    let mut data = ptr::null_mut::<c_void>();
    let (place, creator) = ((&raw mut data).cast(), creator.as_ptr());
    // SAFETY: the caller vouches for the owner.
    unsafe {
        let request = __tevent_req_create(owner, place, size, data_type.as_ptr(), creator, creator);
        request.as_ref().inspect(|request| request.is_own.set(true));
        request
    }
}

/// A request whose state is only a name. Null if memory is short.
pub(super) unsafe fn create_stateless(
    owner: Parent,
    data_type: &'static CStr,
    creator: &'static CStr,
) -> *mut Request {
    // SAFETY: the caller vouches for the owner.
    unsafe { create_own(owner, 1, data_type, creator) }
}

impl Request {
    /// Its state, or null if that is of another type or has been received.
    pub(crate) fn data_named(&self, data_type: &CStr) -> *mut c_void {
        // SAFETY: a request's type is a string that outlives it.
        let matches =
            !self.data_type.is_null() && unsafe { CStr::from_ptr(self.data_type) } == data_type;
        if matches { self.data.get() } else { ptr::null_mut() }
    }

    pub(crate) fn set_cancel_and_cleanup(
        &self,
        cancel: CancelFn,
        cleanup: CleanupFn,
        name: &'static CStr,
    ) {
        _tevent_req_set_cancel_fn(self, Some(cancel), name.as_ptr());
        _tevent_req_set_cleanup_fn(self, Some(cleanup), name.as_ptr());
    }

    /// Notes that only `operation`, a child of its state, or an end time can finish it.
    pub(crate) fn depend_on(&self, operation: *const Event) {
        self.operation.set(operation);
    }

    /// Why it has no result, if its errors are `errno` values.
    pub(crate) fn errno(&self) -> c_int {
        match self.state.get() {
            State::USER_ERROR => self.error.get() as c_int,
            State::TIMED_OUT => libc::ETIMEDOUT,
            State::NO_MEMORY => libc::ENOMEM,
            _ => libc::EINVAL,
        }
    }
}
