//! Waking tasks from a handler, and when the handler is dropped.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::task::Waker;

use crate::callback::Wakers;

struct State<T> {
    news: Cell<Option<T>>,
    wakers: RefCell<Wakers>,
}

/// The tasks that wait for a handler, and what it last told them. Drop this before the event's
/// handle, so that they are not woken for nothing.
pub(super) struct Waiters<T>(Rc<State<T>>);

/// The handler's end. However the event ends, this is dropped with it.
pub(super) struct Notifier<T>(Weak<State<T>>);

impl<T> Waiters<T> {
    pub(super) fn new() -> (Self, Notifier<T>) {
        let state = Rc::new(State { news: Cell::new(None), wakers: RefCell::default() });
        let notifier = Notifier(Rc::downgrade(&state));
        (Self(state), notifier)
    }

    pub(super) fn take(&self) -> Option<T> {
        self.0.news.take()
    }

    /// Has `waker` woken by the next news. False if none can come.
    pub(super) fn wait(&self, waker: &Waker) -> bool {
        if Rc::weak_count(&self.0) == 0 {
            return false;
        }
        let evicted = self.0.wakers.borrow_mut().add(waker);
        evicted.wake();
        true
    }
}

impl<T> Notifier<T> {
    pub(super) fn notify(&self, news: T) {
        if let Some(state) = self.0.upgrade() {
            state.news.set(Some(news));
            state.wakers.take().wake();
        }
    }
}

impl<T> Drop for Notifier<T> {
    fn drop(&mut self) {
        // The link goes first, since a waker may poll at once.
        let state = std::mem::take(&mut self.0).upgrade();
        state.into_iter().for_each(|state| state.wakers.take().wake());
    }
}
