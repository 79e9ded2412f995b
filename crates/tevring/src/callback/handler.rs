//! How closures are stored, and what every handle has in common.

use std::cell::RefCell;
use std::fmt;
use std::rc::{Rc, Weak};

use smallbox::{SmallBox, smallbox};

use super::context::{Context, Shared};
use crate::engine::{Engine, Event, Finished, Host, Token, prefetch_lines};

/// Room for a closure of four words, and the mark that it has run.
type Inline = [usize; 5];

/// What an `Rc` keeps in front of its value.
const RC_COUNTS: usize = 2 * size_of::<usize>();

pub(super) type Recurring = Rc<RefCell<dyn FnMut(&Context, Event)>>;

type Completing = SmallBox<dyn FnMut(&Context, Finished), Inline>;

pub(super) enum Handler {
    /// Leaves the engine before it runs.
    Once(SmallBox<dyn FnMut(&Context), Inline>),
    /// Shared with the running pass, so that it outlives being cancelled from within.
    Recurring(Recurring),
    /// Leaves the engine with its operation.
    Completion(Completing),
    /// Tasks that wait for the event, and will take its result themselves.
    Wakers(super::Wakers),
    /// An operation's handler, behind a hook that has yet to run.
    Hooked(Box<(Box<dyn FnOnce() -> bool>, Handler)>),
}

/// What must be known of a handler before it can be taken out of the engine.
pub(super) enum Class {
    Single,
    Recurring(Recurring),
    Hooked,
    Wakers,
}

impl Handler {
    #[inline(always)]
    pub(super) fn classify(&self) -> Class {
        match self {
            Self::Recurring(handler) => Class::Recurring(handler.clone()),
            Self::Hooked(_) => Class::Hooked,
            Self::Wakers(_) => Class::Wakers,
            Self::Once(_) | Self::Completion(_) => Class::Single,
        }
    }

    /// Fetches what running it will touch first.
    #[inline(always)]
    pub(super) fn warm(&self) {
        match self {
            Self::Recurring(handler) => {
                prefetch_lines(Rc::as_ptr(handler).cast::<u8>().wrapping_sub(RC_COUNTS), 2)
            }
            Self::Wakers(wakers) => wakers.warm(),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn once(handler: impl FnOnce(&Context) + 'static) -> Self {
        let mut handler = Some(handler);
        let run = move |ctx: &Context| handler.take().map_or((), |handler| handler(ctx));
        Self::Once(smallbox!(run))
    }

    pub(super) fn recurring(handler: impl FnMut(&Context, Event) + 'static) -> Self {
        Self::Recurring(Rc::new(RefCell::new(handler)))
    }
}

/// Cancels an event when dropped. It may outlive both the event and the context.
pub(super) struct Registration {
    shared: Weak<Shared>,
    token: Token,
}

impl Registration {
    #[inline]
    pub(super) fn new(ctx: &Context, token: Token) -> Self {
        Self { shared: Rc::downgrade(&ctx.shared), token }
    }

    #[inline]
    pub(super) fn with<T>(&self, work: impl FnOnce(&Engine<Handler>, Token) -> T) -> Option<T> {
        self.shared.upgrade().map(|shared| work(&shared.engine, self.token))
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
        if let Some(shared) = self.shared.upgrade()
            && let Some(handler) = shared.engine.remove(self.token)
        {
            drop(handler);
            shared.tidy();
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
