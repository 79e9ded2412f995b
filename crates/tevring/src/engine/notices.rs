//! The engine's own descriptors: the notifier, and word of a stepped wall clock.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use super::{Engine, Ownership, State, Token};
use crate::error::{Error, Result};
use crate::interest::Interest;
use crate::sys::fork::PrivateFd;
use crate::sys::notice;
use crate::sys::notifier::Notifier;
use crate::sys::signal::Listener;

#[derive(Default)]
pub(super) struct Notices {
    notifier: Option<(Token, Arc<Notifier>)>,
    listener: Option<Listener>,
    clock_steps: Option<(Token, PrivateFd)>,
}

impl Notices {
    #[inline]
    pub(super) fn notifier(&self) -> Option<&Arc<Notifier>> {
        self.notifier.as_ref().map(|(_, notifier)| notifier)
    }

    /// Sets whether signals wake the loop.
    pub(super) fn listen(&mut self, wanted: bool) {
        if wanted != self.listener.is_some() {
            self.listener = self.notifier().filter(|_| wanted).cloned().map(Listener::new);
        }
    }

    /// Silences the notice with this token. False if it is not one.
    #[inline(always)]
    pub(super) fn acknowledge(&self, token: Token) -> bool {
        match (&self.notifier, &self.clock_steps) {
            (Some((ours, notifier)), _) if *ours == token => notifier.acknowledge(),
            (_, Some((ours, steps))) if *ours == token => notice::acknowledge(steps),
            _ => return false,
        }
        true
    }
}

impl<P> Engine<P> {
    /// The notifier that ends this engine's waits. A forked child gets a new one.
    pub fn notifier(&self) -> Result<Arc<Notifier>> {
        self.0.borrow_mut().ensure_notifier()
    }

    /// Sets whether every caught signal ends a wait, for a layer with signal readers of its own.
    pub fn listen_for_signals(&self, wanted: bool) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        if wanted {
            state.ensure_notifier()?;
        }
        state.notices.listen(wanted);
        Ok(())
    }
}

impl<P> State<P> {
    pub(super) fn ensure_notifier(&mut self) -> Result<Arc<Notifier>> {
        if let Some(notifier) = self.notices.notifier().filter(|notifier| notifier.is_ours()) {
            return Ok(notifier.clone());
        }
        // Look for closed watches first, or the new descriptor could pass for one of them.
        self.poller().notice_fork();
        let notifier = Arc::new(Notifier::new().map_err(|errno| Error::os("eventfd", errno))?);
        let token = self.add_watch(notifier.raw_fd(), Ownership::Internal, Interest::READ)?;
        if let Some((inherited, _)) = self.notices.notifier.replace((token, notifier.clone())) {
            self.remove(inherited);
        }
        let listening = self.notices.listener.take().is_some();
        self.notices.listen(listening);
        Ok(notifier)
    }

    /// Gives a forked child a notifier of its own, notified for any signal that came before it had one.
    #[inline]
    pub(super) fn renew_notifier(&mut self) -> Result<()> {
        if self.notices.notifier().is_some_and(|notifier| !notifier.is_ours()) {
            self.ensure_notifier()?.notify();
        }
        Ok(())
    }

    /// Whether setting the wall clock will end the next wait.
    #[inline]
    pub(super) fn hears_clock_steps(&self) -> bool {
        self.notices.clock_steps.as_ref().is_some_and(|(_, steps)| steps.is_ours())
    }

    #[cold]
    pub(super) fn listen_for_clock_steps(&mut self) -> Option<()> {
        self.poller().notice_fork();
        let steps = notice::clock_steps().ok()?;
        let token = self.add_watch(steps.as_raw_fd(), Ownership::Internal, Interest::READ).ok()?;
        if let Some((inherited, _)) = self.notices.clock_steps.replace((token, steps)) {
            self.remove(inherited);
        }
        Some(())
    }
}
