//! The engine's own descriptors: the notifier, and word of a stepped wall clock.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use crate::backend::Poller;
use crate::error::{Error, Result};
use crate::interest::Interest;
use crate::sys::fork::PrivateFd;
use crate::sys::notice;
use crate::sys::notifier::Notifier;
use crate::sys::signal::Listener;
use crate::table::{Ownership, Table, Watch};
use crate::token::Token;

#[derive(Default)]
pub(super) struct Notices {
    notifier: Option<(Token, Arc<Notifier>)>,
    listener: Option<Listener>,
    clock_steps: Option<(Token, PrivateFd)>,
}

/// Watches `fd`, which `notice` owns, in place of what a forked child has inherited.
fn replace<P: Default, T>(
    table: &mut Table<P>,
    poller: &mut Poller,
    place: &mut Option<(Token, T)>,
    (fd, notice): (RawFd, T),
) -> Result<()> {
    let token = poller.add(table, Watch::new(fd, Ownership::Internal, Interest::READ))?;
    place.replace((token, notice)).map(|(inherited, _)| poller.remove(table, inherited.index));
    Ok(())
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

    /// Silences the notice with this token.
    pub(super) fn acknowledge(&self, token: Token) {
        match (&self.notifier, &self.clock_steps) {
            (Some((ours, notifier)), _) if *ours == token => notifier.acknowledge(),
            (_, Some((_, steps))) => notice::acknowledge(steps),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn ensure_notifier<P: Default>(
        &mut self,
        table: &mut Table<P>,
        poller: &mut Poller,
    ) -> Result<Arc<Notifier>> {
        if let Some(notifier) = self.notifier().filter(|notifier| notifier.is_ours()) {
            return Ok(notifier.clone());
        }
        // Look for closed watches first, or the new descriptor could pass for one of them.
        poller.notice_fork(table);
        let notifier = Arc::new(Notifier::new().map_err(|errno| Error::os("eventfd", errno))?);
        replace(table, poller, &mut self.notifier, (notifier.raw_fd(), notifier.clone()))?;
        let listening = self.listener.take().is_some();
        self.listen(listening);
        Ok(notifier)
    }

    /// Whether setting the wall clock will end the next wait.
    #[inline]
    pub(super) fn hears_clock_steps(&self) -> bool {
        self.clock_steps.as_ref().is_some_and(|(_, steps)| steps.is_ours())
    }

    #[cold]
    pub(super) fn listen_for_clock_steps<P: Default>(
        &mut self,
        table: &mut Table<P>,
        poller: &mut Poller,
    ) -> Option<()> {
        poller.notice_fork(table);
        let steps = notice::clock_steps().ok()?;
        replace(table, poller, &mut self.clock_steps, (steps.as_raw_fd(), steps)).ok()
    }
}
