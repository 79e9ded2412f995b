//! Messages from other threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::sys::notifier::Notifier;

/// A queue that any thread may add to, and that wakes one loop. It is closed in a forked child,
/// where its lock may be held by a thread that no longer exists.
pub struct Mailbox<M> {
    /// `None` once closed.
    messages: Mutex<Option<Vec<M>>>,
    has_mail: AtomicBool,
    notifier: Arc<Notifier>,
}

impl<M> Mailbox<M> {
    /// A mailbox that wakes its loop through `notifier`.
    pub fn new(notifier: Arc<Notifier>) -> Self {
        Self { messages: Mutex::new(Some(Vec::new())), has_mail: AtomicBool::new(false), notifier }
    }

    /// The notifier that wakes its loop.
    pub fn notifier(&self) -> &Notifier {
        &self.notifier
    }

    /// Makes a message of `item` and sends it, or gives `item` back if the mailbox is closed.
    pub fn send<T>(&self, item: T, message: impl FnOnce(T) -> M) -> Result<(), T> {
        match self.lock().as_deref_mut() {
            Some(Some(messages)) => {
                messages.push(message(item));
                self.has_mail.store(true, Ordering::Release);
            }
            _ => return Err(item),
        }
        self.notifier.notify();
        Ok(())
    }

    /// Whether [`Mailbox::collect`] would find anything.
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire) && self.notifier.is_ours()
    }

    /// Swaps the waiting messages, oldest first, into `empty`.
    pub fn collect(&self, empty: &mut Vec<M>) {
        if let Some(Some(messages)) = self.lock().as_deref_mut() {
            self.has_mail.store(false, Ordering::Relaxed);
            std::mem::swap(messages, empty);
        }
    }

    /// Whether messages are still accepted.
    pub fn is_open(&self) -> bool {
        self.lock().is_some_and(|messages| messages.is_some())
    }

    /// Refuses messages from now on, and returns those that were waiting.
    pub fn close(&self) -> Vec<M> {
        self.lock().and_then(|mut messages| messages.take()).unwrap_or_default()
    }

    fn lock(&self) -> Option<MutexGuard<'_, Option<Vec<M>>>> {
        self.notifier
            .is_ours()
            .then(|| self.messages.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<M> Drop for Mailbox<M> {
    fn drop(&mut self) {
        if !self.notifier.is_ours() {
            // The fork may have caught another thread half-way through a push.
            std::mem::forget(
                self.messages.get_mut().unwrap_or_else(PoisonError::into_inner).take(),
            );
        }
    }
}
