//! A flag that is set once, and that tasks on any thread can wait for.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use slab::Slab;

#[derive(Default)]
pub(super) struct Latch {
    is_set: AtomicBool,
    /// Empty for good once it is set.
    waiters: Mutex<Slab<Waker>>,
}

impl Latch {
    fn waiters(&self) -> MutexGuard<'_, Slab<Waker>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    pub(super) fn set(&self) {
        self.is_set.store(true, Ordering::Release);
        let waiters = std::mem::take(&mut *self.waiters());
        waiters.into_iter().for_each(|(_, waiter)| waiter.wake());
    }

    pub(super) fn wait(self: &Arc<Self>) -> Wait {
        Wait { latch: self.clone(), place: None }
    }
}

pub(super) struct Wait {
    latch: Arc<Latch>,
    /// With a copy of the waker, so that connections which poll this all the time take no lock.
    place: Option<(usize, Waker)>,
}

impl Wait {
    fn leave(&mut self) {
        if let Some((key, _)) = self.place.take() {
            let _dropped_unlocked = self.latch.waiters().try_remove(key);
        }
    }
}

impl Future for Wait {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = &mut *self;
        if this.latch.is_set() {
            return Poll::Ready(());
        }
        if this.place.as_ref().is_none_or(|(_, waker)| !waker.will_wake(cx.waker())) {
            this.leave();
            let mut waiters = this.latch.waiters();
            if this.latch.is_set() {
                return Poll::Ready(());
            }
            this.place = Some((waiters.insert(cx.waker().clone()), cx.waker().clone()));
        }
        Poll::Pending
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_wait_leaves_nothing_behind() {
        let latch = Arc::<Latch>::default();
        let mut wait = latch.wait();
        for _ in 0..3 {
            assert!(Pin::new(&mut wait).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        assert_eq!(latch.waiters().len(), 1);
        drop(wait);
        assert!(latch.waiters().is_empty());
    }
}
