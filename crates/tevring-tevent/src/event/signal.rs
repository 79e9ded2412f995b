//! Signal events. As in tevent, whichever context looks first serves those of the others too,
//! though only of contexts that the same thread was the last to run or add them to.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use tevring::engine::{Delivery, INFO_BACKLOG, SignalReader, deliveries};

use super::common;
use super::signal_list::{LIST, Registration, each, find};
use crate::context::wrapper::HandlerArgs;
use crate::support::process::{errno_of, fail};
use crate::support::talloc::{self, Parent};
use crate::types::tracers::Kind;
use crate::types::{Call, Context, Core, Event, SignalEvent, SignalHandler};

#[inline]
fn this_thread() -> libc::pthread_t {
    // SAFETY: this call always succeeds.
    unsafe { libc::pthread_self() }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_num_signals() -> usize {
    // Twice the first real-time signal: the figure that programs know from tevent.
    (2 * libc::SIGRTMIN()).max(libc::SIGRTMAX() + 1) as usize
}

#[unsafe(no_mangle)]
extern "C" fn tevent_sa_info_queue_count() -> usize {
    INFO_BACKLOG
}

#[unsafe(no_mangle)]
extern "C" fn tevent_signal_support(ev: &Context) -> bool {
    ev.scope.core.ops.add_signal.is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_add_signal(
    ev: *mut Context,
    parent: Parent,
    number: c_int,
    flags: c_int,
    handler: Option<SignalHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) -> *mut SignalEvent {
    // SAFETY: the C contract.
    unsafe {
        common::add_through(ev, |core, main| match core.ops.add_signal {
            Some(add) => add(main, parent, number, flags, handler, data, name, location),
            None => fail(libc::ENOSYS, ptr::null_mut()),
        })
    }
}

/// Our back ends' `add_signal`.
pub(crate) unsafe extern "C" fn add(
    ev: *mut Context,
    parent: Parent,
    number: c_int,
    flags: c_int,
    handler: Option<SignalHandler>,
    data: *mut c_void,
    name: *const c_char,
    location: *const c_char,
) -> *mut SignalEvent {
    let event = Event::new(Kind::Signal, Call { data, name, location });
    let signal = SignalEvent { event, number, flags, handler, reader: RefCell::new(None) };
    // SAFETY: the C contract.
    unsafe {
        let Some(signal) = common::allocate(ev, parent, signal, destroy) else {
            return ptr::null_mut();
        };
        let scope = &(*ev).scope;
        let core = &*scope.core;
        match core.engine.listen_for_signals(true).and_then(|()| SignalReader::open(number, flags))
        {
            Ok(reader) => drop((*signal).reader.replace(Some(reader))),
            Err(error) => {
                core.engine.listen_for_signals(core.signal_events.get() > 0).ok();
                talloc::free(signal);
                return fail(errno_of(&error), ptr::null_mut());
            }
        }
        core.signal_events.set(core.signal_events.get() + 1);
        core.signals_seen.set(None);
        LIST.with(|list| {
            list.last_id += 1;
            let (event, core) = (signal.expose_provenance(), ptr::from_ref(core).addr());
            let at = list.events.partition_point(|other| other.number < number);
            list.events.insert(
                at,
                Registration { id: list.last_id, number, event, core, thread: this_thread() },
            );
        });
        (*signal).event.attach(scope, None);
        signal
    }
}

unsafe extern "C" fn destroy(signal: *mut SignalEvent) -> c_int {
    // SAFETY: talloc calls this with the event still whole.
    unsafe {
        (*signal).event.detach();
        (*signal).event.release("tevent_signal")
    }
}

pub(super) fn detach_each(core: &Core, chosen: impl Fn(&Event) -> bool) {
    for signal in each(|entry| entry.core == ptr::from_ref(core).addr()).filter_map(find) {
        // SAFETY: a listed event is live.
        let event = unsafe { &(*signal).event };
        if chosen(event) {
            event.detach();
        }
    }
}

/// Runs the handlers of all pending signals, and returns whether there were any.
#[inline(always)]
pub(crate) fn dispatch(core: &Core) -> bool {
    core.signal_events.get() > 0
        && core.signals_seen.get() != Some((this_thread(), deliveries()))
        && dispatch_all(core)
}

#[cold]
fn dispatch_all(core: &Core) -> bool {
    let (thread, mut served) = (this_thread(), false);
    core.signals_seen.set(Some((thread, deliveries())));
    let ours = each(|entry| {
        if entry.core == ptr::from_ref(core).addr() {
            entry.thread = thread;
        }
        entry.thread == thread
    });
    for id in ours {
        // Bounded, so that one handler cannot run so far ahead that the next loses details.
        for round in 1..=INFO_BACKLOG {
            let Some(signal) = find(id) else { break };
            // SAFETY: a listed event is live, and this thread may use it.
            let (flags, delivery) = unsafe {
                (
                    (*signal).flags,
                    (*signal).reader.borrow_mut().as_mut().and_then(SignalReader::take),
                )
            };
            let Some(delivery) = delivery else { break };
            served = true;
            // SAFETY: as above.
            unsafe { deliver(signal, delivery) };
            if flags & libc::SA_SIGINFO == 0 {
                break;
            } else if round == INFO_BACKLOG {
                core.signals_seen.set(None);
            }
        }
    }
    served
}

unsafe fn deliver(this: *const SignalEvent, delivery: Delivery) {
    // SAFETY: the caller vouches for the event, which `run` keeps allocated. All zeroes is a valid
    // siginfo_t, and the handler's pointer outlives its call.
    unsafe {
        let &SignalEvent { number, flags, handler, ref event, .. } = &*this;
        let Some(core) = event.core() else { return };
        let (mut kept, mut bare) = (delivery.info, std::mem::zeroed::<libc::siginfo_t>());
        bare.si_signo = number;
        let info: *mut c_void = match &mut kept {
            Some(info) => ptr::from_mut(info).cast(),
            None if flags & libc::SA_SIGINFO != 0 => (&raw mut bare).cast(),
            None => ptr::null_mut(),
        };
        let count = delivery.count.try_into().unwrap_or(c_int::MAX);
        let call = |ev, data| {
            handler.map_or((), |handler| handler(ev, this.cast_mut(), number, count, info, data))
        };
        common::run(this.cast(), &core, HandlerArgs::Signal { number, count, info }, call, || {
            flags & libc::SA_RESETHAND != 0
        });
    }
}
