//! Running the handler of one event, or polling one task.

use super::closure::Closure;
use super::context::{Context, Handler, Shared};
use super::current;
use super::handler::Other;
use super::scheduler::Runnable;
use super::trace::EventKind;
use super::wakers::Woken;
use crate::engine::{Event, Token};

/// What comes out of the engine for an event.
enum Taken {
    Closure(Closure<Context>),
    Woken(Woken),
    Hooked,
}

impl Context {
    #[inline(never)]
    pub(super) fn poll_task(&self, task: Runnable) {
        self.shared.spent_in_poll.set(0);
        self.shared.tracer.around(EventKind::Task, || _ = current::enter(self, || task.run()));
    }

    /// Returns whether a handler ran.
    #[inline(always)]
    pub(super) fn dispatch(&self, event: Event) -> bool {
        let (engine, token) = (self.engine(), event.token());
        let take = |handler: &mut Handler| match handler {
            Handler::Closure(closure) => Taken::Closure(std::mem::take(closure)),
            Handler::Other(Other::Wakers(wakers)) => Taken::Woken(wakers.fire(event)),
            Handler::Other(Other::Hooked(_)) => Taken::Hooked,
        };
        let mut closure = match engine.with_payload(token, take) {
            Some(Taken::Closure(closure)) => closure,
            Some(Taken::Woken(woken)) => return self.wake_task(event, woken),
            Some(Taken::Hooked) => self.take_hooked(token),
            None => return false,
        };
        let kind = match event {
            Event::Signal(_) => EventKind::Signal,
            Event::Immediate(_) => EventKind::Immediate,
            Event::Timer(..) => EventKind::Timer,
            Event::Watch(..) => EventKind::Watch,
            Event::Shot(_) | Event::Completion(_) => EventKind::Completion,
            Event::WatchEnded(_) => return self.end(token),
        };
        if closure.is_recurring() {
            let outer = self.shared.running.replace(Some((token, false)));
            let mut running = Running { shared: &self.shared, closure, outer, returned: false };
            self.shared.tracer.around(kind, || running.closure.call(self, event, None));
            running.returned = true;
            return true;
        }
        let finished = match kind {
            // A timer that was reset while its handler runs is queued again when that returns.
            _ if closure.is_spent() => return false,
            EventKind::Completion => engine.finish_operation(token).map(|(_, finished)| finished),
            _ => engine.remove(token).and(None),
        };
        self.shared.tracer.around(kind, || closure.call(self, event, finished));
        true
    }

    /// The closure of an operation that has news before its hooks could run.
    #[cold]
    fn take_hooked(&self, token: Token) -> Closure<Context> {
        drop(self.engine().with_payload(token, Handler::take_hooks));
        let closure = self.engine().with_payload(token, |it| it.closure().map(std::mem::take));
        closure.flatten().unwrap_or_default()
    }

    /// Removes an event, and wakes any tasks that still wait for it. No handler runs.
    #[inline(never)]
    fn end(&self, token: Token) -> bool {
        if let Some(it) = self.engine().remove(token).as_mut().and_then(Handler::wakers) {
            it.wake_all()
        }
        false
    }

    /// Returns whether a task ran. One takes the event's turn, while what it needs is in the cache.
    #[inline(always)]
    fn wake_task(&self, event: Event, woken: Woken) -> bool {
        let (engine, token) = (self.engine(), event.token());
        match event {
            Event::Timer(..) | Event::WatchEnded(_) => {
                woken.wake(|| {});
                return self.end(token);
            }
            // It would be reported at every wait.
            Event::Watch(..) if woken.is_nobody() => engine.set_paused(token, true),
            Event::Signal(_) => _ = engine.take_signal(token),
            _ => {}
        }
        woken.wake(|| self.shared.follow_ups.borrow_mut().push(token));
        self.shared.scheduler.next_out_of_turn().map(|task| self.poll_task(task)).is_some()
    }
}

impl Shared {
    /// Wakes the next task for each event whose news may not have been used up. To be called
    /// before a wait, by when the last one that was woken has had its turn.
    #[inline(always)]
    pub(super) fn follow_up(&self) {
        if !self.follow_ups.borrow().is_empty() {
            self.follow_up_each();
        }
    }

    #[inline(never)]
    fn follow_up_each(&self) {
        for token in self.follow_ups.take() {
            let woken = self.engine.with_payload(token, |handler| handler.wakers()?.follow_up());
            if let Some(woken) = woken.flatten() {
                woken.wake(|| self.follow_ups.borrow_mut().push(token))
            }
        }
    }
}

/// A recurring handler that is running. It goes back when this is dropped, unless it has panicked.
struct Running<'a> {
    shared: &'a Shared,
    closure: Closure<Context>,
    outer: Option<(Token, bool)>,
    returned: bool,
}

impl Drop for Running<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let engine = &self.shared.engine;
        let Some((token, was_paused)) = self.shared.running.replace(self.outer) else { return };
        if !self.returned {
            return drop(engine.remove(token));
        }
        engine.with_payload(token, |it| {
            it.closure().map(|place| std::mem::swap(place, &mut self.closure))
        });
        if was_paused {
            engine.set_paused(token, false);
        }
    }
}
