//! A pass's wait, and what cuts it short.
//!
//! The timeout is fixed before the trace callback runs, because that may let go of the program's
//! lock. So what the callback adds, or on `poll_mt` another thread, notifies the engine.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tevring::Backend;
use tevring::engine::{NEVER, Nanos, Notifier, TimeBase, WaitPoint};

use super::trace::LoopPoint;
use super::{Context, Core};
use crate::backends::settings::{self, Flavour};
use crate::event::timer;
use crate::native::passing::close_unlocked_spares;

const SECOND: Nanos = 1_000_000_000;
const DEFAULT_SECONDS: u32 = 30;
const FOR_EVER: u32 = i32::MAX as u32;
/// How long a context sleeps on a timer before it spends a descriptor on hearing of clock steps.
/// Samba makes a context with an end time for each call, and those must stay cheap.
const DEAF_SLEEP: Nanos = SECOND;

pub(super) struct Waiting {
    seconds: Cell<u32>,
    /// What the engine was last told. The flavour's own answer changes once the ring is refused.
    backend: Cell<Backend>,
    hears_clock_steps: Cell<bool>,
    under_way: RefCell<Option<Sleep>>,
    /// A ring after this would end the next wait. It is set before the program's lock is retaken.
    is_over: AtomicBool,
}

impl Waiting {
    pub(super) fn new(backend: Backend) -> Self {
        Self {
            seconds: Cell::new(DEFAULT_SECONDS),
            backend: Cell::new(backend),
            hears_clock_steps: Cell::new(false),
            under_way: RefCell::new(None),
            is_over: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub(super) fn may_block(&self) -> bool {
        self.seconds.get() != 0
    }
}

/// A wait during which the program's code can change the context.
struct Sleep {
    notifier: Arc<Notifier>,
    first_timer: Nanos,
}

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

    #[inline(always)]
    fn wake_if(&self, is_needed: impl FnOnce(&Sleep) -> bool) {
        if let Some(sleep) = &*self.waiting.under_way.borrow()
            && !self.waiting.is_over.load(Ordering::Relaxed)
            && is_needed(sleep)
        {
            sleep.notifier.notify();
        }
    }

    /// Makes a thread that waits in `poll_mt` take in a change of any kind.
    #[inline]
    pub(crate) fn changed(&self) {
        self.wake_if(|_| self.flavour.get() == Flavour::PollMt);
    }

    /// Ends the wait that is under way, because there is work.
    #[inline]
    pub(crate) fn wake(&self) {
        self.wake_if(|_| true);
    }

    /// Not for a later timer, or a callback that puts one off before each wait would spin.
    #[inline]
    pub(crate) fn wake_for_timer(&self, deadline: Nanos) {
        self.wake_if(|sleep| deadline < sleep.first_timer);
    }

    /// A wait on epoll sees new interest by itself, unless the file is one that epoll refuses.
    #[inline]
    pub(crate) fn wake_for_watch(&self, fd: c_int, flags: u16) {
        self.wake_if(|_| {
            flags != 0 && (self.engine.backend() == Backend::Poll || !suits_epoll(fd))
        });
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

#[cold]
fn suits_epoll(fd: c_int) -> bool {
    /// What an eventfd and its like have.
    const NO_TYPE: libc::mode_t = 0;
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: there is room for the answer, which is read only after a success.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    let kind = status.map(|status| status.st_mode & libc::S_IFMT);
    matches!(kind, Some(libc::S_IFSOCK | libc::S_IFIFO | NO_TYPE))
}

#[unsafe(no_mangle)]
extern "C" fn tevent_context_set_wait_timeout(ev: &Context, seconds: u32) -> u32 {
    ev.scope.core.waiting.seconds.replace(seconds.min(FOR_EVER))
}
