//! A handler's closure, in five words. One that has more than four of its own is boxed.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use crate::engine::{Event, Finished};
use crate::sys::memory::prefetch_lines;

type Storage = MaybeUninit<[*const u8; 4]>;

struct VTable<C> {
    call: unsafe fn(*mut Storage, &C, Event, Option<Finished>),
    drop: Option<unsafe fn(*mut Storage)>,
    is_recurring: bool,
    is_boxed: bool,
    is_spent: bool,
}

/// Takes a context of type `C`, the event, and the operation if that has ended.
pub(super) struct Closure<C: 'static> {
    vtable: &'static VTable<C>,
    storage: Storage,
    _not_send: PhantomData<*const ()>,
}

const fn fits<F>() -> bool {
    size_of::<F>() <= size_of::<Storage>() && align_of::<F>() <= align_of::<Storage>()
}

/// How to drop the `F` in a storage, if that does anything.
const fn dropper<F>() -> Option<unsafe fn(*mut Storage)> {
    // SAFETY: its caller vouches that the storage holds an `F`, which is not used again.
    let drop = |storage: *mut Storage| unsafe { storage.cast::<F>().drop_in_place() };
    if std::mem::needs_drop::<F>() { Some(drop) } else { None }
}

impl<C> Closure<C> {
    const SPENT: &'static VTable<C> = &VTable {
        call: |_, _, _, _| {},
        drop: None,
        is_recurring: false,
        is_boxed: false,
        is_spent: true,
    };

    #[inline(always)]
    pub(super) fn once<F: FnOnce(&C, Option<Finished>) + 'static>(closure: F) -> Self {
        #[inline(always)]
        fn store<C, F: FnOnce(&C, Option<Finished>), const BOXED: bool>(closure: F) -> Closure<C> {
            let vtable = const {
                &VTable {
                    // SAFETY: `Closure::call` gives up the `F` in the storage.
                    call: |storage, ctx, _, finished| unsafe {
                        storage.cast::<F>().read()(ctx, finished)
                    },
                    drop: dropper::<F>(),
                    is_recurring: false,
                    is_boxed: BOXED,
                    is_spent: false,
                }
            };
            Closure::new(vtable, closure)
        }
        if fits::<F>() {
            store::<C, F, false>(closure)
        } else {
            store::<C, _, true>(Box::new(closure))
        }
    }

    #[inline(always)]
    pub(super) fn recurring<F: FnMut(&C, Event) + 'static>(closure: F) -> Self {
        #[inline(always)]
        fn store<C, F: FnMut(&C, Event), const BOXED: bool>(closure: F) -> Closure<C> {
            let vtable = const {
                &VTable {
                    // SAFETY: the storage holds an `F`, and `Closure::call` has sole use of it.
                    call: |storage, ctx, event, _| unsafe { (*storage.cast::<F>())(ctx, event) },
                    drop: dropper::<F>(),
                    is_recurring: true,
                    is_boxed: BOXED,
                    is_spent: false,
                }
            };
            Closure::new(vtable, closure)
        }
        if fits::<F>() {
            store::<C, F, false>(closure)
        } else {
            store::<C, _, true>(Box::new(closure))
        }
    }

    /// `vtable` is the one for `F`.
    #[inline(always)]
    fn new<F>(vtable: &'static VTable<C>, closure: F) -> Self {
        assert!(fits::<F>());
        let mut storage = Storage::uninit();
        // SAFETY: it fits.
        unsafe { storage.as_mut_ptr().cast::<F>().write(closure) };
        Self { vtable, storage, _not_send: PhantomData }
    }

    /// Whether it has run for the last time, or is a stand-in for one that is running.
    #[inline(always)]
    pub(super) fn is_spent(&self) -> bool {
        self.vtable.is_spent
    }

    /// Replaces one that is spent, which spares looking at what it owns.
    #[inline(always)]
    pub(super) fn fill(&mut self, closure: Self) {
        debug_assert!(self.is_spent());
        std::mem::forget(std::mem::replace(self, closure));
    }

    #[inline(always)]
    pub(super) fn is_recurring(&self) -> bool {
        self.vtable.is_recurring
    }

    #[inline(always)]
    pub(super) fn call(&mut self, ctx: &C, event: Event, finished: Option<Finished>) {
        let vtable = self.vtable;
        if !vtable.is_recurring {
            self.vtable = Self::SPENT;
        }
        // SAFETY: the storage is the one for this table, and no longer counts if the call uses it up.
        unsafe { (vtable.call)(&raw mut self.storage, ctx, event, finished) }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self) {
        if self.vtable.is_boxed {
            // SAFETY: the storage begins with the box's pointer.
            prefetch_lines(unsafe { self.storage.as_ptr().cast::<*const u8>().read() }, 2);
        }
    }
}

impl<C> Default for Closure<C> {
    #[inline(always)]
    fn default() -> Self {
        Self { vtable: Self::SPENT, storage: Storage::uninit(), _not_send: PhantomData }
    }
}

impl<C> Drop for Closure<C> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(drop) = self.vtable.drop {
            // SAFETY: the storage is the one for this table, and is not used again.
            unsafe { drop(&raw mut self.storage) }
        }
    }
}
