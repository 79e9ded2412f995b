//! Hooks and counters.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// What a handler is run for.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum EventKind {
    /// A signal.
    Signal,
    /// An immediate, or work posted by a [`Remote`](crate::Remote).
    Immediate,
    /// A timer.
    Timer,
    /// A descriptor watch.
    Watch,
    /// An operation's result, or one item of a multishot operation.
    Completion,
    /// One poll of a task.
    Task,
}

/// A point in a pass. Each `Before` is followed by its `After`, unless a handler panics.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Trace {
    /// A pass begins.
    BeforePass,
    /// The pass is over.
    AfterPass,
    /// The context is about to ask the kernel, and perhaps to sleep. A pass may do so more than once.
    BeforeWait,
    /// The kernel has answered.
    AfterWait,
    /// A handler is about to run.
    BeforeHandler(EventKind),
    /// The handler has returned.
    AfterHandler(EventKind),
}

/// What a context has done since it was made.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Counters {
    /// Passes begun.
    pub passes: u64,
    /// Waits begun, including those with no time to sleep.
    pub waits: u64,
    /// Handlers begun.
    pub handlers: u64,
}

type Hook = Rc<dyn Fn(Trace)>;

#[derive(Default)]
pub(super) struct Tracer {
    passes: Cell<u64>,
    waits: Cell<u64>,
    handlers: Cell<u64>,
    hooked: Cell<bool>,
    hook: RefCell<Option<Hook>>,
}

impl Tracer {
    #[inline]
    pub(super) fn note(&self, point: Trace) {
        match point {
            Trace::BeforePass => self.passes.set(self.passes.get() + 1),
            Trace::BeforeWait => self.waits.set(self.waits.get() + 1),
            Trace::BeforeHandler(_) => self.handlers.set(self.handlers.get() + 1),
            _ => {}
        }
        if self.hooked.get() {
            self.call_hook(point);
        }
    }

    #[inline]
    pub(super) fn is_hooked(&self) -> bool {
        self.hooked.get()
    }

    #[inline(always)]
    pub(super) fn around(&self, kind: EventKind, handler: impl FnOnce()) {
        #[cfg(feature = "tracing")]
        let _span = tracing::trace_span!("handler", ?kind).entered();
        self.note(Trace::BeforeHandler(kind));
        handler();
        self.note(Trace::AfterHandler(kind));
    }

    #[cold]
    fn call_hook(&self, point: Trace) {
        // A clone, so that the hook may replace itself.
        let hook = self.hook.borrow().clone();
        hook.inspect(|hook| hook(point));
    }

    pub(super) fn counters(&self) -> Counters {
        Counters {
            passes: self.passes.get(),
            waits: self.waits.get(),
            handlers: self.handlers.get(),
        }
    }

    pub(super) fn set_hook(&self, hook: Option<Hook>) {
        self.hooked.set(hook.is_some());
        self.hook.replace(hook);
    }
}
