//! Wrappers: contexts whose events run on a main context, between hooks of the program's own.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::rc::Rc;

use libc::timeval;

use super::{Context, Scope};
use crate::diagnostics::abort_with;
use crate::event;
use crate::process::fail;
use crate::talloc::{self, Parent};
use crate::threads::Presence;

const MOST_IN_USE: usize = 32;

type Ev = *mut Context;
type Data = *mut c_void;
type Text = *const c_char;
type FdHook = unsafe extern "C" fn(Ev, Data, Ev, Data, u16, Text, Text);
type TimerHook = unsafe extern "C" fn(Ev, Data, Ev, Data, timeval, timeval, Text, Text);
type ImmediateHook = unsafe extern "C" fn(Ev, Data, Ev, Data, Text, Text);
type SignalHook = unsafe extern "C" fn(Ev, Data, Ev, Data, c_int, c_int, Data, Text, Text);

/// `struct tevent_wrapper_ops`. Each pair is the hook before a handler, and the one after.
#[repr(C)]
pub(crate) struct WrapperOps {
    name: Text,
    before_use: Option<unsafe extern "C" fn(Ev, Data, Ev, Text) -> bool>,
    after_use: Option<unsafe extern "C" fn(Ev, Data, Ev, Text)>,
    fd: [Option<FdHook>; 2],
    timer: [Option<TimerHook>; 2],
    immediate: [Option<ImmediateHook>; 2],
    signal: [Option<SignalHook>; 2],
}

/// What a handler is about to be given, beyond its event.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    Fd { flags: u16 },
    Timer { requested: timeval, now: timeval },
    Immediate,
    Signal { number: c_int, count: c_int, info: Data },
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Before,
    After,
}

pub(crate) struct Wrapper {
    /// Stays allocated while in use, even after it has been freed.
    object: Cell<Ev>,
    ops: *const WrapperOps,
    state: Data,
    in_use: Cell<bool>,
    /// Withdrawn when the wrapper is freed.
    pub(crate) presence: Presence,
}

/// The contexts in use, innermost last. With no destructor, it still works while a thread exits.
struct Stack {
    contexts: [Cell<Ev>; MOST_IN_USE],
    depth: Cell<usize>,
}

thread_local! {
    static IN_USE: Stack = const {
        Stack { contexts: [const { Cell::new(ptr::null_mut()) }; MOST_IN_USE], depth: Cell::new(0) }
    };
}

impl Stack {
    /// False if it is full.
    fn push(&self, ev: Ev) -> bool {
        let Some(place) = self.contexts.get(self.depth.get()) else { return false };
        place.set(ev);
        self.depth.update(|depth| depth + 1);
        true
    }

    /// The error names the misuse.
    fn pop(&self, ev: Ev) -> Result<(), &'static str> {
        let top = self.depth.get().checked_sub(1).ok_or("tevent_wrapper stack already empty")?;
        if self.contexts[top].get() != ev {
            return Err("tevent_wrapper_pop_use mismatch ev!");
        }
        self.depth.set(top);
        Ok(())
    }
}

impl Wrapper {
    /// The wrapper's context, or null once it has been freed.
    pub(crate) fn ev(&self) -> Ev {
        if self.presence.holds() { self.object.get() } else { ptr::null_mut() }
    }

    /// Marks the wrapper as in use for a handler, and returns its context.
    pub(crate) fn enter(&self) -> Option<Ev> {
        // SAFETY: an attached event's wrapper is live.
        unsafe { push(self.object.get()) }.then(|| self.object.get())
    }

    /// Undoes a successful [`Wrapper::enter`].
    pub(crate) fn leave(&self) {
        // SAFETY: a wrapper in use stays allocated.
        unsafe {
            if pop(self.object.get()) {
                self.release();
            }
        }
    }

    unsafe fn release(&self) {
        self.in_use.set(false);
        if !self.presence.holds() {
            // SAFETY: the caller vouches that the object is allocated; its free was put off until now.
            unsafe { talloc::free(self.object.get()) };
        }
    }

    pub(crate) unsafe fn call_hook(
        &self,
        side: Side,
        main: Ev,
        event: Data,
        occasion: Occasion,
        name: Text,
        location: Text,
    ) {
        let (ev, state, side) = (self.object.get(), self.state, side as usize);
        // SAFETY: the C contract, and the caller vouches for the event.
        unsafe {
            let ops = &*self.ops;
            match occasion {
                Occasion::Fd { flags } => {
                    ops.fd[side].map(|hook| hook(ev, state, main, event, flags, name, location))
                }
                Occasion::Timer { requested, now } => ops.timer[side]
                    .map(|hook| hook(ev, state, main, event, requested, now, name, location)),
                Occasion::Immediate => {
                    ops.immediate[side].map(|hook| hook(ev, state, main, event, name, location))
                }
                Occasion::Signal { number, count, info } => ops.signal[side]
                    .map(|hook| hook(ev, state, main, event, number, count, info, name, location)),
            };
        }
    }
}

unsafe fn push(ev: Ev) -> bool {
    // SAFETY: the caller vouches for the context.
    unsafe {
        let wrapper = (*ev).scope.wrapper.as_deref();
        let misuse = if wrapper.is_some_and(|wrapper| wrapper.in_use.get()) {
            "wrapper already busy!"
        } else if !IN_USE.with(|stack| stack.push(ev)) {
            "TEVENT_WRAPPER_STACK_SIZE overflow"
        } else {
            wrapper.inspect(|wrapper| wrapper.in_use.set(true));
            return true;
        };
        abort_with(ev, misuse);
        false
    }
}

unsafe fn pop(ev: Ev) -> bool {
    let Err(misuse) = IN_USE.with(|stack| stack.pop(ev)) else { return true };
    // SAFETY: the caller vouches for the context.
    unsafe { abort_with(ev, misuse) };
    false
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_context_wrapper_create(
    main: &Context,
    parent: Parent,
    ops: *const WrapperOps,
    state_out: *mut Data,
    state_size: usize,
    state_type: Text,
    _location: Text,
) -> Ev {
    let core = &main.scope.core;
    if main.scope.wrapper.is_some() || core.nesting.allowed.get() {
        return fail(libc::EINVAL, ptr::null_mut());
    }
    // SAFETY: the C contract, and both objects are checked for null before use.
    unsafe {
        let ev = talloc::new(parent, Context { scope: main.scope.clone() });
        if ev.is_null() {
            return ev;
        }
        let state = talloc::_talloc_zero(ev.cast(), state_size, state_type);
        let wrapper = Wrapper {
            object: Cell::new(ev),
            ops,
            state,
            in_use: Cell::new(false),
            presence: Presence::new(),
        };
        (*ev).scope.wrapper = Some(Rc::new(wrapper));
        core.wrappers.set(core.wrappers.get() + 1);
        talloc::set_destructor(ev, Some(destroy));
        if state.is_null() {
            talloc::free(ev);
            return ptr::null_mut();
        }
        state_out.write(state);
        ev
    }
}

unsafe extern "C" fn destroy(ev: Ev) -> c_int {
    // SAFETY: talloc calls this with the wrapper still whole, and frees it only if we return 0.
    unsafe {
        let Scope { core, wrapper: Some(wrapper) } = Scope::new(ev) else { return 0 };
        let first_attempt = wrapper.presence.withdraw();
        if first_attempt {
            core.wrappers.set(core.wrappers.get() - 1);
            event::detach_wrapped(&core, &wrapper);
        }
        if wrapper.in_use.get() {
            return event::put_off_free(ev.cast(), first_attempt, "tevent_context wrapper");
        }
        // Their destructors may use the wrapper, so they go before its state does.
        talloc::talloc_free_children(ev.cast());
        ev.drop_in_place();
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_context_push_use(ev: Ev, location: Text) -> bool {
    // SAFETY: the C contract.
    unsafe {
        let scope = Scope::new(ev);
        let Some(main) = scope.main().filter(|_| push(ev)) else { return false };
        let Some(wrapper) = scope.wrapper else { return true };
        let accepted =
            (*wrapper.ops).before_use.is_none_or(|hook| hook(ev, wrapper.state, main, location));
        if !accepted {
            wrapper.leave();
        }
        accepted
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_context_pop_use(ev: Ev, location: Text) {
    // SAFETY: the C contract; a wrapper in use stays allocated.
    unsafe {
        let scope = Scope::new(ev);
        if pop(ev)
            && let Some(wrapper) = scope.wrapper
        {
            let main = scope.core.ev.get();
            if let Some(hook) = (*wrapper.ops).after_use.filter(|_| !main.is_null()) {
                hook(ev, wrapper.state, main, location);
            }
            wrapper.release();
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_context_is_wrapper(ev: &Context) -> bool {
    ev.scope.wrapper.is_some()
}

#[unsafe(no_mangle)]
extern "C" fn tevent_context_same_loop(first: Option<&Context>, second: Option<&Context>) -> bool {
    let main = |ev: Option<&Context>| ev?.scope.main();
    main(first).is_some() && main(first) == main(second)
}
