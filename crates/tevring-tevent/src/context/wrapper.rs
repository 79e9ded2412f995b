//! Wrappers: contexts whose events run on a main context, between hooks of the program's own.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

use libc::timeval;

use super::abort_with;
use crate::support::talloc;
use crate::types::{Context, Data, Ev, Scope, Text, Wrapper};

const MAX_IN_USE: usize = 32;

/// What a handler is about to be given, beyond its event.
#[derive(Clone, Copy)]
pub(crate) enum HandlerArgs {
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

/// The contexts in use, innermost last. With no destructor, it still works while a thread exits.
struct Stack {
    contexts: [Cell<Ev>; MAX_IN_USE],
    depth: Cell<usize>,
}

thread_local! {
    static IN_USE: Stack = const {
        Stack { contexts: [const { Cell::new(ptr::null_mut()) }; MAX_IN_USE], depth: Cell::new(0) }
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
        if self.alive.is_set() { self.object.get() } else { ptr::null_mut() }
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
        if !self.alive.is_set() {
            // SAFETY: the caller vouches that the object is allocated; its free was put off until now.
            unsafe { talloc::free(self.object.get()) };
        }
    }

    pub(crate) unsafe fn call_hook(
        &self,
        side: Side,
        main: Ev,
        event: Data,
        args: HandlerArgs,
        name: Text,
        location: Text,
    ) {
        let (ev, state, side) = (self.object.get(), self.state, side as usize);
        // SAFETY: the C contract, and the caller vouches for the event.
        unsafe {
            let ops = &*self.ops;
            match args {
                HandlerArgs::Fd { flags } => {
                    ops.fd[side].map(|hook| hook(ev, state, main, event, flags, name, location))
                }
                HandlerArgs::Timer { requested, now } => ops.timer[side]
                    .map(|hook| hook(ev, state, main, event, requested, now, name, location)),
                HandlerArgs::Immediate => {
                    ops.immediate[side].map(|hook| hook(ev, state, main, event, name, location))
                }
                HandlerArgs::Signal { number, count, info } => ops.signal[side]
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
