//! Setting and getting trace callbacks.

use std::ffi::c_void;

use crate::types::Context;
use crate::types::tracers::{EventFn, EventPoint, Kind, LoopFn};

/// Does nothing if `ev` is null.
pub(crate) unsafe fn trace_queue_entry(ev: *mut Context, entry: *mut c_void, point: EventPoint) {
    // SAFETY: the caller vouches that `ev` is null or live.
    if let Some(core) = unsafe { ev.as_ref() }.map(|ev| ev.scope.core.clone()) {
        core.tracers.queue_entries.call(entry, point);
    }
}

macro_rules! accessors {
    ($set:ident, $get:ident, $callback:ty, $($place:tt)+) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $set(ev: &Context, callback: Option<$callback>, data: *mut c_void) {
            if let Some(core) = ev.main_only(stringify!($set)) {
                core.tracers.$($place)+.0.set((callback, data));
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $get(ev: &Context, callback: *mut Option<$callback>, data: *mut *mut c_void) {
            let current = ev.scope.core.tracers.$($place)+.0.get();
            // SAFETY: the C contract.
            unsafe { (*callback, *data) = current };
        }
    };
}

accessors!(tevent_set_trace_callback, tevent_get_trace_callback, LoopFn, passes);
accessors!(
    tevent_set_trace_queue_callback,
    tevent_get_trace_queue_callback,
    EventFn,
    queue_entries
);
accessors!(
    tevent_set_trace_fd_callback,
    tevent_get_trace_fd_callback,
    EventFn,
    events[Kind::Fd as usize]
);
accessors!(
    tevent_set_trace_timer_callback,
    tevent_get_trace_timer_callback,
    EventFn,
    events[Kind::Timer as usize]
);
accessors!(
    tevent_set_trace_signal_callback,
    tevent_get_trace_signal_callback,
    EventFn,
    events[Kind::Signal as usize]
);
accessors!(
    tevent_set_trace_immediate_callback,
    tevent_get_trace_immediate_callback,
    EventFn,
    events[Kind::Immediate as usize]
);
