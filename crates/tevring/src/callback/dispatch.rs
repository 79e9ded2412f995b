//! Running the handler of one event, or polling one task.

use std::mem::ManuallyDrop;

use super::closure::Closure;
use super::context::{Context, Handler, Shared};
use super::current;
use super::handler::Other;
use super::scheduler::Runnable;
use super::trace::EventKind;
use super::wakers::Woken;
use crate::engine::{Event, Token};

impl Context {
    #[inline(never)]
    pub(super) fn poll_task(&self, task: Runnable) {
        self.shared.spent_in_poll.set(0);
        let _monitored = self.shared.monitor_task(|| task.metadata().as_ref()?.1);
        self.shared.tracer.around(EventKind::Task, || _ = current::enter(self, || task.run()));
    }

    /// Returns whether a handler ran.
    #[inline(always)]
    pub(super) fn dispatch(&self, event: Event) -> bool {
        let (engine, token) = (self.engine(), event.token());
        let mut closure = Closure::default();
        let take = |handler: &mut Handler| match handler {
            Handler::Closure(stored) => {
                closure.fill(std::mem::take(stored));
                None
            }
            Handler::Other(Other::Wakers(wakers)) => Some(wakers.fire(event)),
            Handler::Other(Other::Hooked(_)) => None,
        };
        if let Some(woken) = engine.with_picked(token, take) {
            return self.wake_task(event, woken);
        }
        let kind = match event {
            Event::Signal(_) => EventKind::Signal,
            Event::Immediate(_) => EventKind::Immediate,
            Event::Timer(_, deadline) => {
                self.shared.monitor_timer(token, deadline);
                EventKind::Timer
            }
            Event::Watch(..) => EventKind::Watch,
            Event::Shot(_) | Event::Completion(_) => EventKind::Completion,
            Event::WatchEnded(_) => return self.end(token),
        };
        if closure.is_spent() && !self.take_hooked(token, &mut closure) {
            // A timer that was reset while its handler runs is queued again when that returns.
            return false;
        }
        let _monitored = self.shared.monitor_handler(kind, token);
        if closure.is_recurring() {
            let running = Running::enter(&self.shared, token);
            self.shared.tracer.around(kind, || closure.call(self, event, None));
            running.leave(closure);
            return true;
        }
        let finished = match kind {
            EventKind::Completion => engine.finish_operation(token).map(|(_, finished)| finished),
            _ => engine.remove(token).and(None),
        };
        self.shared.tracer.around(kind, || closure.call(self, event, finished));
        true
    }

    /// Takes the closure of an operation that has news before its hooks could run, if this is one.
    #[cold]
    fn take_hooked(&self, token: Token, closure: &mut Closure<Context>) -> bool {
        drop(self.engine().with_payload(token, Handler::take_hooks));
        self.engine().with_payload(token, |it| it.closure().map(|it| std::mem::swap(it, closure)));
        !closure.is_spent()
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
                if let Event::Timer(_, deadline) = event {
                    self.shared.monitor_timer(token, deadline);
                }
                woken.wake(|| {});
                return self.end(token);
            }
            // It would be reported at every wait.
            Event::Watch(..) if woken.is_nobody => engine.set_paused(token, true),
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

/// Marks a recurring handler as running. It is dropped only by a panic, which cancels the event.
struct Running<'a> {
    shared: &'a Shared,
    token: Token,
    outer: Option<(Token, bool)>,
}

impl<'a> Running<'a> {
    #[inline(always)]
    fn enter(shared: &'a Shared, token: Token) -> Self {
        Self { shared, token, outer: shared.running.replace(Some((token, false))) }
    }

    /// Puts the closure back, unless its event has gone.
    #[inline(always)]
    fn leave(self, closure: Closure<Context>) {
        let Self { shared, token, outer } = *ManuallyDrop::new(self);
        if let Some((_, true)) = shared.running.replace(outer) {
            shared.engine.set_paused(token, false);
        }
        let mut closure = ManuallyDrop::new(closure);
        let put_back = |place: &mut Closure<Context>| place.fill(std::mem::take(&mut *closure));
        if shared.engine.with_payload(token, |it| it.closure().map(put_back)).flatten().is_none() {
            drop(ManuallyDrop::into_inner(closure));
        }
    }
}

impl Drop for Running<'_> {
    #[cold]
    fn drop(&mut self) {
        self.shared.running.set(self.outer);
        self.shared.engine.remove(self.token);
    }
}
