//! A first-in, first-out list threaded through talloc objects, which leave it when they are freed.

use std::cell::Cell;
use std::ptr;

/// An object's place in a list.
pub(super) struct Links<T> {
    previous: Cell<*mut T>,
    next: Cell<*mut T>,
}

impl<T> Links<T> {
    pub(super) const fn new() -> Self {
        Self { previous: Cell::new(ptr::null_mut()), next: Cell::new(ptr::null_mut()) }
    }

    /// Null for the last member, and outside a list.
    pub(super) fn next(&self) -> *mut T {
        self.next.get()
    }
}

pub(super) trait Member: Sized {
    fn links(&self) -> &Links<Self>;
}

pub(super) struct List<T> {
    first: Cell<*mut T>,
    last: Cell<*mut T>,
}

impl<T: Member> List<T> {
    pub(super) const fn new() -> Self {
        Self { first: Cell::new(ptr::null_mut()), last: Cell::new(ptr::null_mut()) }
    }

    /// Null if the list is empty.
    pub(super) fn first(&self) -> *mut T {
        self.first.get()
    }

    /// Appends `member`, which must be in no list, and be removed before it is freed.
    pub(super) unsafe fn push(&self, member: *mut T) {
        let last = self.last.replace(member);
        // SAFETY: the caller vouches for this member, and those in the list are alive.
        unsafe {
            (*member).links().previous.set(last);
            last.as_ref().map_or(&self.first, |last| &last.links().next).set(member);
        }
    }

    /// Takes out `member`, which must be in this list.
    pub(super) unsafe fn remove(&self, member: &T) {
        let previous = member.links().previous.replace(ptr::null_mut());
        let next = member.links().next.replace(ptr::null_mut());
        // SAFETY: members of the list are alive.
        unsafe {
            previous.as_ref().map_or(&self.first, |previous| &previous.links().next).set(next);
            next.as_ref().map_or(&self.last, |next| &next.links().previous).set(previous);
        }
    }
}
