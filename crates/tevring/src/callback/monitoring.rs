//! Telling the [monitor](crate::monitor) of a context's handlers and waits.

use super::context::{Context, Shared};
use super::trace::EventKind;
use crate::engine::{Nanos, Token};
use crate::monitor::{Figures, Kind, Origin, Span};

impl Context {
    /// Runs `poll`, for a future that is not a task of ours, and has it monitored as one.
    #[inline(always)]
    pub(crate) fn monitor_poll<T>(&self, origin: Origin, poll: impl FnOnce() -> T) -> T {
        let _monitored = self.shared.monitor_task(|| Some(origin));
        poll()
    }
}

impl Shared {
    /// Remembers where an event's handler came from. Entries have no room for that.
    #[inline(always)]
    pub(super) fn note_origin(&self, token: Token, origin: Origin) {
        if self.monitor.is_on() {
            self.store_origin(token, origin);
        }
    }

    #[inline(never)]
    fn store_origin(&self, token: Token, origin: Origin) {
        let (origins, index) = (&mut *self.origins.borrow_mut(), token.index as usize);
        if origins.len() <= index {
            origins.resize(index + 1, origin);
        }
        origins[index] = origin;
    }

    fn figures(&self) -> Figures {
        Figures { tasks: self.scheduler.task_count() as u64, ..self.engine.figures() }
    }

    #[inline(always)]
    pub(super) fn monitor_handler(&self, kind: EventKind, token: Token) -> Option<Span> {
        if self.monitor.is_on() { self.enter_handler(kind, token) } else { None }
    }

    #[inline(never)]
    fn enter_handler(&self, kind: EventKind, token: Token) -> Option<Span> {
        let kind = match kind {
            EventKind::Signal => Kind::Signal,
            EventKind::Immediate => Kind::Immediate,
            EventKind::Timer => Kind::Timer,
            EventKind::Watch => Kind::Watch,
            EventKind::Completion => Kind::Completion,
            EventKind::Task => Kind::Task,
        };
        let origin = *self.origins.borrow().get(token.index as usize)?;
        self.monitor.enter(kind, origin.label(), &|| self.figures())
    }

    #[inline(never)]
    fn enter_task(&self, origin: Origin) -> Option<Span> {
        self.monitor.enter(Kind::Task, origin.label(), &|| self.figures())
    }

    #[inline(always)]
    pub(super) fn monitor_task(&self, origin: impl FnOnce() -> Option<Origin>) -> Option<Span> {
        self.enter_task(self.monitor.is_on().then(origin)??)
    }

    #[inline(always)]
    pub(super) fn monitor_wait(&self) -> Option<Span> {
        if self.monitor.is_on() { self.monitor.wait(&|| self.figures()) } else { None }
    }

    #[inline(always)]
    pub(super) fn monitor_timer(&self, token: Token, deadline: Nanos) {
        if self.monitor.is_on()
            && let Some(base) = self.engine.fired_timer(token)
        {
            self.monitor.note_lateness(self.engine.now(base).saturating_sub(deadline));
        }
    }
}
