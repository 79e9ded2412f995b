//! An optional `Rc` that can be read and replaced without a `RefCell`'s count of borrows.

use std::cell::Cell;
use std::rc::Rc;

pub(crate) struct RcCell<T>(Cell<Option<Rc<T>>>);

impl<T> RcCell<T> {
    pub(crate) const fn empty() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<Rc<T>> {
        // SAFETY: cloning an `Rc` runs no code that could change the cell.
        unsafe { (*self.0.as_ptr()).clone() }
    }

    #[inline(always)]
    pub(crate) fn is_some(&self) -> bool {
        // SAFETY: nothing else runs while the reference lasts.
        unsafe { (*self.0.as_ptr()).is_some() }
    }

    #[inline(always)]
    pub(crate) fn set(&self, value: Option<Rc<T>>) {
        self.0.set(value);
    }

    #[inline(always)]
    pub(crate) fn take(&self) -> Option<Rc<T>> {
        self.0.take()
    }
}
