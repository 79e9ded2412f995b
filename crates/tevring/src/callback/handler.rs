//! What a context of type `C` keeps with each event.

use super::closure::Closure;
use super::wakers::Wakers;
use crate::engine::Payload;

pub(super) type Hook = Box<dyn FnOnce() -> bool>;

/// In two levels, so that telling them apart takes no room.
pub(super) enum Handler<C: 'static> {
    /// It leaves the engine while it runs, and so outlives being cancelled from within.
    Closure(Closure<C>),
    Other(Other<C>),
}

pub(super) enum Other<C: 'static> {
    /// Tasks that wait for the event, and will take its result themselves.
    Wakers(Wakers),
    /// An operation's closure, behind hooks that have yet to run.
    Hooked(Box<(Vec<Hook>, Closure<C>)>),
}

const _: () = assert!(size_of::<Handler<()>>() == 5 * size_of::<usize>());

impl<C> Handler<C> {
    #[inline(always)]
    pub(super) fn for_tasks() -> Self {
        Self::Other(Other::Wakers(Wakers::default()))
    }

    #[inline(always)]
    pub(super) fn wakers(&mut self) -> Option<&mut Wakers> {
        let Self::Other(Other::Wakers(wakers)) = self else { return None };
        Some(wakers)
    }

    #[inline(always)]
    pub(super) fn closure(&mut self) -> Option<&mut Closure<C>> {
        match self {
            Self::Closure(closure) => Some(closure),
            Self::Other(Other::Hooked(hooked)) => Some(&mut hooked.1),
            Self::Other(Other::Wakers(_)) => None,
        }
    }

    pub(super) fn add_hook(&mut self, hook: Hook) {
        let mut hooks = self.take_hooks();
        hooks.push(hook);
        let closure = self.closure().map(std::mem::take).unwrap_or_default();
        *self = Self::Other(Other::Hooked(Box::new((hooks, closure))));
    }

    /// In the order in which they were added.
    pub(super) fn take_hooks(&mut self) -> Vec<Hook> {
        let Self::Other(Other::Hooked(hooked)) = self else { return Vec::new() };
        let (hooks, closure) = std::mem::take(&mut **hooked);
        *self = Self::Closure(closure);
        hooks
    }
}

impl<C> Default for Handler<C> {
    #[inline(always)]
    fn default() -> Self {
        Self::Closure(Closure::default())
    }
}

impl<C> Payload for Handler<C> {
    #[inline(always)]
    fn prefetch(&self) {
        match self {
            Self::Closure(closure) => closure.prefetch(),
            Self::Other(Other::Wakers(wakers)) => wakers.prefetch(),
            Self::Other(Other::Hooked(_)) => {}
        }
    }
}
