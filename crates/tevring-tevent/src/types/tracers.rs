//! A context's trace callbacks, for the loop and for each kind of event.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

/// In the order in which a context that goes away detaches them.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    Fd,
    Timer,
    Immediate,
    Signal,
}

impl Kind {
    pub(crate) const COUNT: usize = 4;
}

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

pub(crate) type LoopFn = unsafe extern "C" fn(LoopPoint, *mut c_void);

pub(crate) type EventFn = unsafe extern "C" fn(*mut c_void, EventPoint, *mut c_void);

pub(crate) struct Callback<F>(pub(crate) Cell<(Option<F>, *mut c_void)>);

impl<F> Default for Callback<F> {
    fn default() -> Self {
        Self(Cell::new((None, ptr::null_mut())))
    }
}

impl Callback<EventFn> {
    #[inline]
    pub(crate) fn call(&self, object: *const c_void, point: EventPoint) {
        if let (Some(callback), data) = self.0.get() {
            // SAFETY: the C contract; the object is of the kind that the callback was set for.
            unsafe { callback(object.cast_mut(), point, data) };
        }
    }
}

#[derive(Default)]
pub(crate) struct Tracers {
    pub(crate) passes: Callback<LoopFn>,
    pub(crate) events: [Callback<EventFn>; Kind::COUNT],
    pub(crate) queue_entries: Callback<EventFn>,
}

impl Tracers {
    #[inline(always)]
    pub(crate) fn trace_loop(&self, point: LoopPoint) {
        if let (Some(callback), data) = self.passes.0.get() {
            // SAFETY: the C contract.
            unsafe { callback(point, data) };
        }
    }

    #[inline]
    pub(crate) fn trace_event(&self, kind: Kind, event: *const c_void, point: EventPoint) {
        self.events[kind as usize].call(event, point);
    }

    #[inline(always)]
    pub(crate) fn has_loop_callback(&self) -> bool {
        self.passes.0.get().0.is_some()
    }

    pub(crate) fn has_event_callback(&self) -> bool {
        self.events.iter().any(|callback| callback.0.get().0.is_some())
    }

    pub(crate) fn clear(&self) {
        self.passes.0.set((None, ptr::null_mut()));
        for callback in self.events.iter().chain([&self.queue_entries]) {
            callback.0.set((None, ptr::null_mut()));
        }
    }
}
