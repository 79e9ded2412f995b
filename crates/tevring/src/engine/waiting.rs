//! How long to wait, and the wait itself.

use std::time::Duration;

use super::event::{Payload, WaitPoint};
use super::state::{Core, Engine};
use crate::backend::{EmbedFd, Sleep};
use crate::clock::{Clock, NEVER, Nanos, real_time};
use crate::error::{ErrorKind, Result};
use crate::table::TimerClock;

/// Without word of a stepped wall clock, we look at it this often while a timer depends on it.
const WALL_CLOCK_RECHECK: Nanos = 1_000_000_000;

impl<P: Payload> Engine<P> {
    /// Waits once, until there is news, a timer is due, or `limit` has passed.
    ///
    /// Returns whether the kernel had anything to say. That need not be an event, and a wait
    /// can also end early without it, so the caller works out afresh what time is left.
    ///
    /// `Before` and `After` pair exactly. Between them, on poll and epoll, the engine is not touched.
    #[inline(always)]
    pub fn wait(&self, limit: Nanos, around: impl FnMut(WaitPoint)) -> Result<bool> {
        self.wait_within(|| limit, around)
    }

    /// Like [`Engine::wait`], but asks for the limit after operations have started. Their hooks and
    /// destructors are the user's code, which may have given the layer work.
    #[inline(always)]
    pub fn wait_within(
        &self,
        limit: impl FnOnce() -> Nanos,
        mut around: impl FnMut(WaitPoint),
    ) -> Result<bool> {
        let limit = self.start_operations(&mut around)?.min(limit());
        let mut core = self.0.borrow_mut();
        core.renew_notifier()?;
        let timeout = core.timeout(limit);
        let replaced_clock =
            core.config.time.0.as_ref().filter(|_| timeout != 0 && timeout != NEVER).cloned();
        drop(core);
        match replaced_clock {
            None => self.wait_for(timeout, &mut around),
            Some(clock) => self.wait_or_skip(&*clock, timeout, &mut around),
        }
    }

    #[cold]
    fn wait_or_skip(
        &self,
        clock: &dyn Clock,
        timeout: Nanos,
        around: &mut impl FnMut(WaitPoint),
    ) -> Result<bool> {
        if self.wait_for(0, around)? {
            return Ok(true);
        }
        Ok(!clock.skip(Duration::from_nanos(timeout as u64)) && self.wait_for(timeout, around)?)
    }

    #[inline(always)]
    fn wait_for(&self, timeout: Nanos, around: &mut impl FnMut(WaitPoint)) -> Result<bool> {
        let mut guard = self.0.borrow_mut();
        let mut timeout = guard.within_sleeps(timeout);
        let Core { poller, table, notices, .. } = &mut *guard;
        let (mut sleep, had_news) = (poller.begin_wait(table, timeout)?, table.has_ready());
        let notifier = notices.notifier().filter(|_| timeout != 0 && !had_news).cloned();
        let notified = notifier.as_ref().is_some_and(|notifier| !notifier.fall_asleep());
        if had_news || notified {
            timeout = 0;
        }
        drop(guard);

        around(WaitPoint::Before);
        let in_ring = if let Sleep::Ring = sleep {
            let Core { poller, table, .. } = &mut *self.0.borrow_mut();
            Some(poller.wait_in_ring(table, timeout))
        } else {
            None
        };
        let outcome = sleep.block(timeout);
        notifier.inspect(|notifier| notifier.wake_up());
        around(WaitPoint::After);

        let core = &mut *self.0.borrow_mut();
        let news = match in_ring {
            Some(news) => news.or_else(|error| core.leave_ring(error).map(|()| true)),
            None => core.poller.end_wait(&mut core.table, sleep, outcome),
        };
        let completed = core.gather_operations()?;
        Ok(news? || completed || had_news || notified)
    }

    /// Offers a replaced clock the time until the next timer. True if it has skipped that.
    #[cfg(feature = "tokio")]
    pub(crate) fn skip_time(&self) -> bool {
        let gap = self.0.borrow_mut().timeout(NEVER);
        let clock = self.0.borrow().config.time.0.clone().filter(|_| gap != NEVER);
        clock.is_some_and(|clock| clock.skip(Duration::from_nanos(gap as u64)))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn has_replaced_clock(&self) -> bool {
        self.0.borrow().config.time.0.is_some()
    }

    pub(crate) fn open_embed_fd(&self) -> Result<EmbedFd> {
        let core = &mut *self.0.borrow_mut();
        core.poller.notice_fork(&mut core.table);
        let embed_fd = match EmbedFd::new(&mut core.poller, &mut core.table) {
            Err(refusal) if refusal.kind() == ErrorKind::Unavailable => {
                let given_up = core.poller.give_up_ring(&mut core.table, refusal);
                given_up.or_else(|error| core.leave_ring(error))?;
                EmbedFd::new(&mut core.poller, &mut core.table)
            }
            opened => opened,
        }?;
        for (_, record) in core.table.requests_from(0).filter(|(_, record)| record.requests > 0) {
            record.wake_outer_loop(&mut core.poller);
        }
        Ok(embed_fd)
    }

    /// Gets ready for an outer loop to wait on `embed_fd`, and returns how long it may.
    pub(crate) fn prepare_embed_fd(
        &self,
        embed_fd: &EmbedFd,
        limit: impl FnOnce() -> Nanos,
        mut around: impl FnMut(WaitPoint),
    ) -> Result<Nanos> {
        embed_fd.check_process()?;
        let has_own_cause = {
            let core = &mut *self.0.borrow_mut();
            let was_awaited = embed_fd.is_awaited.take();
            embed_fd.rewind(&core.poller, was_awaited);
            let raised = core.notices.notifier().filter(|it| it.take_notice() && was_awaited);
            raised.inspect(|notifier| notifier.acknowledge()).is_some()
                || core.has_operations() && core.operations.has_unstarted()
        };
        let limit = self.start_operations(&mut around)?.min(limit());
        let mut core = self.0.borrow_mut();
        core.renew_notifier()?;
        core.timer_gap = None;
        let timeout = core.timeout(limit);
        if timeout == 0 || core.signals.pending().is_some() || core.table.has_ready() {
            return Ok(0);
        }
        let Core { poller, table, .. } = &mut *core;
        // The outer wait will show what epoll has. But if nothing else explains this call, ask it:
        // a notice that came late would stay for ever.
        let news = if has_own_cause && !embed_fd.is_edge_triggered && poller.needs_no_look(table)? {
            core.gather_operations()?
        } else {
            drop(core);
            // This submits what is queued, and finds what no descriptor of ours would show.
            let news = self.wait_for(0, &mut |_| {})?;
            core = self.0.borrow_mut();
            news
        };
        embed_fd.follow(&core.poller)?;
        if news || EmbedFd::arm(&core.poller) {
            return Ok(0);
        }
        let notified = core.notices.notifier().is_some_and(|notifier| !notifier.fall_asleep());
        embed_fd.is_awaited.set(!notified);
        Ok(if notified { 0 } else { core.within_sleeps(timeout) })
    }
}

impl<P: Payload> Core<P> {
    /// Gives a forked child a notifier of its own, notified for any signal that came before it had one.
    #[inline]
    fn renew_notifier(&mut self) -> Result<()> {
        if self.notices.notifier().is_some_and(|notifier| !notifier.is_ours()) {
            self.notices.ensure_notifier(&mut self.table, &mut self.poller)?.notify();
        }
        Ok(())
    }

    /// Shortens a real wait to the first of the operations' own sleeps.
    #[inline(always)]
    fn within_sleeps(&mut self, timeout: Nanos) -> Nanos {
        let first = self.timers.first(&self.table, TimerClock::System);
        first.map_or(timeout, |first| first.deadline.saturating_sub(real_time()).clamp(0, timeout))
    }

    #[inline]
    fn timeout(&mut self, mut limit: Nanos) -> Nanos {
        let mut gap = self.timer_gap.take();
        if limit <= 0 || !self.immediates.is_empty() {
            return 0;
        }
        let needs_steps = self.config.follows_clock_steps && self.config.time.0.is_none();
        if needs_steps && self.timers.has(TimerClock::Wall) && !self.notices.hears_clock_steps() {
            gap = None;
            if self.notices.listen_for_clock_steps(&mut self.table, &mut self.poller).is_none() {
                limit = limit.min(WALL_CLOCK_RECHECK);
            }
        }
        limit.min(gap.unwrap_or_else(|| self.timers.gap(&self.table, &self.config.time)))
    }
}
