//! Picking the next event: the order of the kinds, and the turns within a round.

use super::event::{Event, Payload};
use super::state::{Core, Engine};
use super::timers::Next;
use crate::backend::PollEvent;
use crate::table::Source;

/// `Option::or_else`, without closures that the compiler might leave out of line.
macro_rules! first_of {
    ($($source:expr),+) => {
        'found: {
            $(if let Some(event) = $source { break 'found Some(event); })+
            None
        }
    };
}

impl<P: Payload> Engine<P> {
    /// Starts a pass, and gives the first of: a signal, an immediate, a due timer, a completion or
    /// a ready watch.
    #[inline(always)]
    pub fn begin_pass(&self) -> Option<Event> {
        let core = &mut *self.0.borrow_mut();
        core.table.begin_pass();
        first_of!(core.next_urgent(), core.next_timer(), core.next_in_round())
    }

    /// After a [`Engine::begin_pass`] that gave nothing, may find a ready watch or a completion
    /// more cheaply than a wait would. It never blocks.
    #[inline(always)]
    pub fn poll_now(&self) -> Option<Event> {
        let core = &mut *self.0.borrow_mut();
        if core.has_operations() && !core.operations.is_idle() {
            core.poll_operations();
        } else if let Some(PollEvent::Ready(token, ready, condition)) =
            core.poller.poll_now(&mut core.table)
        {
            return Some(Event::Watch(token, ready, condition));
        }
        core.next_in_round()
    }

    /// What a wait brought. A ready watch goes before a timer that fell due during it, which
    /// spares a busy loop one look at the clock.
    #[inline(always)]
    pub fn after_wait(&self) -> Option<Event> {
        let core = &mut *self.0.borrow_mut();
        first_of!(core.next_urgent(), core.next_in_round(), core.next_timer())
    }

    /// Like [`Engine::after_wait`], but leaves immediates for the next pass.
    #[inline]
    pub fn watch_or_timer(&self) -> Option<Event> {
        let core = &mut *self.0.borrow_mut();
        first_of!(core.next_in_round(), core.next_timer())
    }
}

impl<P: Payload> Core<P> {
    #[inline(always)]
    fn next_urgent(&mut self) -> Option<Event> {
        if let Some(token) = self.signals.pending() {
            return Some(Event::Signal(token));
        }
        let token = self.immediates.pop(|token| self.table.get(token).is_some())?;
        if let Source::Immediate { queued } = &mut self.table.at_mut(token.index).source {
            *queued = false;
        }
        Some(Event::Immediate(token))
    }

    #[inline(always)]
    fn next_timer(&mut self) -> Option<Event> {
        self.timer_gap = None;
        if self.timers.all_far_off(&self.config.time) { None } else { self.next_due_timer() }
    }

    #[inline(never)]
    fn next_due_timer(&mut self) -> Option<Event> {
        loop {
            match self.timers.next(&mut self.table, &self.config.time) {
                Next::Due(token, deadline) if self.table.at(token.index).has_payload() => {
                    return Some(Event::Timer(token, deadline));
                }
                // An operation that can complete at once must first have its chance.
                Next::Due(token, _) => self.operations.expired.push(token),
                Next::In(gap) => {
                    self.timer_gap = Some(gap);
                    return None;
                }
            }
        }
    }

    #[inline(always)]
    fn next_in_round(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.next_completion() {
                return Some(event);
            }
            if !self.table.has_ready() {
                return None;
            }
            // The kernel's work has pushed it out of the cache, and it can return during this handler.
            self.table.ready_after(1).inspect(|&index| self.table.at(index).payload.prefetch());
            match self.poller.next(&mut self.table)? {
                PollEvent::Ready(token, ready, condition) => {
                    return Some(Event::Watch(token, ready, condition));
                }
                PollEvent::Ended(token) => return Some(Event::WatchEnded(token)),
                PollEvent::Unblocked(token, ready) => self.became_ready(token, ready),
                PollEvent::Notice(token) => self.notices.acknowledge(token),
            }
        }
    }
}
