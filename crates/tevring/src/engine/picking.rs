//! Picking the next event: the order of the kinds, and the turns within a round.

use super::timers::Next;
use super::{Engine, Event, Source, State};
use crate::backend::News;
use crate::clock::TimeBase;

/// `Option::or_else`, without closures that the compiler might leave out of line.
macro_rules! first_of {
    ($($source:expr),+) => {
        'found: {
            $(if let Some(event) = $source { break 'found Some(event); })+
            None
        }
    };
}

impl<P> Engine<P> {
    /// Starts a pass, and gives the first of: a signal, an immediate, a due timer, a completion or
    /// a ready watch.
    #[inline(always)]
    pub fn begin_pass(&self) -> Option<Event> {
        let state = &mut *self.0.borrow_mut();
        if let Some(poller) = &mut state.poller {
            poller.begin_pass();
        }
        first_of!(state.next_urgent(), state.next_timer(), state.next_in_round())
    }

    /// After a [`Engine::begin_pass`] that gave nothing, may find a ready watch or a completion
    /// more cheaply than a wait would. It never blocks.
    #[inline(always)]
    pub fn look(&self) -> Option<Event> {
        let state = &mut *self.0.borrow_mut();
        if let Some((operations, poller)) = state.operations().filter(|(it, _)| !it.is_idle()) {
            operations.look(poller);
        } else if let Some(News::Ready(token, ready, condition)) = state.poller.as_mut()?.look() {
            return Some(Event::Watch(token, ready, condition));
        }
        state.next_in_round()
    }

    /// What a wait brought. A ready watch goes before a timer that fell due during it, which
    /// spares a busy loop one look at the clock.
    #[inline(always)]
    pub fn after_wait(&self) -> Option<Event> {
        let state = &mut *self.0.borrow_mut();
        first_of!(state.next_urgent(), state.next_in_round(), state.next_timer())
    }

    /// Like [`Engine::after_wait`], but leaves immediates for the next pass.
    #[inline]
    pub fn watch_or_timer(&self) -> Option<Event> {
        let state = &mut *self.0.borrow_mut();
        first_of!(state.next_in_round(), state.next_timer())
    }
}

impl<P> State<P> {
    #[inline(always)]
    fn next_urgent(&mut self) -> Option<Event> {
        if let Some(token) = self.signals.pending() {
            return Some(Event::Signal(token));
        }
        let token = self.immediates.pop(|token| self.slots.get(token).is_some())?;
        self.slots[token.index()].source = Source::Immediate { queued: false };
        Some(Event::Immediate(token))
    }

    #[inline(always)]
    fn next_timer(&mut self) -> Option<Event> {
        self.timer_gap = None;
        if let Some((slot, deadline)) = self.timers.next_overdue() {
            self.timers.first(TimeBase::Monotonic).inspect(|&next| self.slots.prefetch(next));
            return Some(Event::Timer(self.slots.key_at(slot)?, deadline));
        }
        if self.timers.all_far_off(&self.config.time) {
            return None;
        }
        match self.timers.next(&self.config.time) {
            Next::Due { slot, deadline } => Some(Event::Timer(self.slots.key_at(slot)?, deadline)),
            Next::In(gap) => {
                self.timer_gap = Some(gap);
                None
            }
        }
    }

    #[inline(always)]
    fn next_in_round(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.next_completion() {
                return Some(event);
            }
            match self.poller.as_mut().filter(|poller| poller.has_news())?.next()? {
                News::Unblocked(key, ready) => {
                    if let Some((operations, poller)) = self.operations() {
                        operations.became_ready(key, ready, poller);
                    }
                }
                News::Ready(token, ..) if self.notices.acknowledge(token) => {}
                News::Ready(token, ready, condition) => {
                    return Some(Event::Watch(token, ready, condition));
                }
                News::Ended(token)
                    if self.slots.get(token).is_some_and(|slot| slot.payload.is_some()) =>
                {
                    return Some(Event::WatchEnded(token));
                }
                News::Ended(_) => {}
            }
        }
    }
}
