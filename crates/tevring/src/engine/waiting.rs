//! How long to wait, and the wait itself.

use std::time::Duration;

use super::{Engine, State};
use crate::backend::{Portal, Sleep, news_count};
use crate::clock::{Clock, NEVER, Nanos, TimeBase};
use crate::config::Backend;
use crate::error::{ErrorKind, Result};

/// Without word of a stepped wall clock, we look at it this often while a timer depends on it.
const WALL_CLOCK_RECHECK: Nanos = 1_000_000_000;

/// The moments of a wait at which a layer may call out.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum WaitPoint {
    /// An operation with a hook is about to start.
    Submit(super::Token),
    /// The timeout is fixed, and the thread is about to wait.
    Before,
    /// The thread has woken.
    After,
}

impl<P> Engine<P> {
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
        let mut state = self.0.borrow_mut();
        state.renew_notifier()?;
        let timeout = state.timeout(limit);
        let replaced_clock =
            state.config.time.0.as_ref().filter(|_| timeout != 0 && timeout != NEVER).cloned();
        drop(state);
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
    fn wait_for(&self, mut timeout: Nanos, around: &mut impl FnMut(WaitPoint)) -> Result<bool> {
        let mut state = self.0.borrow_mut();
        timeout = state.within_sleeps(timeout);
        if timeout != 0 && state.config.backend == Backend::IoUring {
            state.poller();
        }
        let (mut sleep, had_news) = match &mut state.poller {
            Some(poller) => (poller.begin_wait()?, poller.has_news()),
            None => (Sleep::idle(), false),
        };
        let had_poller = state.poller.is_some();
        let notifier = state.notices.notifier().filter(|_| timeout != 0 && !had_news).cloned();
        let notified = notifier.as_ref().is_some_and(|notifier| !notifier.fall_asleep());
        if had_news || notified {
            timeout = 0;
        }
        drop(state);

        around(WaitPoint::Before);
        let in_ring = match sleep {
            Sleep::Ring => Some(self.0.borrow_mut().poller().wait_in_ring(timeout)),
            _ => None,
        };
        let outcome = sleep.block(timeout);
        notifier.inspect(|notifier| notifier.wake_up());
        around(WaitPoint::After);

        let mut state = self.0.borrow_mut();
        let news = match in_ring {
            Some(news) => news.or_else(|error| state.ring_failed(error).map(|()| true)),
            None if had_poller => state.poller().end_wait(sleep, outcome),
            None => news_count("ppoll", outcome).map(|count| count > 0),
        };
        let completed = state.gather_operations()?;
        Ok(news? || completed || had_news || notified)
    }

    pub(crate) fn open_portal(&self) -> Result<Portal> {
        let state = &mut *self.0.borrow_mut();
        match Portal::new(state.poller()) {
            Err(refusal) if refusal.kind() == ErrorKind::Unavailable => {
                state.poller().give_up_ring(refusal).or_else(|error| state.ring_failed(error))?;
                Portal::new(state.poller())
            }
            opened => opened,
        }
    }

    /// Gets ready for an outer loop to wait on `portal`, and returns how long it may.
    pub(crate) fn prepare_portal(
        &self,
        portal: &Portal,
        limit: impl FnOnce() -> Nanos,
        mut around: impl FnMut(WaitPoint),
    ) -> Result<Nanos> {
        portal.rewind()?;
        let limit = self.start_operations(&mut around)?.min(limit());
        let mut state = self.0.borrow_mut();
        state.renew_notifier()?;
        state.timer_gap = None;
        let timeout = state.timeout(limit);
        if timeout == 0 || state.signals.pending().is_some() || state.poller().has_news() {
            return Ok(0);
        }
        drop(state);
        // This submits what is queued, and finds what no descriptor of ours would show.
        let news = self.wait_for(0, &mut |_| {})?;
        let state = &mut *self.0.borrow_mut();
        portal.follow(state.poller())?;
        let notified = state.notices.notifier().is_some_and(|notifier| !notifier.fall_asleep());
        Ok(if news || notified { 0 } else { state.within_sleeps(timeout) })
    }
}

impl<P> State<P> {
    /// Shortens a real wait to the first of the operations' own sleeps.
    #[inline]
    fn within_sleeps(&self, timeout: Nanos) -> Nanos {
        let operations = self.operations.as_ref().filter(|_| timeout != 0);
        operations.map_or(timeout, |all| timeout.min(all.until_sleep_ends()))
    }

    #[inline]
    fn timeout(&mut self, mut limit: Nanos) -> Nanos {
        let mut gap = self.timer_gap.take();
        if limit <= 0 || !self.immediates.is_empty() {
            return 0;
        }
        let needs_steps = self.config.follows_clock_steps && self.config.time.0.is_none();
        let has_deadline = self.operations.as_ref().is_some_and(|all| all.has_wall_deadline());
        if needs_steps
            && (has_deadline || self.timers.has(TimeBase::Wall))
            && !self.hears_clock_steps()
        {
            gap = None;
            match self.listen_for_clock_steps() {
                None => limit = limit.min(WALL_CLOCK_RECHECK),
                // Its share of `limit` was worked out before we were listening.
                Some(()) if has_deadline => return 0,
                Some(()) => {}
            }
        }
        limit.min(gap.unwrap_or_else(|| self.timers.gap(&self.config.time)))
    }
}
