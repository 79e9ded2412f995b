//! What the stall log and `tevring top` call a handler that serves a request.

use std::ptr;

use tevring::monitor::{Kind, Label};

use super::types::{Request, parent_request};
use crate::support::talloc::talloc_parent;
use crate::types::Core;

/// Our own handlers' names would say nothing of the program's callback that they run.
#[inline]
pub(crate) unsafe fn name_handler_after(request: &Request, core: &Core, kind: Kind) {
    if core.monitor.is_on() {
        // SAFETY: the caller vouches for the request.
        core.monitor.relabel(kind, unsafe { label(request) });
    }
}

/// All wake-ups look alike, and all reads. So a request of ours goes by the one that waits for it,
/// or else by its callback, whose name tevent passes from 0.15 on.
#[inline(never)]
unsafe fn label(request: &Request) -> Label<'_> {
    // SAFETY: the C contract, by which the texts last as long as their request.
    unsafe {
        if !request.is_own.get() {
            return Label::of_c(request.data_type, request.created_at);
        }
        // Finding an owner means passing its other children, of which only a state has few.
        if request.depth > 0
            && let Some(parent) = parent_request(talloc_parent(ptr::from_ref(request).cast()))
        {
            return Label::of_c(parent.data_type, parent.created_at);
        }
        let callback = request.callback.get().name;
        let name = if callback.is_null() { request.data_type } else { callback };
        Label::of_c(name, request.created_at)
    }
}
