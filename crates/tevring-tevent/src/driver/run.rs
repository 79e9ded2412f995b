//! Running a context.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::rc::Rc;

use tevring::engine::{Event, Liveness};

use super::wait::WaitEnd;
use crate::context::abort_with;
use crate::event;
use crate::event::signal;
use crate::support::call_depth;
use crate::support::log::{ERROR, WARNING, show};
use crate::support::process::{errno_of, fail};
use crate::types::tracers::LoopPoint;
use crate::types::{Context, Core, NestingHook};

/// The core of a context that can be run.
#[inline(always)]
unsafe fn runnable(ev: *mut Context, function: &str) -> Option<Rc<Core>> {
    // SAFETY: the caller vouches for the context.
    unsafe {
        let scope = &(*ev).scope;
        if scope.wrapper.is_some() {
            refuse_wrapper(ev, function);
            return None;
        }
        Some(scope.core.clone())
    }
}

#[cold]
unsafe fn refuse_wrapper(ev: *mut Context, function: &str) {
    // SAFETY: the caller vouches for the context.
    unsafe { abort_with(ev, &format!("tevent_wrapper_glue_{function}() called")) };
    fail(libc::ENOSYS, ());
}

#[cold]
unsafe fn refuse_nesting(ev: *mut Context, location: *const c_char) -> c_int {
    // SAFETY: the caller vouches for the context and the string.
    unsafe { abort_with(ev, &format!("tevent_loop_once() nesting at {}", show(location))) };
    fail(libc::ELOOP, -1)
}

/// Runs `body` one level deeper, between the two calls of the nesting hook.
#[inline(always)]
unsafe fn nested(
    ev: *mut Context,
    location: *const c_char,
    body: impl FnOnce(&Core) -> c_int,
) -> c_int {
    // SAFETY: the C contract. Freeing the context removes the hook, so it never gets a dead one.
    unsafe {
        let Some(core) = runnable(ev, "loop_once") else { return -1 };
        let outer = core.nesting.level.get();
        if outer > 0 && !core.nesting.allowed.get() {
            return refuse_nesting(ev, location);
        }
        core.nesting.level.set(outer + 1);
        let mut scratch = ptr::null_mut::<c_void>();
        let mut call_hook = |begin| match core.nesting.hook.get() {
            Some((hook, data)) => {
                hook(ev, data, outer + 1, begin, (&raw mut scratch).cast(), location)
            }
            None => 0,
        };
        let mut result = call_hook(true);
        if result == 0 {
            result = body(&core);
            result = Some(call_hook(false)).filter(|&refusal| refusal != 0).unwrap_or(result);
        }
        core.nesting.level.set(outer);
        result
    }
}

#[inline(always)]
unsafe fn traced_pass(core: &Core, location: *const c_char) -> c_int {
    core.tracers.trace_loop(LoopPoint::BeforeLoopOnce);
    let ev = core.ev.get();
    let ours = ptr::fn_addr_eq(core.ops.loop_once, one_pass as unsafe extern "C" fn(_, _) -> _);
    let result = if ev.is_null() {
        fail(libc::EINVAL, -1)
    } else if ours {
        pass(core)
    } else {
        // SAFETY: the C contract.
        unsafe { (core.ops.loop_once)(ev, location) }
    };
    core.tracers.trace_loop(LoopPoint::AfterLoopOnce);
    call_depth::reset(c"_tevent_loop_once");
    result
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn _tevent_loop_once(
    ev: *mut Context,
    location: *const c_char,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        nested(
            ev,
            location,
            #[inline(always)]
            |core| traced_pass(core, location),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_loop_until(
    ev: *mut Context,
    finished: unsafe extern "C" fn(*mut c_void) -> bool,
    data: *mut c_void,
    location: *const c_char,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        nested(ev, location, |core| {
            let mut result = 0;
            while result == 0 && !finished(data) {
                result = traced_pass(core, location);
            }
            result
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_loop_wait(ev: *mut Context, location: *const c_char) -> c_int {
    // SAFETY: the C contract.
    unsafe { runnable(ev, "loop_wait").map_or(-1, |core| (core.ops.loop_wait)(ev, location)) }
}

/// Our back ends' `loop_wait`.
pub(crate) unsafe extern "C" fn while_events_remain(
    ev: *mut Context,
    location: *const c_char,
) -> c_int {
    // SAFETY: the C contract. A context that has been freed has no events, so it is not run again.
    unsafe {
        let core = (*ev).scope.core.clone();
        while core.has_events() {
            let result = _tevent_loop_once(ev, location);
            if result != 0 {
                return result;
            }
        }
        core.logger
            .log(WARNING, || format!("tevent_loop_wait() is out of events at {}", show(location)));
        0
    }
}

/// Our back ends' `loop_once`.
pub(crate) unsafe extern "C" fn one_pass(ev: *mut Context, _location: *const c_char) -> c_int {
    // SAFETY: the C contract.
    pass(&unsafe { &*ev }.scope.core.clone())
}

#[inline(always)]
fn pass(core: &Core) -> c_int {
    if signal::dispatch(core) {
        return 0;
    }
    if let Some(receiver) = core.receiver.get()
        && receiver.has_any()
    {
        receiver.deliver(core);
        if core.ev.get().is_null() {
            return 0;
        }
    }
    let mut found = core.engine.begin_pass();
    if !core.tracers.has_loop_callback() {
        if found.is_none() {
            found = core.engine.poll_now();
        }
    } else if matches!(found, Some(Event::Watch(..) | Event::Shot(_) | Event::Completion(_))) {
        // An earlier wait found it. Callers still expect their chance to let go of a lock.
        core.tracers.trace_loop(LoopPoint::BeforeWait);
        core.tracers.trace_loop(LoopPoint::AfterWait);
    }
    match found {
        Some(event) if event::dispatch(core, event) => 0,
        _ => wait_and_dispatch(core, found.is_some()),
    }
}

/// The rest of a pass that has run no handler yet. It is out of line, or its preparations would be
/// made in every pass.
///
/// Detaching or parking an event is `progress`: the caller may have nothing left to wait for.
#[inline(never)]
fn wait_and_dispatch(core: &Core, mut progress: bool) -> c_int {
    let mut found = if progress { core.engine.watch_or_timer() } else { None };
    let mut waited = false;
    loop {
        match found {
            Some(event) if event::dispatch(core, event) => return 0,
            Some(_) => progress = true,
            None if !waited => match core.wait(!progress) {
                Ok(_) if signal::dispatch(core) => return 0,
                Ok(WaitEnd::Resume) => {}
                Ok(how) => (progress, waited) = (progress || how == WaitEnd::Ready, true),
                Err(error) => {
                    core.logger.log(ERROR, || error.to_string());
                    return fail(errno_of(&error), -1);
                }
            },
            None if progress || core.waiting.may_block() => return 0,
            None => return fail(libc::EAGAIN, -1),
        }
        found = core.engine.watch_or_timer();
    }
}

impl Core {
    fn has_events(&self) -> bool {
        self.engine.liveness() != Liveness::Empty
            || self.signal_events.get() > 0
            || self.receiver.get().is_some_and(|receiver| receiver.has_proxies())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_loop_allow_nesting(ev: &Context) {
    match ev.main_only("tevent_loop_allow_nesting") {
        Some(core) if core.wrappers.get() > 0 => {
            // SAFETY: the context is live.
            unsafe { abort_with(core.ev.get(), "tevent_loop_allow_nesting() with wrapper") };
        }
        Some(core) => core.nesting.allowed.set(true),
        None => {}
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_loop_set_nesting_hook(
    ev: &Context,
    hook: Option<NestingHook>,
    data: *mut c_void,
) {
    let core = &ev.scope.core;
    match (core.nesting.hook.get(), hook) {
        (None, _) => core.nesting.hook.set(hook.map(|hook| (hook, data))),
        (Some((old, old_data)), Some(new)) if ptr::fn_addr_eq(old, new) && old_data == data => {}
        // SAFETY: the pointer is null or live.
        _ => unsafe { abort_with(core.ev.get(), "tevent: Violation of nesting hook rules\n") },
    }
}
