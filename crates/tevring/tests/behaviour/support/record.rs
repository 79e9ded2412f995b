//! Shared records of what handlers did.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tevring::Context;

/// Entries in the order they were made. Clones share them.
#[derive(Clone)]
pub struct Log<T>(Rc<RefCell<Vec<T>>>);

impl<T: Clone + 'static> Log<T> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.borrow_mut().push(entry);
    }

    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    /// The entries since the last call.
    pub fn take(&self) -> Vec<T> {
        self.0.take()
    }

    /// A handler for a timer or an immediate that logs `entry`.
    pub fn note(&self, entry: T) -> impl Fn(&Context) + use<T> {
        let log = self.clone();
        move |_| log.push(entry.clone())
    }
}

/// Holds a handle where a handler can reach it. Clones share it.
pub struct Slot<T>(Rc<Cell<Option<T>>>);

impl<T> Slot<T> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    pub fn put(&self, value: T) {
        self.0.set(Some(value));
    }

    pub fn take(&self) -> Option<T> {
        self.0.take()
    }
}

impl<T> Clone for Slot<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Clones the named variables for the closure that follows.
macro_rules! with {
    ($($name:ident),+ => $closure:expr) => {{
        $(let $name = $name.clone();)+
        $closure
    }};
}
pub(crate) use with;
