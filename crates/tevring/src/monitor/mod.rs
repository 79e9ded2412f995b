//! What a running loop is doing: the stall log, and the record that `tevring top` reads.
//!
//! This is the seam for the drop-in and the command. It is not part of the crate's stable interface.
//!
//! Each thread has one *record*, which all its loops share, so that a context that lives for one
//! call costs no file. With [`Settings::stats`] the record is a mapped file, which a reader can
//! read while the thread is stuck or stopped, and after it has been killed.

mod folder;
mod handlers;
mod histogram;
mod label;
mod layout;
mod recorder;
mod settings;
mod snapshot;
mod stall_log;
mod stopwatch;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

pub use folder::{Found, parent as stats_folder, records};
pub use histogram::Distribution;
pub(crate) use label::Origin;
pub use label::{Kind, Label};
pub use layout::FORMAT_VERSION;
pub use recorder::Figures;
pub use settings::Settings;
pub use snapshot::{Event, Frame, Handler, Loop, Names, Snapshot};
pub use stall_log::log_line;

use crate::clock::Nanos;
use recorder::Recorder;

/// The time that records use: `CLOCK_MONOTONIC`, in nanoseconds.
#[inline(always)]
pub fn now() -> u64 {
    crate::clock::uptime() as u64
}

/// One loop's part. While it is off, nothing but [`Monitor::is_on`] may be called.
pub struct Monitor {
    is_on: bool,
    settings: Settings,
    /// 0 until it has been used.
    id: Cell<u32>,
}

/// A handler's call, or a wait, which ends when this is dropped.
#[must_use]
pub struct Span {
    recorder: Rc<RefCell<Recorder>>,
    depth: usize,
}

impl Span {
    #[inline(always)]
    fn begin(
        settings: Settings,
        push: impl FnOnce(&mut Recorder) -> Option<usize>,
    ) -> Option<Self> {
        let recorder = Recorder::started(settings)?;
        let depth = push(&mut *recorder.try_borrow_mut().ok()?)?;
        Some(Self { recorder, depth })
    }
}

impl Drop for Span {
    #[inline(never)]
    fn drop(&mut self) {
        if let Ok(mut recorder) = self.recorder.try_borrow_mut() {
            recorder.leave(self.depth);
        }
    }
}

impl Monitor {
    /// It makes no system call before the loop's first handler or wait.
    #[inline]
    pub fn new(settings: Settings) -> Self {
        Self { is_on: settings != Settings::default(), settings, id: Cell::new(0) }
    }

    /// Whether there is a stall log or a record to keep.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        // A benchmark compares with a build that has none of this.
        !cfg!(tevring_unmonitored) && self.is_on
    }

    #[inline(always)]
    fn id(&self) -> u32 {
        static LAST: AtomicU32 = AtomicU32::new(0);
        while self.id.get() == 0 {
            self.id.set(LAST.fetch_add(1, Ordering::Relaxed).wrapping_add(1));
        }
        self.id.get()
    }

    /// To be called before a handler, from a function that is not inlined.
    #[inline(always)]
    pub fn enter(
        &self,
        kind: Kind,
        label: Label<'_>,
        figures: &dyn Fn() -> Figures,
    ) -> Option<Span> {
        Span::begin(
            self.settings,
            #[inline(always)]
            |it| it.enter(self.id(), self.settings, kind, label, figures),
        )
    }

    /// To be called before a wait.
    #[inline(never)]
    pub fn wait(&self, figures: &dyn Fn() -> Figures) -> Option<Span> {
        Span::begin(self.settings, |recorder| recorder.wait(self.id(), self.settings, figures))
    }

    /// Notes how long after its deadline a timer is being served.
    #[inline(never)]
    pub fn note_lateness(&self, lateness: Nanos) {
        Recorder::started(self.settings);
        Recorder::with(|recorder| recorder.note_lateness(self.id(), lateness.max(0) as u64));
    }

    /// Gives the running handler a better name, if it only passes the call on.
    #[inline(never)]
    pub fn relabel(&self, kind: Kind, label: Label<'_>) {
        Recorder::with(|recorder| recorder.relabel(kind, label));
    }
}

impl Drop for Monitor {
    #[inline]
    fn drop(&mut self) {
        if self.id.get() != 0 {
            Recorder::with(|recorder| recorder.end_loop(self.id.get()));
        }
    }
}
