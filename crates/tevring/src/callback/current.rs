//! The context whose task is being polled on this thread, and the one that takes new tasks.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::thread::LocalKey;

use super::context::Context;

thread_local! {
    static CURRENT: Cell<*const Context> = const { Cell::new(ptr::null()) };
    /// The innermost context that is being run or cleared.
    static ACTIVE: Cell<*const Context> = const { Cell::new(ptr::null()) };
    static CLOSING: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
fn while_set<V: Copy, T>(key: &'static LocalKey<Cell<V>>, value: V, work: impl FnOnce() -> T) -> T {
    struct Restore<V: Copy + 'static>(&'static LocalKey<Cell<V>>, V);
    impl<V: Copy> Drop for Restore<V> {
        #[inline(always)]
        fn drop(&mut self) {
            self.0.with(|cell| cell.set(self.1));
        }
    }
    let _restore = Restore(key, key.replace(value));
    work()
}

#[inline(always)]
fn lend<T>(
    key: &'static LocalKey<Cell<*const Context>>,
    work: impl FnOnce(&Context) -> T,
) -> Option<T> {
    // SAFETY: a pointer is there only during the `enter` or `activate` that borrows its context,
    // further up this stack.
    unsafe { key.get().as_ref() }.map(work)
}

/// Runs `poll` with `ctx` as the current context.
#[inline]
pub(crate) fn enter<T>(ctx: &Context, poll: impl FnOnce() -> T) -> T {
    while_set(&CURRENT, ctx, poll)
}

#[inline]
pub(crate) fn with<T>(work: impl FnOnce(&Context) -> T) -> Option<T> {
    lend(&CURRENT, work)
}

/// Has `ctx` take the tasks that `work` spawns, be it from tasks, handlers or destructors.
#[inline(always)]
pub(crate) fn activate<T>(ctx: &Context, work: impl FnOnce() -> T) -> T {
    while_set(&ACTIVE, ctx, work)
}

#[inline]
pub(crate) fn with_active<T>(work: impl FnOnce(&Context) -> T) -> Option<T> {
    lend(&ACTIVE, work)
}

/// Marks `work` as the dropping of a context, which is not lent out: what was added would be leaked.
#[inline]
pub(super) fn close(work: impl FnOnce()) {
    while_set(&CLOSING, true, work);
}

pub(crate) fn is_closing() -> bool {
    CLOSING.get()
}
