//! The queue by which other threads reach a loop.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::fork::{ForkLock, Generation, generation};
use super::notifier::Notifier;

/// A queue that any thread may add to, and that wakes one loop. Its lock is its own.
///
/// Only a message that finds it empty wakes the loop, which must not sleep while it
/// [has mail](Mailbox::has_mail).
pub struct Mailbox<M> {
    /// `None` once closed.
    state: Mutex<Option<State<M>>>,
    has_mail: AtomicBool,
    in_child: InChild,
}

struct State<M> {
    messages: VecDeque<M>,
    notifier: Option<Arc<Notifier>>,
}

/// What a forked child finds.
enum InChild {
    /// Only this process may touch the state, which a fork can catch locked and half changed.
    Closed(Generation),
    /// The state is only touched under this lock, so a fork finds it whole.
    Open(ForkLock),
}

impl<M> Mailbox<M> {
    /// A mailbox that wakes its loop through `notifier`, and is closed in a forked child.
    pub fn new(notifier: Arc<Notifier>) -> Self {
        Self::assemble(Some(notifier), InChild::Closed(generation()))
    }

    /// A mailbox that a forked child goes on using, messages and all. It has no notifier yet.
    pub(crate) fn inheritable() -> Self {
        Self::assemble(None, InChild::Open(ForkLock::new()))
    }

    fn assemble(notifier: Option<Arc<Notifier>>, in_child: InChild) -> Self {
        let state = Mutex::new(Some(State { messages: VecDeque::new(), notifier }));
        Self { state, has_mail: AtomicBool::new(false), in_child }
    }

    /// False if a fork has closed it.
    #[inline]
    pub fn is_ours(&self) -> bool {
        !matches!(self.in_child, InChild::Closed(owner) if owner != generation())
    }

    /// Lends out the state, which is `None` if the mailbox is closed.
    fn with<R>(&self, work: impl FnOnce(&mut Option<State<M>>) -> R) -> R {
        let _no_forks = match &self.in_child {
            InChild::Open(lock) => Some(lock.lock()),
            InChild::Closed(_) if self.is_ours() => None,
            InChild::Closed(_) => return work(&mut None),
        };
        work(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn set_notifier(&self, notifier: Arc<Notifier>) {
        // The old one goes outside the lock, since closing it waits for any fork.
        drop(self.with(|state| state.as_mut()?.notifier.replace(notifier)));
    }

    /// Makes a message of `item` and sends it, or gives `item` back if the mailbox is closed.
    pub fn send<T>(&self, item: T, message: impl FnOnce(T) -> M) -> Result<(), T> {
        let notifier = self.with(|state| {
            let Some(state) = state else { return Err(item) };
            state.messages.push_back(message(item));
            self.has_mail.store(true, Ordering::Release);
            Ok(if state.messages.len() == 1 { state.notifier.clone() } else { None })
        })?;
        // Outside the lock, or the loop would wake only to wait for it.
        notifier.inspect(|notifier| notifier.notify());
        Ok(())
    }

    /// Whether [`Mailbox::collect`] would find anything.
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire) && self.is_ours()
    }

    /// Moves the oldest messages, up to `most` of them, to the end of `into`.
    #[inline(never)]
    pub fn collect(&self, most: usize, into: &mut impl Extend<M>) {
        self.with(|state| {
            let Some(State { messages, .. }) = state else { return };
            into.extend(messages.drain(..most.min(messages.len())));
            self.has_mail.store(!messages.is_empty(), Ordering::Relaxed);
        });
    }

    pub(crate) fn is_open(&self) -> bool {
        self.with(|state| state.is_some())
    }

    /// Refuses messages from now on, and returns those that were waiting.
    pub fn close(&self) -> Vec<M> {
        self.with(Option::take).map(|state| state.messages.into()).unwrap_or_default()
    }
}

impl<M> Drop for Mailbox<M> {
    fn drop(&mut self) {
        if !self.is_ours() {
            // The fork may have caught another thread half-way through a push.
            let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner).take();
            std::mem::forget(state.map(|state| state.messages));
        }
    }
}
