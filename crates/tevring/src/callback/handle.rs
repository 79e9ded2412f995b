//! What every handle has in common.

use std::fmt;
use std::rc::{Rc, Weak};

use super::context::{Context, Engine, Shared};
use crate::engine::{Host, Token};
use crate::monitor::Origin;

/// Cancels an event when dropped. It may outlive both the event and the context.
pub(super) struct Registration {
    pub(super) shared: Weak<Shared>,
    pub(super) token: Token,
}

impl Registration {
    #[inline]
    pub(super) fn new(ctx: &Context, token: Token) -> Self {
        Self { shared: Rc::downgrade(&ctx.shared), token }
    }

    /// For an event that runs a closure of the user's.
    #[inline(always)]
    pub(super) fn of_handler(ctx: &Context, origin: Origin, token: Token) -> Self {
        ctx.shared.note_origin(token, origin);
        Self::new(ctx, token)
    }

    #[inline]
    pub(super) fn with<T>(&self, work: impl FnOnce(&Engine, Token) -> T) -> Option<T> {
        self.shared.upgrade().map(|shared| work(shared.engine(), self.token))
    }

    pub(super) fn exists(&self) -> bool {
        self.with(Engine::contains) == Some(true)
    }

    #[inline(always)]
    pub(super) fn detach(mut self) {
        self.shared = Weak::new();
        std::mem::forget(self);
    }
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        // A timer takes few enough instructions for the cache misses of several to overlap.
        if let Some(shared) = self.shared.upgrade()
            && shared.engine.remove_timer(self.token).is_err()
        {
            shared.remove(self.token);
        }
    }
}

impl Shared {
    #[inline(never)]
    fn remove(&self, token: Token) {
        if self.engine.remove(token).is_some() {
            self.flush_releases();
        }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.exists() { "live" } else { "over" })
    }
}

/// Gives a handle that wraps a [`Registration`] the two ways to let go of it.
macro_rules! handle_methods {
    ($handle:ty) => {
        impl $handle {
            /// Lets the event go on without this handle, until it ends or its context does.
            #[inline]
            pub fn detach(self) {
                self.0.detach();
            }

            /// Cancels the event, as dropping the handle does.
            pub fn cancel(self) {}
        }
    };
}
pub(super) use handle_methods;
