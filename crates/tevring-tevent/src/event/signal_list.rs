//! The process's attached signal events.

use std::ffi::c_int;
use std::ptr;

use tevring::engine::ForkSafe;

use crate::types::{Core, Event, SignalEvent};

/// An attached event. Addresses are kept as numbers, as they mean something to one thread only.
pub(super) struct Registration {
    pub(super) id: u64,
    pub(super) number: c_int,
    pub(super) event: usize,
    pub(super) core: usize,
    pub(super) thread: libc::pthread_t,
}

/// By rising number, and then newest first.
pub(super) struct List {
    pub(super) events: Vec<Registration>,
    pub(super) last_id: u64,
}

pub(super) static LIST: ForkSafe<List> = ForkSafe::new(List { events: Vec::new(), last_id: 0 });

/// Stops a signal event from being served, and restores the disposition if it was the last.
pub(super) fn deregister(core: &Core, event: &Event) {
    let address = ptr::from_ref(event).addr();
    LIST.with(|list| list.events.retain(|entry| entry.event != address));
    // SAFETY: this is the first field of a signal event, whose address `add` exposed.
    unsafe { &*ptr::with_exposed_provenance::<SignalEvent>(address) }.reader.take();
    core.signal_events.set(core.signal_events.get() - 1);
    if core.signal_events.get() == 0 {
        core.engine.listen_for_signals(false).ok();
    }
}

/// The ids of the events that `chosen` picks. A callback may free one before its turn comes.
pub(super) fn each(mut chosen: impl FnMut(&mut Registration) -> bool) -> impl Iterator<Item = u64> {
    let ids: Vec<u64> = LIST.with(|list| {
        list.events.iter_mut().filter_map(|entry| chosen(entry).then_some(entry.id)).collect()
    });
    ids.into_iter()
}

pub(super) fn find(id: u64) -> Option<*const SignalEvent> {
    LIST.with(|list| {
        list.events
            .iter()
            .find(|entry| entry.id == id)
            .map(|entry| ptr::with_exposed_provenance(entry.event))
    })
}
