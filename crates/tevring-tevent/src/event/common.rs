//! What all kinds of event have in common: attaching, running and being freed.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::rc::Rc;

use tevring::engine::Token;
use tevring::monitor::{self, Label, Span};

use super::signal_list;
use crate::context::abort_with;
use crate::context::wrapper::{HandlerArgs, Side};
use crate::support::process::fail;
use crate::support::rc_cell::RcCell;
use crate::support::talloc::{self, Object, Parent};
use crate::types::tracers::{EventPoint, Kind};
use crate::types::{Call, Context, Core, Event, Scope, Wrapper};

impl Event {
    pub(super) fn new(kind: Kind, call: Call) -> Self {
        Self {
            kind,
            core: RcCell::empty(),
            wrapper: RcCell::empty(),
            token: Cell::new(None),
            call: Cell::new(call),
            tag: Cell::new(0),
            busy: Cell::new(0),
            freed: Cell::new(false),
        }
    }

    #[inline]
    pub(super) fn core(&self) -> Option<Rc<Core>> {
        self.core.get()
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.core.is_some()
    }

    #[inline]
    pub(super) fn trace(&self, core: &Core, point: EventPoint) {
        core.tracers.trace_event(self.kind, ptr::from_ref(self).cast(), point);
    }

    #[inline]
    pub(super) fn attach(&self, scope: &Scope, token: Option<Token>) {
        self.core.set(Some(scope.core.clone()));
        self.wrapper.set(scope.wrapper.clone());
        self.token.set(token);
        scope.core.changed();
        self.trace(&scope.core, EventPoint::Attach);
    }

    /// Stops the event for good, or an immediate until it is scheduled again.
    #[inline]
    pub(super) fn detach(&self) {
        let Some(core) = self.core.take() else { return };
        self.wrapper.set(None);
        match self.token.take() {
            Some(token) => drop(core.engine.remove(token)),
            None if self.kind == Kind::Signal => signal_list::deregister(&core, self),
            None => {}
        }
        core.changed();
        self.trace(&core, EventPoint::Detach);
    }

    /// Notes that the event was added through `scope`'s wrapper, if that is one.
    #[inline]
    pub(super) fn wrap(&self, scope: &Scope) {
        if scope.wrapper.is_some() && self.is_attached() {
            self.wrapper.set(scope.wrapper.clone());
        }
    }

    pub(super) fn is_wrapped_by(&self, wrapper: &Rc<Wrapper>) -> bool {
        self.wrapper.get().is_some_and(|own| Rc::ptr_eq(&own, wrapper))
    }

    /// The end of a destructor: 0 to let the memory go, or -1 until the handler has returned.
    #[inline]
    pub(super) unsafe fn release(&self, noun: &str) -> c_int {
        let first_attempt = !self.freed.replace(true);
        if self.busy.get() == 0 {
            return 0;
        }
        // SAFETY: the caller vouches that this is the start of a talloc object.
        unsafe { defer_free(ptr::from_ref(self).cast(), first_attempt, noun) }
    }
}

/// Refuses to free an object that is in use. If its parent goes, talloc finds it another; any other
/// further attempt is a mistake.
#[cold]
pub(crate) unsafe fn defer_free(object: *const c_void, first_attempt: bool, noun: &str) -> c_int {
    // SAFETY: the caller vouches for the object.
    unsafe {
        if !first_attempt && !talloc::goes_with_parent(object) {
            abort_with(ptr::null_mut(), &format!("{noun} double free"));
        }
    }
    -1
}

/// Makes an event under `parent`, or under the context if that is null.
#[inline]
pub(super) unsafe fn allocate<T: Object>(
    ev: *mut Context,
    parent: Parent,
    event: T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
) -> Option<*mut T> {
    // SAFETY: the caller vouches for both parents.
    unsafe {
        let object = talloc::new(if parent.is_null() { ev.cast() } else { parent }, event);
        (!object.is_null()).then(|| talloc::set_destructor(object, Some(destroy))).map(|()| object)
    }
}

/// Has the main context's back end add an event, on behalf of `ev`, which may be a wrapper.
#[inline]
pub(super) unsafe fn add_through<T>(
    ev: *mut Context,
    add: impl FnOnce(&Core, *mut Context) -> *mut T,
) -> *mut T {
    // SAFETY: the caller vouches for the context, and that a `T` starts with an `Event`.
    unsafe {
        let scope = &(*ev).scope;
        let Some(main) = scope.main() else { return fail(libc::EINVAL, ptr::null_mut()) };
        let added = add(&scope.core, main);
        added.cast::<Event>().as_ref().inspect(|event| event.wrap(scope));
        added
    }
}

/// Calls an attached event's handler, with its wrapper's hooks and the trace callback.
///
/// If one of those detaches the event, the handler is left out: its data may be gone too.
/// `finish` runs last while the event is still allocated, and says whether running uses it up.
#[inline(always)]
pub(super) unsafe fn run(
    this: *const Event,
    core: &Core,
    args: HandlerArgs,
    handler: impl FnOnce(*mut Context, *mut c_void),
    finish: impl FnOnce() -> bool,
) {
    // SAFETY: the caller vouches for the event, which being busy keeps allocated; the C contract.
    unsafe {
        let event = &*this;
        event.busy.set(event.busy.get() + 1);
        let data = event.call.get().data;
        let monitored = if core.monitor.is_on() { monitor_call(event, core) } else { None };
        let runs = match event.wrapper.get() {
            None => call_handler(event, core, core.ev.get(), data, handler),
            Some(wrapper) => call_wrapped(this, core, wrapper, args, handler),
        };
        drop(monitored);
        let spent = finish() && runs;
        event.busy.set(event.busy.get() - 1);
        if event.busy.get() == 0 && (spent || event.freed.get()) {
            talloc::free(this);
        }
    }
}

#[inline(never)]
unsafe fn monitor_call(event: &Event, core: &Core) -> Option<Span> {
    let kind = match event.kind {
        Kind::Fd => monitor::Kind::Watch,
        Kind::Timer => monitor::Kind::Timer,
        Kind::Immediate => monitor::Kind::Immediate,
        Kind::Signal => monitor::Kind::Signal,
    };
    let Call { name, location, .. } = event.call.get();
    // SAFETY: the C contract, by which they last as long as the event.
    core.monitor.enter(kind, unsafe { Label::of_c(name, location) }, &|| core.engine.figures())
}

macro_rules! tag_accessors {
    ($($set:ident, $get:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $set(event: Option<&Event>, tag: u64) {
            event.inspect(|event| event.tag.set(tag));
        }

        #[unsafe(no_mangle)]
        extern "C" fn $get(event: Option<&Event>) -> u64 {
            event.map_or(0, |event| event.tag.get())
        }
    )*};
}

tag_accessors! {
    tevent_fd_set_tag, tevent_fd_get_tag;
    tevent_timer_set_tag, tevent_timer_get_tag;
    tevent_immediate_set_tag, tevent_immediate_get_tag;
    tevent_signal_set_tag, tevent_signal_get_tag;
}

/// Returns whether the event was still attached after the trace callback, and so ran.
#[inline(always)]
fn call_handler(
    event: &Event,
    core: &Core,
    ev: *mut Context,
    data: *mut c_void,
    handler: impl FnOnce(*mut Context, *mut c_void),
) -> bool {
    event.trace(core, EventPoint::BeforeHandler);
    event.is_attached().then(|| handler(ev, data)).is_some()
}

#[cold]
#[inline(never)]
unsafe fn call_wrapped(
    this: *const Event,
    core: &Core,
    wrapper: Rc<Wrapper>,
    args: HandlerArgs,
    handler: impl FnOnce(*mut Context, *mut c_void),
) -> bool {
    // SAFETY: the caller keeps the event allocated; the C contract.
    unsafe {
        let event = &*this;
        let Call { data, name, location } = event.call.get();
        let Some(ev) = wrapper.enter() else {
            return call_handler(event, core, core.ev.get(), data, handler);
        };
        let hook = |side| {
            wrapper.call_hook(side, core.ev.get(), this.cast_mut().cast(), args, name, location)
        };
        hook(Side::Before);
        let runs = call_handler(event, core, ev, data, handler);
        hook(Side::After);
        wrapper.leave();
        runs
    }
}
