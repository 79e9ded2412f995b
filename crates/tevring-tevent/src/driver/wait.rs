//! A pass's wait, and its timeout.

use std::sync::atomic::Ordering;

use tevring::Backend;
use tevring::engine::{NEVER, Nanos, TimeBase, WaitPoint};

use crate::event::timer;
use crate::support::passed_fds::close_unlocked_spares;
use crate::support::settings::{self, Flavour};
use crate::types::tracers::LoopPoint;
use crate::types::waiting::{FOR_EVER, Sleep};
use crate::types::{Context, Core};

const SECOND: Nanos = 1_000_000_000;
/// How long a context sleeps on a timer before it spends a descriptor on hearing of clock steps.
/// Samba makes a context with an end time for each call, and those must stay cheap.
const DEAF_SLEEP: Nanos = SECOND;

/// How a wait ended.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Waited {
    News,
    InVain,
    /// Only for our own sake, so the pass waits again.
    PartWay,
}

impl Core {
    pub(crate) fn configure(&self, flavour: Flavour) {
        if self.flavour.replace(flavour) != flavour {
            let config = flavour.config();
            self.waiting.backend.set(config.backend);
            self.waiting.hears_clock_steps.set(false);
            self.engine.reconfigure(config);
        }
    }

    /// Waits for as long as the context's settings allow, or with `block` false only looks.
    #[inline(always)]
    pub(super) fn wait(&self, block: bool) -> tevring::Result<Waited> {
        close_unlocked_spares();
        let has_timers = self.engine.has_timers();
        let limit = match self.waiting.seconds.get() {
            seconds if seconds == 0 || !block => 0,
            _ if has_timers && !self.waiting.hears_clock_steps.get() => DEAF_SLEEP,
            seconds if has_timers || seconds == FOR_EVER => NEVER,
            seconds => Nanos::from(seconds) * SECOND,
        };
        let now = || self.engine.now(TimeBase::Monotonic);
        let deaf_since = (has_timers && limit == DEAF_SLEEP).then(now);
        Ok(if self.wait_up_to(limit)? {
            Waited::News
        } else if deaf_since.is_some_and(|start| now() - start >= DEAF_SLEEP)
            && self.engine.has_timers()
        {
            self.hear_clock_steps();
            Waited::PartWay
        } else {
            Waited::InVain
        })
    }

    #[cold]
    fn hear_clock_steps(&self) {
        let mut config = self.flavour.get().config();
        (config.backend, config.follows_clock_steps) = (self.waiting.backend.get(), true);
        self.waiting.hears_clock_steps.set(true);
        self.engine.reconfigure(config);
    }

    #[inline(always)]
    fn wait_up_to(&self, limit: Nanos) -> tevring::Result<bool> {
        let flavour = self.flavour.get();
        let notifier = match flavour {
            Flavour::PollMt => Some(self.engine.notifier()?),
            // Tracing must not make the loop fail for want of a descriptor.
            _ if limit != 0 && self.tracers.follow_passes() => self.engine.notifier().ok(),
            _ => None,
        };
        let can_change = notifier.is_some();
        if let Some(notifier) = notifier {
            let first_timer = timer::first_deadline(self);
            self.waiting.is_over.store(false, Ordering::Relaxed);
            self.waiting.under_way.replace(Some(Sleep { notifier, first_timer }));
        }
        let news = self.engine.wait(limit, |point| match point {
            WaitPoint::Before => self.tracers.note(LoopPoint::BeforeWait),
            WaitPoint::After => {
                self.waiting.is_over.store(true, Ordering::Relaxed);
                self.tracers.note(LoopPoint::AfterWait);
            }
            WaitPoint::Submit(_) => {}
        });
        if can_change {
            self.waiting.under_way.take();
        }
        if flavour == Flavour::IoUring && self.engine.backend() != Backend::IoUring {
            self.engine.refusal().inspect(settings::ring_was_refused);
            self.flavour.set(Flavour::Auto);
        }
        news
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_context_set_wait_timeout(ev: &Context, seconds: u32) -> u32 {
    ev.scope.core.waiting.seconds.replace(seconds.min(FOR_EVER))
}
