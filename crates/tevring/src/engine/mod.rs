//! The engine: it picks the next ready event and hands back its token.
//!
//! This module is the seam between the loop and the layers built on it in this workspace. It is
//! not part of the crate's stable interface.
//!
//! The engine never runs a handler and never drops a payload, and it holds no borrow between
//! calls, so a handler may call anything here. A layer's pass goes:
//!
//! 1. [`Engine::begin_pass`] gives an event that is ready without waiting, if there is one.
//! 2. If not, [`Engine::wait`], and then [`Engine::after_wait`].

mod immediates;
mod notices;
mod operations;
mod picking;
mod signals;
mod timers;
mod waiting;
mod warming;

use std::cell::RefCell;
use std::os::fd::RawFd;

pub use crate::arena::Key as Token;
pub use crate::backend::Ownership;
pub use crate::clock::{NEVER, Nanos, TimeBase};
pub use crate::config::{Config, FeatureSet, environment};
pub use crate::interest::Condition;
pub use crate::resource::Host;
pub use crate::sys::fork::{ForkSafe, Generation, generation};
pub use crate::sys::mailbox::Mailbox;
pub use crate::sys::memory::prefetch_lines;
pub use crate::sys::notifier::Notifier;
pub use crate::sys::signal::{Delivery, INFO_BACKLOG, RawInfo, Reader as SignalReader, deliveries};
pub use operations::Finished;
pub(crate) use operations::Status;
pub use waiting::WaitPoint;

use crate::arena::Arena;
use crate::backend::Poller;
use crate::clock::TimeSource;
use crate::config::{Backend, Feature, Readiness};
use crate::error::{Error, Result};
use crate::interest::Interest;
use immediates::Immediates;
use notices::Notices;
use operations::{Operations, Pause};
use signals::Signals;
use timers::Timers;

/// Something for a layer to act on. The token stays valid until the layer removes it.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// [`Engine::take_signal`] has a delivery.
    Signal(Token),
    /// It has left the queue.
    Immediate(Token),
    /// It has left the queue, having reached this deadline.
    Timer(Token, Nanos),
    /// It is ready for this much of its interest.
    Watch(Token, Interest, Condition),
    /// Its descriptor was closed, so it will never be ready.
    WatchEnded(Token),
    /// A multishot operation has an item.
    Shot(Token),
    /// An operation has ended.
    Completion(Token),
}

impl Event {
    /// The event that it is about.
    #[inline(always)]
    pub fn token(self) -> Token {
        let (Self::Signal(token)
        | Self::Immediate(token)
        | Self::Timer(token, _)
        | Self::Watch(token, ..)
        | Self::WatchEnded(token)
        | Self::Shot(token)
        | Self::Completion(token)) = self;
        token
    }
}

/// What could still produce an event.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outlook {
    /// Nothing.
    Empty,
    /// Only borrowed descriptors, which may have been closed unnoticed.
    OnlyBorrowed,
    /// Something for certain.
    Busy,
}

#[derive(Clone, Copy)]
enum Source {
    Immediate { queued: bool },
    Timer(TimeBase),
    Signal,
    Watch(u32),
    Operation(u32),
}

struct Slot<P> {
    /// The engine's own watches have none.
    payload: Option<P>,
    source: Source,
}

struct State<P> {
    config: Config,
    slots: Arena<Slot<P>>,
    immediates: Immediates,
    timers: Timers,
    /// How far off the next timer was when this pass looked, if none has changed since.
    timer_gap: Option<Nanos>,
    signals: Signals,
    notices: Notices,
    poller: Option<Box<Poller>>,
    operations: Option<Box<Operations>>,
}

/// Events, each with a payload of the layer's choosing.
pub struct Engine<P>(RefCell<State<P>>);

impl<P> Engine<P> {
    /// Makes no system call, unless it has yet to see that a ring that was insisted on can be had.
    #[inline]
    pub fn new(config: Config) -> Result<Self> {
        let mut state = State {
            config,
            slots: Arena::default(),
            immediates: Immediates::default(),
            timers: Timers::default(),
            timer_gap: None,
            signals: Signals::default(),
            notices: Notices::default(),
            poller: None,
            operations: None,
        };
        let config = &state.config;
        if config.backend == Backend::IoUring
            && !config.always_fall_back
            && !(config.allows(Feature::IoUring) && Poller::ring_is_proven())
        {
            state.poller().ensure_ring()?;
        }
        Ok(Self(RefCell::new(state)))
    }

    /// Changes the settings of an engine that has no events.
    pub fn reconfigure(&self, config: Config) {
        let state = &mut *self.0.borrow_mut();
        if state.config.backend != config.backend {
            if let Some((operations, poller)) = state.operations() {
                operations.shut_down(poller);
            }
            state.poller = None;
        }
        state.config = config;
    }

    /// Queues an immediate behind the others.
    #[inline]
    pub fn add_immediate(&self, payload: P) -> Token {
        let state = &mut *self.0.borrow_mut();
        let token = state.insert(payload, Source::Immediate { queued: true });
        state.immediates.push(token);
        token
    }

    /// Queues a timer behind any with the same deadline.
    #[inline(always)]
    pub fn add_timer(&self, base: TimeBase, deadline: Nanos, payload: P) -> Token {
        let state = &mut *self.0.borrow_mut();
        let token = state.insert(payload, Source::Timer(base));
        state.timers.insert(token.index(), base, deadline);
        state.timer_gap = None;
        token
    }

    /// Queues a timer anew, whether or not it has fired. False if there is no such timer.
    pub fn reset_timer(&self, token: Token, base: TimeBase, deadline: Nanos) -> bool {
        let state = &mut *self.0.borrow_mut();
        let Some(Slot { source: Source::Timer(old_base), .. }) = state.slots.get_mut(token) else {
            return false;
        };
        state.timers.remove(token.index(), std::mem::replace(old_base, base));
        state.timers.insert(token.index(), base, deadline);
        state.timer_gap = None;
        true
    }

    /// The clock of a timer that has fired and has not been queued again.
    pub fn fired_timer(&self, token: Token) -> Option<TimeBase> {
        let state = self.0.borrow();
        match state.slots.get(token)?.source {
            Source::Timer(base) if !state.timers.contains(token.index()) => Some(base),
            _ => None,
        }
    }

    /// Catches a signal, with `sigaction` flags. On failure the payload is dropped, outside any borrow.
    pub fn add_signal(&self, number: i32, flags: i32, payload: P) -> Result<Token> {
        self.listen_for_signals(true)?;
        let reader = SignalReader::open(number, flags);
        let state = &mut *self.0.borrow_mut();
        let reader = reader.inspect_err(|_| state.notices.listen(!state.signals.is_empty()))?;
        let token = state.insert(payload, Source::Signal);
        state.signals.insert(token, reader);
        Ok(token)
    }

    /// The delivery that an [`Event::Signal`] announced.
    pub fn take_signal(&self, token: Token) -> Option<Delivery> {
        self.0.borrow_mut().signals.take(token)
    }

    /// Watches a descriptor. On failure the payload is dropped, outside any borrow.
    pub fn add_watch(
        &self,
        fd: RawFd,
        ownership: Ownership,
        interest: Interest,
        payload: P,
    ) -> Result<Token> {
        let state = &mut *self.0.borrow_mut();
        let token = state.add_watch(fd, ownership, interest)?;
        state.slots[token.index()].payload = Some(payload);
        Ok(token)
    }

    /// What a watch asks for, or `None` if it has ended.
    #[inline]
    pub fn interest(&self, token: Token) -> Option<Interest> {
        self.with_watch(token, |poller, index| poller.interest(index))?
    }

    /// False if the watch has ended.
    #[inline]
    pub fn set_interest(&self, token: Token, interest: Interest) -> bool {
        self.with_watch(token, |poller, index| poller.set_interest(index, interest)) == Some(true)
    }

    /// Whether a watch's descriptor is still open, asking the kernel if need be.
    pub fn verify_watch(&self, token: Token) -> bool {
        self.with_watch(token, Poller::verify) == Some(true)
    }

    #[inline]
    fn with_watch<T>(&self, token: Token, work: impl FnOnce(&mut Poller, u32) -> T) -> Option<T> {
        let state = &mut *self.0.borrow_mut();
        match state.slots.get(token)?.source {
            Source::Watch(index) => Some(work(state.poller(), index)),
            _ => None,
        }
    }

    /// Holds back a watch, signal event or operation, or lets it go on. Nothing is lost meanwhile.
    pub fn set_paused(&self, token: Token, paused: bool) {
        let state = &mut *self.0.borrow_mut();
        match state.slots.get(token).map(|slot| slot.source) {
            Some(Source::Watch(index)) => state.poller().set_paused(index, paused),
            Some(Source::Signal) => state.signals.set_paused(token, paused),
            Some(Source::Operation(index)) => {
                if let Some((operations, poller)) = state.operations() {
                    operations.set_paused(index, Pause::Nesting, paused, poller);
                }
            }
            _ => {}
        }
    }

    /// Whether the event exists.
    pub fn contains(&self, token: Token) -> bool {
        self.0.borrow().slots.get(token).is_some()
    }

    /// Looks at an event's payload. `look` must not call the engine.
    #[inline(always)]
    pub fn peek<T>(&self, token: Token, look: impl FnOnce(&P) -> T) -> Option<T> {
        self.0.borrow().slots.get(token)?.payload.as_ref().map(look)
    }

    /// Lends out an event's payload. `work` must not call the engine.
    #[inline]
    pub fn with_payload<T>(&self, token: Token, work: impl FnOnce(&mut P) -> T) -> Option<T> {
        self.0.borrow_mut().slots.get_mut(token)?.payload.as_mut().map(work)
    }

    /// Changes an event's payload. `change` must not call the engine.
    pub fn replace_payload(&self, token: Token, change: impl FnOnce(P) -> P) {
        if let Some(slot) = self.0.borrow_mut().slots.get_mut(token) {
            slot.payload = slot.payload.take().map(change);
        }
    }

    /// Looks at every payload. `look` must not call the engine.
    pub fn for_each(&self, look: impl FnMut(&P)) {
        self.0.borrow().slots.iter().filter_map(|(_, slot)| slot.payload.as_ref()).for_each(look);
    }

    /// Cancels an event. When this returns, the kernel no longer holds a watch's descriptor.
    #[inline]
    pub fn remove(&self, token: Token) -> Option<P> {
        self.0.borrow_mut().remove(token)
    }

    /// Cancels every event and closes every kernel object.
    pub fn clear(&self) -> impl Iterator<Item = P> + use<P> {
        let state = &mut *self.0.borrow_mut();
        if let Some((operations, poller)) = state.operations() {
            operations.shut_down(poller);
        }
        if let Some(poller) = &mut state.poller {
            poller.clear();
        }
        state.immediates = Immediates::default();
        (state.timers, state.timer_gap) = (Timers::default(), None);
        state.signals = Signals::default();
        state.notices = Notices::default();
        state.slots.take_all().filter_map(|slot| slot.payload)
    }

    /// Looks at the payload of the first timer on one clock. `look` must not call the engine.
    #[inline]
    pub fn peek_first_timer(&self, base: TimeBase, look: impl FnOnce(&P)) {
        let state = self.0.borrow();
        state.timers.first(base).and_then(|slot| state.slots[slot].payload.as_ref()).map(look);
    }

    /// Whether a timer is pending.
    #[inline]
    pub fn has_timers(&self) -> bool {
        !self.0.borrow().timers.is_empty()
    }

    /// What could still produce an event. Parked and paused events cannot.
    #[inline]
    pub fn outlook(&self) -> Outlook {
        let state = self.0.borrow();
        let watching =
            |ownership| state.poller.as_ref().is_some_and(|poller| poller.wanting(ownership) > 0);
        if !state.timers.is_empty()
            || watching(Ownership::Owned)
            || !state.immediates.is_empty()
            || state.signals.any_unpaused()
            || state.operations.as_ref().is_some_and(|operations| operations.any_wanted())
        {
            Outlook::Busy
        } else if watching(Ownership::Borrowed) {
            Outlook::OnlyBorrowed
        } else {
            Outlook::Empty
        }
    }

    /// Makes sure that an outlook of [`Outlook::OnlyBorrowed`] rests on an open descriptor.
    pub fn end_closed_watches(&self) {
        self.0.borrow_mut().poller().end_closed();
    }

    /// The time on one of the engine's clocks.
    #[inline]
    pub fn now(&self, base: TimeBase) -> Nanos {
        self.0.borrow().config.time.read(base)
    }

    pub(crate) fn time(&self) -> TimeSource {
        self.0.borrow().config.time.clone()
    }

    /// The readiness mode.
    pub fn readiness(&self) -> Readiness {
        self.0.borrow().config.readiness
    }

    /// What the next wait will be in, as far as is known without asking the kernel.
    pub fn backend(&self) -> Backend {
        let state = self.0.borrow();
        match (&state.poller, state.config.backend) {
            (Some(poller), _) => poller.backend(),
            (None, Backend::Auto) => Backend::Epoll,
            (None, named) => named,
        }
    }

    /// Tries each kernel facility that the back end could use and has not needed yet.
    pub fn try_everything(&self) {
        self.0.borrow_mut().poller().try_everything();
    }

    /// Why the engine has stepped down from io_uring or epoll, if it has.
    #[inline]
    pub fn refusal(&self) -> Option<Error> {
        self.0.borrow().poller.as_ref()?.refusal().cloned()
    }

    /// Why the ring cannot run what needs a worker, if it cannot. It starts a thread to find out.
    pub fn lack_of_workers(&self) -> Option<Error> {
        let state = &mut *self.0.borrow_mut();
        state.poller().lack_of_workers().or_else(|| state.operations.as_ref()?.lack_of_threads())
    }

    /// Whether a feature is in use.
    pub fn uses(&self, feature: Feature) -> bool {
        self.0.borrow_mut().poller().uses(feature)
    }
}

impl<P> State<P> {
    #[inline(always)]
    fn poller(&mut self) -> &mut Poller {
        self.poller.get_or_insert_with(|| Poller::new(&self.config))
    }

    #[inline(always)]
    fn insert(&mut self, payload: P, source: Source) -> Token {
        self.slots.insert_with(|| Slot { payload: Some(payload), source }).0
    }

    fn add_watch(&mut self, fd: RawFd, ownership: Ownership, interest: Interest) -> Result<Token> {
        let token = self.slots.insert(Slot { payload: None, source: Source::Watch(0) });
        let added = self.poller().add(token, fd, ownership, interest);
        let watch = added.inspect_err(|_| drop(self.slots.remove(token)))?;
        self.slots[token.index()].source = Source::Watch(watch.index());
        Ok(token)
    }

    #[inline(always)]
    fn remove(&mut self, token: Token) -> Option<P> {
        self.timers.prefetch(token.index());
        self.slots.prefetch(token.index());
        let slot = self.slots.remove(token)?;
        match slot.source {
            Source::Immediate { queued: false } => {}
            Source::Immediate { queued: true } => {
                self.immediates.cancelled(|token| self.slots.get(token).is_some())
            }
            Source::Timer(base) => {
                self.timers.remove(token.index(), base);
                self.timer_gap = None;
            }
            Source::Signal => {
                self.signals.remove(token);
                self.notices.listen(!self.signals.is_empty());
            }
            Source::Watch(index) => self.poller().remove(index),
            Source::Operation(index) => {
                if let Some((operations, poller)) = self.operations() {
                    operations.abandon(index, poller);
                }
            }
        }
        slot.payload
    }
}
