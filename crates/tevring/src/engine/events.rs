//! Adding, changing and removing events.

use std::os::fd::RawFd;
use std::sync::Arc;

use super::event::{Liveness, Payload};
use super::state::{Core, Engine};
use crate::clock::{Nanos, TimeBase};
use crate::error::Result;
use crate::interest::Interest;
use crate::sys::notifier::Notifier;
use crate::sys::signal::{Delivery, Reader};
use crate::table::{Ownership, Pause, Place, Source, Watch};
use crate::token::{Link, Token};

pub(crate) struct NotTimer;

impl<P: Payload> Engine<P> {
    /// Queues an immediate behind the others.
    #[inline]
    pub fn add_immediate(&self, payload: P) -> Token {
        let Core { table, immediates, .. } = &mut *self.0.borrow_mut();
        let token = table.insert(payload, Source::Immediate { queued: true });
        immediates.push(token);
        token
    }

    /// Queues a timer behind any with the same deadline.
    #[inline(always)]
    pub fn add_timer(&self, base: TimeBase, deadline: Nanos, payload: P) -> Token {
        let Core { table, timers, timer_gap, .. } = &mut *self.0.borrow_mut();
        *timer_gap = None;
        timers.add(table, base.into(), deadline, payload, Link::NONE)
    }

    /// Queues a timer anew, whether or not it has fired. False if there is no such timer.
    pub fn reset_timer(&self, token: Token, base: TimeBase, deadline: Nanos) -> bool {
        let Core { table, timers, timer_gap, .. } = &mut *self.0.borrow_mut();
        *timer_gap = None;
        let exists = table.find_timer(token).is_some();
        if exists {
            timers.reset(table, token.index, base.into(), deadline);
        }
        exists
    }

    /// The clock of a timer that has fired and has not been queued again.
    pub fn fired_timer(&self, token: Token) -> Option<TimeBase> {
        let timer = *self.0.borrow_mut().table.find_timer(token)?;
        timer.order.is_none().then(|| timer.clock.base())
    }

    /// Looks at the payload of the first timer on one clock. `look` must not call the engine.
    #[inline]
    pub fn peek_first_timer(&self, base: TimeBase, look: impl FnOnce(&P)) {
        let Core { table, timers, .. } = &mut *self.0.borrow_mut();
        if let Some(first) = timers.first(table, base.into()) {
            look(&table.at(first.index).payload)
        }
    }

    /// Whether a timer or a deadline is pending.
    #[inline]
    pub fn has_timers(&self) -> bool {
        self.0.borrow().timers.has_any()
    }

    /// Catches a signal, with `sigaction` flags. On failure the payload is dropped, outside any borrow.
    pub fn add_signal(&self, number: i32, flags: i32, payload: P) -> Result<Token> {
        self.listen_for_signals(true)?;
        let reader = Reader::open(number, flags);
        let Core { table, signals, notices, .. } = &mut *self.0.borrow_mut();
        let reader = reader.inspect_err(|_| notices.listen(!signals.is_empty()))?;
        Ok(signals.insert(reader, |key| table.insert(payload, Source::Signal { key })))
    }

    /// The delivery that an [`Event::Signal`](super::Event::Signal) announced.
    pub fn take_signal(&self, token: Token) -> Option<Delivery> {
        let Core { table, signals, .. } = &mut *self.0.borrow_mut();
        let Source::Signal { key } = table.get(token)?.source else { return None };
        signals.take(key)
    }

    /// The notifier that ends this engine's waits. A forked child gets a new one.
    pub fn notifier(&self) -> Result<Arc<Notifier>> {
        let Core { table, poller, notices, .. } = &mut *self.0.borrow_mut();
        notices.ensure_notifier(table, poller)
    }

    /// Sets whether every caught signal ends a wait, for a layer with signal readers of its own.
    pub fn listen_for_signals(&self, wanted: bool) -> Result<()> {
        if wanted {
            self.notifier()?;
        }
        self.0.borrow_mut().notices.listen(wanted);
        Ok(())
    }

    /// Watches a descriptor. On failure the payload is dropped, outside any borrow.
    pub fn add_watch(
        &self,
        fd: RawFd,
        ownership: Ownership,
        interest: Interest,
        payload: P,
    ) -> Result<Token> {
        let Core { table, poller, .. } = &mut *self.0.borrow_mut();
        let token = poller.add(table, Watch::new(fd, ownership, interest))?;
        table.at_mut(token.index).payload = payload;
        Ok(token)
    }

    /// What a watch asks for, or `None` if it has ended.
    #[inline]
    pub fn interest(&self, token: Token) -> Option<Interest> {
        let watch = *self.0.borrow_mut().table.find_watch(token)?;
        (watch.place != Place::Ended).then_some(watch.interest)
    }

    /// False if the watch has ended.
    #[inline]
    pub fn set_interest(&self, token: Token, interest: Interest) -> bool {
        let Core { table, poller, .. } = &mut *self.0.borrow_mut();
        table.find_watch(token).is_some()
            && poller.change(table, token.index, |watch| watch.interest = interest)
    }

    /// Whether a watch's descriptor is still open, asking the kernel if need be.
    pub fn verify_watch(&self, token: Token) -> bool {
        let Core { table, poller, .. } = &mut *self.0.borrow_mut();
        table.find_watch(token).is_some() && poller.verify(table, token.index)
    }

    /// Holds back a watch, signal event or operation, or lets it go on. Nothing is lost meanwhile.
    pub fn set_paused(&self, token: Token, paused: bool) {
        let core = &mut *self.0.borrow_mut();
        match core.table.get(token).map(|entry| &entry.source) {
            Some(Source::Watch(_)) => {
                core.poller.change(&mut core.table, token.index, |watch| watch.paused = paused);
            }
            Some(&Source::Signal { key }) => core.signals.set_paused(key, paused),
            _ => {
                if core.wanted_request(token).is_some() {
                    core.set_paused(token.index, Pause::Nesting, paused);
                }
            }
        }
    }

    /// Whether the event exists.
    pub fn contains(&self, token: Token) -> bool {
        self.0.borrow().table.get(token).is_some_and(|entry| entry.has_payload())
    }

    /// Lends out an event's payload. `work` must not call the engine.
    #[inline(always)]
    pub fn with_payload<T>(&self, token: Token, work: impl FnOnce(&mut P) -> T) -> Option<T> {
        let table = &mut self.0.borrow_mut().table;
        table
            .get_mut(token)
            .filter(|entry| entry.has_payload())
            .map(|entry| work(&mut entry.payload))
    }

    /// The same for an event that has just been picked, and so exists.
    #[inline(always)]
    pub fn with_picked<T>(&self, token: Token, work: impl FnOnce(&mut P) -> T) -> T {
        work(&mut self.0.borrow_mut().table.at_mut(token.index).payload)
    }

    /// Looks at every payload. `look` must not call the engine.
    pub fn for_each(&self, mut look: impl FnMut(&P)) {
        let table = &self.0.borrow().table;
        let entries = table.iter_from(0).map(|(_, entry)| entry);
        entries.filter(|entry| entry.has_payload()).for_each(|entry| look(&entry.payload));
    }

    /// Cancels an event. When this returns, the kernel no longer holds a watch's descriptor.
    #[inline(always)]
    pub fn remove(&self, token: Token) -> Option<P> {
        self.remove_timer(token).unwrap_or_else(|NotTimer| self.0.borrow_mut().remove(token))
    }

    /// The same for a timer, and `None` for an event that is gone. Any other is left alone.
    #[inline(always)]
    pub(crate) fn remove_timer(&self, token: Token) -> Result<Option<P>, NotTimer> {
        let Core { table, timers, timer_gap, .. } = &mut *self.0.borrow_mut();
        let Some(entry) = table.get(token) else { return Ok(None) };
        let Source::Timer(_) = entry.source else { return Err(NotTimer) };
        *timer_gap = None;
        Ok(Some(timers.remove(table, token.index)))
    }

    /// Cancels every event and closes every kernel object.
    pub fn clear(&self) -> Vec<P> {
        let core = &mut *self.0.borrow_mut();
        let payloads = core.table.take_payloads();
        core.shut_down_operations();
        core.poller.clear(&mut core.table);
        core.table.clear();
        (core.immediates, core.timers, core.timer_gap) = Default::default();
        (core.signals, core.notices) = Default::default();
        payloads
    }

    /// What could still produce an event. Parked and paused events cannot.
    #[inline]
    pub fn liveness(&self) -> Liveness {
        let core = self.0.borrow();
        if core.timers.has_any()
            || core.table.wanting(Ownership::Owned) + core.table.wanting(Ownership::Task) > 0
            || core.operations.wanted > 0
            || !core.immediates.is_empty()
            || core.signals.any_unpaused()
        {
            Liveness::Busy
        } else if core.table.wanting(Ownership::Borrowed) > 0 {
            Liveness::OnlyBorrowed
        } else {
            Liveness::Empty
        }
    }

    /// Makes sure that [`Liveness::OnlyBorrowed`] rests on an open descriptor.
    pub fn end_closed_watches(&self) {
        let Core { table, poller, .. } = &mut *self.0.borrow_mut();
        poller.end_closed(table);
    }
}

impl<P: Payload> Core<P> {
    fn remove(&mut self, token: Token) -> Option<P> {
        match self.table.get(token)?.source {
            Source::Watch(_) => return Some(self.poller.remove(&mut self.table, token.index)),
            Source::Operation(_) => return self.remove_operation(token),
            _ => {}
        }
        let (payload, source) = self.table.remove(token.index);
        if let Source::Signal { key } = source {
            self.signals.remove(key);
            self.notices.listen(!self.signals.is_empty());
        } else if let Source::Immediate { queued: true } = source {
            self.immediates.cancelled(|token| self.table.get(token).is_some());
        }
        Some(payload)
    }
}
