//! The loops that a signal wakes: a list that the signal handler can walk without a lock.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use crate::sys::fork::{self, Generation};
use crate::sys::notifier::Notifier;

/// Slots are reused but never freed, so there are as many as there were listeners at once.
struct ListenerSlot {
    generation: Generation,
    notifier: AtomicPtr<Notifier>,
    /// Signal handlers that may be using `notifier`.
    users: AtomicU32,
    next: Option<&'static ListenerSlot>,
}

static NEWEST: AtomicPtr<ListenerSlot> = AtomicPtr::new(ptr::null_mut());

/// This process's slots. Those inherited from a parent lie behind them.
fn slots() -> impl Iterator<Item = &'static ListenerSlot> {
    // SAFETY: NEWEST is null or points to a leaked slot.
    let newest = unsafe { NEWEST.load(SeqCst).as_ref() };
    let generation = fork::generation();
    std::iter::successors(newest, |slot| slot.next)
        .take_while(move |slot| slot.generation == generation)
}

pub(super) fn notify_all() {
    for slot in slots() {
        slot.users.fetch_add(1, SeqCst);
        // SAFETY: a listener keeps its notifier alive until the slot is empty and has no users.
        if let Some(notifier) = unsafe { slot.notifier.load(SeqCst).as_ref() } {
            notifier.notify();
        }
        slot.users.fetch_sub(1, SeqCst);
    }
}

/// While this lives, every caught signal wakes its loop.
pub struct Listener {
    slot: &'static ListenerSlot,
    _notifier: Arc<Notifier>,
}

impl Listener {
    pub(crate) fn new(notifier: Arc<Notifier>) -> Self {
        let _one_at_a_time = fork::exclude_forks();
        let slot = slots().find(|slot| slot.notifier.load(SeqCst).is_null()).unwrap_or_else(|| {
            let slot: &ListenerSlot = Box::leak(Box::new(ListenerSlot {
                generation: fork::generation(),
                notifier: AtomicPtr::default(),
                users: AtomicU32::new(0),
                // SAFETY: as in `slots`.
                next: unsafe { NEWEST.load(SeqCst).as_ref() },
            }));
            NEWEST.store(ptr::from_ref(slot).cast_mut(), SeqCst);
            slot
        });
        slot.notifier.store(Arc::as_ptr(&notifier).cast_mut(), SeqCst);
        Self { slot, _notifier: notifier }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.slot.generation == fork::generation() {
            self.slot.notifier.store(ptr::null_mut(), SeqCst);
            while self.slot.users.load(SeqCst) != 0 {
                std::thread::yield_now();
            }
        }
    }
}
