//! Running the handler of one event, or polling one task.

use super::context::{Context, Shared};
use super::handler::{Class, Handler, Recurring};
use super::operation::take_hooks;
use super::trace::EventKind;
use super::{awaited, current};
use crate::engine::{Event, Token};

impl Context {
    #[inline(never)]
    pub(super) fn poll_task(&self, task: super::scheduler::Runnable) {
        self.shared.sent_in_poll.set(0);
        self.shared.tracer.around(EventKind::Task, || _ = current::enter(self, || task.run()));
    }

    /// Returns whether a handler ran.
    #[inline(always)]
    pub(super) fn dispatch(&self, event: Event) -> bool {
        let (token, kind) = match event {
            Event::Signal(token) => (token, EventKind::Signal),
            Event::Immediate(token) => (token, EventKind::Immediate),
            Event::Timer(token, _) => (token, EventKind::Timer),
            Event::Watch(token, ..) => (token, EventKind::Watch),
            Event::Completion(token) if self.complete(token) => return true,
            Event::Shot(token) | Event::Completion(token) => (token, EventKind::Completion),
            Event::WatchEnded(token) => {
                self.engine().remove(token);
                return false;
            }
        };
        let recurring = loop {
            match self.engine().peek(token, Handler::classify) {
                Some(Class::Recurring(handler)) => break Some(handler),
                // It ended before its hooks could run.
                Some(Class::Hooked) => drop(take_hooks(self.engine(), token)),
                Some(Class::Wakers) => {
                    awaited::wake(self.engine(), token);
                    if kind == EventKind::Timer {
                        self.engine().remove(token);
                        return false;
                    }
                    // A task takes the completion's turn, while what it needs is in the cache.
                    return self
                        .shared
                        .scheduler
                        .next_out_of_turn()
                        .map(|task| self.poll_task(task))
                        .is_some();
                }
                Some(Class::Single) | None => break None,
            }
        };
        if let Some(handler) = recurring {
            return self.run_recurring(token, &handler, event, kind);
        }
        if kind == EventKind::Completion {
            return self.complete_unhooked(token);
        }
        let Some(Handler::Once(mut handler)) = self.engine().remove(token) else { return false };
        self.shared.tracer.around(kind, || handler(self));
        true
    }

    /// Runs the handler of an operation that has ended, if it is one that runs once.
    #[inline(always)]
    fn complete(&self, token: Token) -> bool {
        let runs_once = |handler: &Handler| matches!(handler, Handler::Completion(_));
        let Some((Handler::Completion(mut handler), finished)) =
            self.engine().finish_operation_if(token, runs_once)
        else {
            return false;
        };
        self.shared.tracer.around(EventKind::Completion, || handler(self, finished));
        true
    }

    #[cold]
    fn complete_unhooked(&self, token: Token) -> bool {
        self.complete(token)
    }

    #[inline(always)]
    fn run_recurring(
        &self,
        token: Token,
        handler: &Recurring,
        event: Event,
        kind: EventKind,
    ) -> bool {
        // A timer that was reset while its handler runs is queued again when that returns.
        let Ok(mut handler) = handler.try_borrow_mut() else { return false };
        let mut running = Running::enter(&self.shared, token);
        self.shared.tracer.around(kind, || handler(self, event));
        running.returned = true;
        true
    }
}

/// Marks a recurring handler as running, and cancels its event if it panics.
struct Running<'a> {
    shared: &'a Shared,
    outer: Option<(Token, bool)>,
    returned: bool,
}

impl<'a> Running<'a> {
    #[inline]
    fn enter(shared: &'a Shared, token: Token) -> Self {
        Self { shared, outer: shared.running.replace(Some((token, false))), returned: false }
    }
}

impl Drop for Running<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.shared.running.replace(self.outer) {
            Some((token, _)) if !self.returned => drop(self.shared.engine.remove(token)),
            Some((token, true)) => self.shared.engine.set_paused(token, false),
            _ => {}
        }
    }
}
