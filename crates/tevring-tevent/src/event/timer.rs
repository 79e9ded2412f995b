//! Timers, whose deadlines are on the wall clock.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use libc::timeval;
use tevring::engine::{NEVER, Nanos, TimeBase, Token};

use super::common;
use crate::context::wrapper::HandlerArgs;
use crate::support::talloc::Parent;
use crate::support::timeval::{tevent_timeval_current, to_nanos};
use crate::types::tracers::{EventPoint, Kind};
use crate::types::{Call, Context, Core, Event, Timer, TimerHandler};

fn is_at_once(deadline: timeval) -> bool {
    deadline.tv_sec == 0 && deadline.tv_usec == 0
}

/// The deadline {0,0} precedes all others, even those before 1970.
fn engine_deadline(deadline: timeval) -> Nanos {
    if is_at_once(deadline) { 0 } else { to_nanos(deadline).max(1) }
}

/// When the context's first timer is due.
pub(crate) fn first_deadline(core: &Core) -> Nanos {
    let mut deadline = NEVER;
    core.engine.peek_first_timer(TimeBase::Wall, |&timer| {
        // SAFETY: an event leaves the engine before it is freed, and is there as what it is.
        deadline = engine_deadline(unsafe { &*timer.cast::<Timer>() }.deadline.get());
    });
    deadline
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn _tevent_add_timer(
    ev: *mut Context,
    parent: Parent,
    deadline: timeval,
    handler: Option<TimerHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) -> *mut Timer {
    // SAFETY: the C contract.
    unsafe {
        common::add_through(ev, |core, main| {
            (core.ops.add_timer)(main, parent, deadline, handler, data, name, location)
        })
    }
}

/// Our back ends' `add_timer`.
pub(crate) unsafe extern "C" fn add(
    ev: *mut Context,
    parent: Parent,
    deadline: timeval,
    handler: Option<TimerHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) -> *mut Timer {
    let timer = Timer {
        event: Event::new(Kind::Timer, Call { data, name, location }),
        deadline: Cell::new(deadline),
        handler,
    };
    // SAFETY: the C contract.
    unsafe {
        let Some(timer) = common::allocate(ev, parent, timer, destroy) else {
            return ptr::null_mut();
        };
        let scope = &(*ev).scope;
        let deadline = engine_deadline(deadline);
        let token = scope.core.engine.add_timer(TimeBase::Wall, deadline, timer.cast());
        scope.core.wake_for_timer(deadline);
        (*timer).event.attach(scope, Some(token));
        timer
    }
}

unsafe extern "C" fn destroy(timer: *mut Timer) -> c_int {
    // SAFETY: talloc calls this with the timer still whole.
    unsafe {
        (*timer).event.detach();
        (*timer).event.release("tevent_timer")
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_update_timer(timer: &Timer, deadline: timeval) {
    let (Some(core), Some(token)) = (timer.event.core(), timer.event.token.get()) else { return };
    timer.event.trace(&core, EventPoint::Detach);
    timer.deadline.set(deadline);
    core.engine.reset_timer(token, TimeBase::Wall, engine_deadline(deadline));
    core.changed();
    core.wake_for_timer(engine_deadline(deadline));
    timer.event.trace(&core, EventPoint::Attach);
}

/// Timers fire in another order than they lie in memory, so we ask for the next one early.
#[inline(always)]
fn prefetch(timer: *const Timer) {
    /// talloc's header lies just before the object.
    const HEADER: isize = 96;
    for offset in (-HEADER..size_of::<Timer>() as isize + 63).step_by(64) {
        let _line = timer.cast::<i8>().wrapping_offset(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is only a hint, whatever the address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(_line, std::arch::x86_64::_MM_HINT_T0);
        }
    }
}

#[inline(always)]
pub(super) unsafe fn due(this: *const Timer, core: &Core, token: Token) {
    core.engine.peek_first_timer(TimeBase::Wall, |&next| prefetch(next.cast()));
    // SAFETY: the caller vouches for the timer, which `run` keeps allocated; the C contract.
    unsafe {
        let requested = (*this).deadline.get();
        let now = if is_at_once(requested) { requested } else { tevent_timeval_current() };
        if core.monitor.is_on() && !is_at_once(requested) {
            core.monitor
                .note_lateness(engine_deadline(now).saturating_sub(engine_deadline(requested)));
        }
        let handler = |ev, data| {
            (*this).handler.map_or((), |handler| handler(ev, this.cast_mut(), now, data))
        };
        let finish = || {
            let updated = (*this).event.is_attached() && core.engine.fired_timer(token).is_none();
            if !updated {
                (*this).event.detach();
            }
            !updated
        };
        common::run(this.cast(), core, HandlerArgs::Timer { requested, now }, handler, finish);
    }
}
