//! Immediates, which outlive their running and can be scheduled again.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use tevring::engine::generation;

use super::common;
use crate::context::abort_with;
use crate::context::wrapper::HandlerArgs;
use crate::support::log::hard_abort;
use crate::support::talloc::{self, Parent};
use crate::types::tracers::Kind;
use crate::types::{Call, Context, Core, Event, Immediate, ImmediateHandler};

impl Immediate {
    pub(super) fn new(call: Call) -> Self {
        let event = Event::new(Kind::Immediate, call);
        Self { event, handler: Cell::new(None), sent_in: AtomicU32::new(0) }
    }

    fn is_in_mailbox(&self) -> bool {
        let sent_in = self.sent_in.load(Ordering::Relaxed);
        sent_in != 0 && sent_in == generation()
    }

    /// Whether it is pending or running on a context.
    pub(crate) fn is_attached(&self) -> bool {
        self.event.is_attached()
    }

    /// Whether another thread may send it.
    pub(crate) fn is_idle(&self) -> bool {
        !self.event.is_attached() && self.event.busy.get() == 0 && !self.is_in_mailbox()
    }

    /// Marks it as being in a mailbox.
    pub(crate) fn mark_sent(&self) {
        self.event.tag.set(0);
        self.sent_in.store(generation(), Ordering::Relaxed);
        // SAFETY: an immediate is a talloc object.
        unsafe { talloc::set_destructor(self, Some(destroy)) };
    }

    pub(crate) fn mark_received(&self) {
        self.sent_in.store(0, Ordering::Relaxed);
    }

    #[inline]
    fn cancel(&self) {
        self.handler.set(None);
        self.event.detach();
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn _tevent_create_immediate(
    parent: Parent,
    location: *const c_char,
) -> *mut Immediate {
    let call = Call { data: ptr::null_mut(), name: ptr::null(), location };
    // SAFETY: the C contract. It needs no destructor until it is scheduled.
    unsafe { talloc::new(parent, Immediate::new(call)) }
}

unsafe extern "C" fn destroy(immediate: *mut Immediate) -> c_int {
    // SAFETY: talloc calls this with the immediate still whole.
    unsafe {
        if (*immediate).is_in_mailbox() {
            hard_abort("an immediate was freed on its way from another thread");
        }
        (*immediate).cancel();
        (*immediate).event.release("tevent_immediate")
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn tevent_reset_immediate(immediate: *mut Immediate) {
    // SAFETY: the C contract.
    unsafe { &*immediate }.cancel();
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn _tevent_schedule_immediate(
    immediate: *mut Immediate,
    ev: *mut Context,
    handler: Option<ImmediateHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) {
    // SAFETY: the C contract.
    unsafe {
        let scope = &(*ev).scope;
        let Some(main) = scope.main() else {
            return abort_with(
                ev,
                "tevent_schedule_immediate() on a wrapper whose main context is gone",
            );
        };
        (scope.core.ops.schedule_immediate)(immediate, main, handler, data, name, location);
        (*immediate).event.wrap(scope);
    }
}

/// Our back ends' `schedule_immediate`.
pub(crate) unsafe extern "C" fn schedule(
    this: *mut Immediate,
    ev: *mut Context,
    handler: Option<ImmediateHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) {
    // SAFETY: the C contract.
    unsafe {
        let (immediate, scope) = (&*this, &(*ev).scope);
        immediate.cancel();
        if handler.is_some() && !immediate.event.freed.get() {
            immediate.handler.set(handler);
            immediate.event.call.set(Call { data, name, location });
            talloc::set_destructor(this, Some(destroy));
            scope.core.wake();
            immediate.event.attach(scope, Some(scope.core.engine.add_immediate(this.cast())));
        }
    }
}

#[inline(always)]
pub(super) unsafe fn due(this: *const Immediate, core: &Core) {
    // SAFETY: the caller vouches for the immediate, which `run` keeps allocated; the C contract.
    unsafe {
        let Some(handler) = (*this).handler.take() else { return };
        let finish = || {
            if (*this).handler.get().is_none() {
                (*this).event.detach();
            }
            false
        };
        common::run(
            this.cast(),
            core,
            HandlerArgs::Immediate,
            |ev, data| handler(ev, this.cast_mut(), data),
            finish,
        );
    }
}
