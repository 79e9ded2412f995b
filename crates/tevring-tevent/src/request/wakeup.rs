//! A request that only waits for a time. It succeeds by timing out.

use std::ptr;

use libc::timeval;

use super::finish::tevent_req_set_endtime;
use super::own::create_stateless;
use super::types::{Request, State};
use crate::support::talloc::{self, Parent};
use crate::types::Context;

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_wakeup_send(
    owner: Parent,
    context: *mut Context,
    at: timeval,
) -> *mut Request {
    // SAFETY: the C contract. A new request has no callback that could free it.
    unsafe {
        let request = create_stateless(owner, c"struct tevent_wakeup_state", c"tevent_wakeup_send");
        if !request.is_null() && !tevent_req_set_endtime(request, context, at) {
            talloc::free(request);
            return ptr::null_mut();
        }
        request
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_wakeup_recv(request: &Request) -> bool {
    request.state.get() == State::TIMED_OUT
}
