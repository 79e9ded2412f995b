//! The context whose task is being polled on this thread.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;

use super::Context;

thread_local! {
    static CURRENT: Cell<*const Context> = const { Cell::new(ptr::null()) };
}

/// Runs `poll` with `ctx` as the current context.
#[inline]
pub(crate) fn enter<T>(ctx: &Context, poll: impl FnOnce() -> T) -> T {
    struct Restore(*const Context);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    let _restore = Restore(CURRENT.replace(ctx));
    poll()
}

#[inline]
pub(crate) fn with<T>(work: impl FnOnce(&Context) -> T) -> Option<T> {
    // SAFETY: a pointer is there only during the `enter` that borrows its context, further up this stack.
    unsafe { CURRENT.get().as_ref() }.map(work)
}
