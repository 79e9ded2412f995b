//! The engine's own descriptors: the bell, and word of a stepped wall clock.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use super::{Engine, Ownership, State, Token};
use crate::error::{Error, Result};
use crate::interest::Interest;
use crate::sys::bell::Bell;
use crate::sys::fork::PrivateFd;
use crate::sys::notice;
use crate::sys::signal::Listener;

#[derive(Default)]
pub(super) struct Notices {
    bell: Option<(Token, Arc<Bell>)>,
    listener: Option<Listener>,
    clock_steps: Option<(Token, PrivateFd)>,
}

impl Notices {
    #[inline]
    pub(super) fn bell(&self) -> Option<&Arc<Bell>> {
        self.bell.as_ref().map(|(_, bell)| bell)
    }

    /// Sets whether signals ring the bell.
    pub(super) fn listen(&mut self, wanted: bool) {
        if wanted != self.listener.is_some() {
            self.listener = self.bell().filter(|_| wanted).cloned().map(Listener::new);
        }
    }

    /// Silences the notice with this token. False if it is not one.
    #[inline(always)]
    pub(super) fn acknowledge(&self, token: Token) -> bool {
        match (&self.bell, &self.clock_steps) {
            (Some((ours, bell)), _) if *ours == token => bell.acknowledge(),
            (_, Some((ours, steps))) if *ours == token => notice::acknowledge(steps),
            _ => return false,
        }
        true
    }
}

impl<P> Engine<P> {
    /// The bell that ends this engine's waits. A forked child gets a new one.
    pub fn bell(&self) -> Result<Arc<Bell>> {
        self.0.borrow_mut().ensure_bell()
    }

    /// Sets whether every caught signal ends a wait, for a layer with signal readers of its own.
    pub fn listen_for_signals(&self, wanted: bool) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        if wanted {
            state.ensure_bell()?;
        }
        state.notices.listen(wanted);
        Ok(())
    }
}

impl<P> State<P> {
    pub(super) fn ensure_bell(&mut self) -> Result<Arc<Bell>> {
        if let Some(bell) = self.notices.bell().filter(|bell| bell.is_ours()) {
            return Ok(bell.clone());
        }
        // Look for closed watches first, or the new descriptor could pass for one of them.
        self.poller().notice_fork();
        let bell = Arc::new(Bell::new().map_err(|errno| Error::os("eventfd", errno))?);
        let token = self.add_watch(bell.raw_fd(), Ownership::Internal, Interest::READ)?;
        if let Some((inherited, _)) = self.notices.bell.replace((token, bell.clone())) {
            self.remove(inherited);
        }
        let listening = self.notices.listener.take().is_some();
        self.notices.listen(listening);
        Ok(bell)
    }

    /// Gives a forked child a bell of its own, rung for any signal that came before it had one.
    #[inline]
    pub(super) fn renew_bell(&mut self) -> Result<()> {
        if self.notices.bell().is_some_and(|bell| !bell.is_ours()) {
            self.ensure_bell()?.ring();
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
