//! The choices that a context is built with.

mod choice;
pub mod environment;
mod feature;

use crate::clock::TimeSource;
use choice::named_choice;

pub use feature::{Feature, FeatureSet};

/// How a context waits. Every back end keeps the same promises.
///
/// ```
/// assert_eq!("IO-URING".parse::<tevring::Backend>()?, tevring::Backend::IoUring);
/// # Ok::<(), tevring::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Backend {
    /// Whichever is fastest among those that work. For watches that is epoll, or else poll.
    #[default]
    Auto,
    /// Waits in `io_uring_enter`. Needs Linux 5.11.
    IoUring,
    /// Waits in epoll, and never makes an io_uring call.
    Epoll,
    /// Waits in `ppoll`, and never makes an io_uring call.
    Poll,
}

impl Backend {
    /// Every back end.
    pub const ALL: &[Self] = &[Self::Auto, Self::IoUring, Self::Epoll, Self::Poll];

    /// The name that `TEVRING_BACKEND` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::IoUring => "io_uring",
            Self::Epoll => "epoll",
            Self::Poll => "poll",
        }
    }
}

named_choice!(Backend, "back end");

/// How old the kernel's report of a descriptor may be when its handler runs.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Readiness {
    /// The kernel reported it after the previous handler returned. Safe for blocking descriptors.
    #[default]
    Fresh,
    /// One report serves several passes, which is faster. An earlier handler, or any other
    /// reader, may have drained the descriptor meanwhile, so it must be non-blocking.
    Batched,
}

impl Readiness {
    /// Both modes.
    pub const ALL: &[Self] = &[Self::Fresh, Self::Batched];

    /// The name that `TEVRING_READINESS` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            Self::Batched => "batched",
        }
    }
}

named_choice!(Readiness, "readiness mode");

/// Everything that an engine is built from.
#[derive(Clone)]
pub struct Config {
    /// The back end asked for.
    pub backend: Backend,
    /// The readiness mode.
    pub readiness: Readiness,
    /// Kernel features to do without.
    pub disabled: FeatureSet,
    /// Step down from a named back end that the kernel refuses, as `auto` does.
    pub always_fall_back: bool,
    /// Threads may take turns with the engine, so its ring cannot be tied to one.
    pub moves_between_threads: bool,
    /// Spend a descriptor on waking when the wall clock is set.
    pub follows_clock_steps: bool,
    /// Once waits with timeouts prove frequent, spend a descriptor on making them cheaper.
    pub(crate) uses_alarm: bool,
    pub(crate) ring_entries: u32,
    /// `None` is in proportion to the entries.
    pub(crate) completion_entries: Option<u32>,
    /// How long the kernel's submission thread spins, in milliseconds, if there is one.
    pub(crate) sq_poll: Option<u32>,
    pub(crate) io_poll: bool,
    /// How long a wait may hold out for more completions. Zero is not at all.
    pub(crate) batch_patience_micros: u32,
    pub(crate) max_workers: u32,
    /// Slots for direct descriptors, and for registered ones.
    pub(crate) file_table: (u32, u32),
    pub(crate) time: TimeSource,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            backend: Backend::default(),
            readiness: Readiness::default(),
            disabled: FeatureSet::default(),
            always_fall_back: false,
            moves_between_threads: false,
            follows_clock_steps: true,
            uses_alarm: false,
            ring_entries: 256,
            completion_entries: None,
            sq_poll: None,
            io_poll: false,
            batch_patience_micros: 0,
            max_workers: 8,
            file_table: (16_384, 1024),
            time: TimeSource::default(),
        }
    }
}

impl Config {
    /// The settings for a C program: it must never fail for want of a back end, its threads may
    /// take turns with a context, and it does not expect a timer to cost a descriptor.
    pub fn for_c(backend: Backend, readiness: Readiness, disabled: FeatureSet) -> Self {
        Self {
            backend,
            readiness,
            disabled,
            always_fall_back: true,
            moves_between_threads: true,
            follows_clock_steps: false,
            uses_alarm: true,
            ..Self::default()
        }
    }

    pub(crate) fn may_fall_back(&self) -> bool {
        self.always_fall_back || self.backend == Backend::Auto
    }

    pub(crate) fn allows(&self, feature: Feature) -> bool {
        !self.disabled.contains(feature)
    }
}
