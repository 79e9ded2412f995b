//! The loops that a signal wakes: a list that the signal handler can walk without a lock.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use crate::sys::fork::{self, Generation};
use crate::sys::notifier::Notifier;

/// Seats are reused but never freed, so there are as many as there were listeners at once.
struct Seat {
    generation: Generation,
    notifier: AtomicPtr<Notifier>,
    /// Signal handlers that may be using `notifier`.
    visitors: AtomicU32,
    next: Option<&'static Seat>,
}

static NEWEST: AtomicPtr<Seat> = AtomicPtr::new(ptr::null_mut());

/// This process's seats. Those inherited from a parent lie behind them.
fn seats() -> impl Iterator<Item = &'static Seat> {
    // SAFETY: NEWEST is null or points to a leaked seat.
    let newest = unsafe { NEWEST.load(SeqCst).as_ref() };
    let generation = fork::generation();
    std::iter::successors(newest, |seat| seat.next)
        .take_while(move |seat| seat.generation == generation)
}

pub(super) fn ring_all() {
    for seat in seats() {
        seat.visitors.fetch_add(1, SeqCst);
        // SAFETY: a listener keeps its notifier alive until the seat is empty and has no visitors.
        if let Some(notifier) = unsafe { seat.notifier.load(SeqCst).as_ref() } {
            notifier.notify();
        }
        seat.visitors.fetch_sub(1, SeqCst);
    }
}

/// While this lives, every caught signal wakes its loop.
pub struct Listener {
    seat: &'static Seat,
    _notifier: Arc<Notifier>,
}

impl Listener {
    pub(crate) fn new(notifier: Arc<Notifier>) -> Self {
        let _one_at_a_time = fork::exclude_forks();
        let seat = seats().find(|seat| seat.notifier.load(SeqCst).is_null()).unwrap_or_else(|| {
            let seat: &Seat = Box::leak(Box::new(Seat {
                generation: fork::generation(),
                notifier: AtomicPtr::default(),
                visitors: AtomicU32::new(0),
                // SAFETY: as in `seats`.
                next: unsafe { NEWEST.load(SeqCst).as_ref() },
            }));
            NEWEST.store(ptr::from_ref(seat).cast_mut(), SeqCst);
            seat
        });
        seat.notifier.store(Arc::as_ptr(&notifier).cast_mut(), SeqCst);
        Self { seat, _notifier: notifier }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.seat.generation == fork::generation() {
            self.seat.notifier.store(ptr::null_mut(), SeqCst);
            while self.seat.visitors.load(SeqCst) != 0 {
                std::thread::yield_now();
            }
        }
    }
}
