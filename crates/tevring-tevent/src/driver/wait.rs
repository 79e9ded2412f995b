//! A pass's wait, and its timeout.

use std::sync::atomic::Ordering;

use tevring::Backend;
use tevring::engine::{NEVER, Nanos, TimeBase, WaitPoint};

use crate::event::timer;
use crate::support::passed_fds::close_unlocked_fds;
use crate::support::settings::{self, BackendKind};
use crate::types::tracers::LoopPoint;
use crate::types::waiting::{ActiveWait, FOR_EVER};
use crate::types::{Context, Core};

const SECOND: Nanos = 1_000_000_000;
/// How long a context sleeps on a timer before it spends a descriptor on watching for clock steps.
/// Samba makes a context with an end time for each call, and those must stay cheap.
const CLOCK_WATCH_DELAY: Nanos = SECOND;

/// How a wait ended.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum WaitEnd {
    Ready,
    TimedOut,
    /// Only for our own sake, so the pass waits again.
    Resume,
}

impl Core {
    pub(crate) fn configure(&self, backend_kind: BackendKind) {
        if self.backend_kind.replace(backend_kind) != backend_kind {
            let config = backend_kind.config();
            self.waiting.backend.set(config.backend);
            self.waiting.watches_clock.set(false);
            self.engine.reconfigure(config);
        }
    }

    /// Waits for as long as the context's settings allow, or with `block` false only looks.
    #[inline(always)]
    pub(super) fn wait(&self, block: bool) -> tevring::Result<WaitEnd> {
        close_unlocked_fds();
        let has_timers = self.engine.has_timers();
        let limit = match self.waiting.seconds.get() {
            seconds if seconds == 0 || !block => 0,
            _ if has_timers && !self.waiting.watches_clock.get() => CLOCK_WATCH_DELAY,
            seconds if has_timers || seconds == FOR_EVER => NEVER,
            seconds => Nanos::from(seconds) * SECOND,
        };
        let now = || self.engine.now(TimeBase::Monotonic);
        let unwatched_since = (has_timers && limit == CLOCK_WATCH_DELAY).then(now);
        Ok(if self.wait_up_to(limit)? {
            WaitEnd::Ready
        } else if unwatched_since.is_some_and(|start| now() - start >= CLOCK_WATCH_DELAY)
            && self.engine.has_timers()
        {
            self.watch_clock();
            WaitEnd::Resume
        } else {
            WaitEnd::TimedOut
        })
    }

    #[cold]
    fn watch_clock(&self) {
        let mut config = self.backend_kind.get().config();
        (config.backend, config.follows_clock_steps) = (self.waiting.backend.get(), true);
        self.waiting.watches_clock.set(true);
        self.engine.reconfigure(config);
    }

    #[inline(always)]
    fn wait_up_to(&self, limit: Nanos) -> tevring::Result<bool> {
        let backend_kind = self.backend_kind.get();
        let notifier = match backend_kind {
            BackendKind::PollMt => Some(self.engine.notifier()?),
            // Tracing must not make the loop fail for want of a descriptor.
            _ if limit != 0 && self.tracers.has_loop_callback() => self.engine.notifier().ok(),
            _ => None,
        };
        let can_change = notifier.is_some();
        if let Some(notifier) = notifier {
            let first_timer = timer::first_deadline(self);
            self.waiting.is_over.store(false, Ordering::Relaxed);
            self.waiting.in_progress.replace(Some(ActiveWait { notifier, first_timer }));
        }
        let _monitored = self.monitor.is_on().then(|| self.monitor.wait(&|| self.engine.figures()));
        let progress = self.engine.wait(limit, |point| match point {
            WaitPoint::Before => self.tracers.trace_loop(LoopPoint::BeforeWait),
            WaitPoint::After => {
                self.waiting.is_over.store(true, Ordering::Relaxed);
                self.tracers.trace_loop(LoopPoint::AfterWait);
            }
            WaitPoint::Submit(_) => {}
        });
        if can_change {
            self.waiting.in_progress.take();
        }
        if backend_kind == BackendKind::IoUring && self.engine.backend() != Backend::IoUring {
            self.engine.refusal().inspect(settings::ring_was_refused);
            self.backend_kind.set(BackendKind::Auto);
        }
        progress
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_context_set_wait_timeout(ev: &Context, seconds: u32) -> u32 {
    ev.scope.core.waiting.seconds.replace(seconds.min(FOR_EVER))
}
