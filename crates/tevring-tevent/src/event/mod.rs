//! Events, a file for each kind. Here is what tells the kinds apart.

pub(crate) mod common;
pub(crate) mod fd;
pub(crate) mod immediate;
pub(crate) mod operation;
pub(crate) mod signal;
mod signal_list;
pub(crate) mod timer;

use std::rc::Rc;

use tevring::engine::{Event as Found, Host};

use self::operation::Progress;
use crate::types::{Core, Event, Wrapper};

/// Acts on what the engine found. Returns whether a handler ran.
#[inline(always)]
pub(crate) fn dispatch(core: &Core, found: Found) -> bool {
    let Found::Watch(token, ready, condition) = found else { return dispatch_other(core, found) };
    let event = core.engine.with_picked(token, |event| *event);
    // SAFETY: an event leaves the engine before it is freed, and is there as what it is.
    unsafe { fd::ready(event.cast(), core, ready, condition) }
}

/// Out of line, which leaves the registers to descriptor events.
#[inline(never)]
fn dispatch_other(core: &Core, found: Found) -> bool {
    let Some(event) = core.engine.with_payload(found.token(), |event| *event) else { return false };
    // SAFETY: an event leaves the engine before it is freed, and is there as what it is.
    unsafe {
        match found {
            Found::Immediate(_) => immediate::due(event.cast(), core),
            Found::Timer(token, _) => timer::due(event.cast(), core, token),
            Found::WatchEnded(_) => fd::closed(&*event.cast(), core),
            Found::Shot(_) => operation::report(event.cast(), core, Progress::Item),
            Found::Completion(_) => operation::report(event.cast(), core, Progress::End),
            Found::Watch(..) | Found::Signal(_) => {}
        }
    }
    !matches!(found, Found::WatchEnded(_) | Found::Signal(_) | Found::Watch(..))
}

/// Detaches all of a context's events, and closes its kernel objects.
pub(crate) fn detach_all(core: &Core) {
    if core.tracers.has_event_callback() {
        detach_each(core, |_| true);
    } else if core.signal_events.get() > 0 {
        signal::detach_each(core, |_| true);
    }
    for event in core.engine.clear() {
        // SAFETY: an event leaves the engine before it is freed, and no callback runs here.
        let event = unsafe { &*event };
        event.token.set(None);
        event.core.set(None);
        event.wrapper.set(None);
    }
}

pub(crate) fn detach_wrapped(core: &Core, wrapper: &Rc<Wrapper>) {
    detach_each(core, |event| event.is_wrapped_by(wrapper));
    // As when one operation is abandoned: the loop may never wait again.
    core.flush_releases();
}

/// Goes by tokens, because a trace callback may free the events that come later.
fn detach_each(core: &Core, chosen: impl Fn(&Event) -> bool) {
    let mut tokens = Vec::new();
    core.engine.for_each(|&event| {
        // SAFETY: an event leaves the engine before it is freed.
        let event = unsafe { &*event };
        tokens.extend(event.token.get().filter(|_| chosen(event)).map(|token| (event.kind, token)));
    });
    tokens.sort_by_key(|&(kind, _)| kind);
    for (_, token) in tokens {
        // SAFETY: as above.
        core.engine
            .with_payload(token, |event| *event)
            .inspect(|&event| unsafe { &*event }.detach());
    }
    signal::detach_each(core, chosen);
}
