//! Trace callbacks, for the loop and for each kind of event.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use super::Context;
use crate::event::Kind;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum LoopPoint {
    BeforeWait,
    AfterWait,
    BeforeLoopOnce,
    AfterLoopOnce,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum EventPoint {
    Attach,
    Detach,
    BeforeHandler,
}

type LoopFn = unsafe extern "C" fn(LoopPoint, *mut c_void);
type EventFn = unsafe extern "C" fn(*mut c_void, EventPoint, *mut c_void);

struct Callback<F>(Cell<(Option<F>, *mut c_void)>);

impl<F> Default for Callback<F> {
    fn default() -> Self {
        Self(Cell::new((None, ptr::null_mut())))
    }
}

impl Callback<EventFn> {
    #[inline]
    fn call(&self, object: *const c_void, point: EventPoint) {
        if let (Some(callback), data) = self.0.get() {
            // SAFETY: the C contract; the object is of the kind that the callback was set for.
            unsafe { callback(object.cast_mut(), point, data) };
        }
    }
}

#[derive(Default)]
pub(crate) struct Tracers {
    passes: Callback<LoopFn>,
    events: [Callback<EventFn>; Kind::COUNT],
    queue_entries: Callback<EventFn>,
}

impl Tracers {
    #[inline(always)]
    pub(crate) fn note(&self, point: LoopPoint) {
        if let (Some(callback), data) = self.passes.0.get() {
            // SAFETY: the C contract.
            unsafe { callback(point, data) };
        }
    }

    #[inline]
    pub(crate) fn note_event(&self, kind: Kind, event: *const c_void, point: EventPoint) {
        self.events[kind as usize].call(event, point);
    }

    #[inline(always)]
    pub(crate) fn follow_passes(&self) -> bool {
        self.passes.0.get().0.is_some()
    }

    pub(crate) fn follow_events(&self) -> bool {
        self.events.iter().any(|callback| callback.0.get().0.is_some())
    }

    pub(super) fn clear(&self) {
        self.passes.0.set((None, ptr::null_mut()));
        for callback in self.events.iter().chain([&self.queue_entries]) {
            callback.0.set((None, ptr::null_mut()));
        }
    }
}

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
