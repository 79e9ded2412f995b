//! What the environment asks for. No mistake in it may take a server down.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tevring::engine::{Config, FeatureSet, environment};
use tevring::monitor::{Monitor, Settings};
use tevring::{Backend, Error, Readiness};

use super::log::print_warning;

/// One of our back ends.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(crate) enum BackendKind {
    #[default]
    Auto,
    Epoll,
    Poll,
    /// Poll, woken when another thread changes an event.
    PollMt,
    IoUring,
}

struct Environment {
    backend: Backend,
    readiness: Readiness,
    disabled: FeatureSet,
    watched: Settings,
}

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| Environment {
    backend: or_default(environment::backend(), "using the standard back end"),
    readiness: or_default(environment::readiness(), "using fresh readiness"),
    disabled: or_default(environment::disabled(), "disabling nothing"),
    watched: Settings {
        stall: or_default(Settings::stall_from_environment(), "logging no stalls"),
        stats: or_default(Settings::stats_from_environment(), "publishing no figures"),
    },
});

static RING_IS_BLOCKED: AtomicBool = AtomicBool::new(false);

fn or_default<T: Default>(setting: tevring::Result<T>, instead: &str) -> T {
    setting.inspect_err(|error| print_warning(&format!("{error}; {instead}"))).unwrap_or_default()
}

#[inline]
pub(crate) fn monitor() -> Monitor {
    Monitor::new(ENVIRONMENT.watched)
}

impl BackendKind {
    /// What `standard` stands for.
    pub(crate) fn standard() -> Self {
        match ENVIRONMENT.backend {
            Backend::IoUring => Self::IoUring,
            Backend::Epoll => Self::Epoll,
            Backend::Poll => Self::PollMt,
            _ => Self::Auto,
        }
    }

    pub(crate) fn config(self) -> Config {
        let backend = match self {
            Self::IoUring if !RING_IS_BLOCKED.load(Ordering::Relaxed) => Backend::IoUring,
            Self::Auto | Self::IoUring => Backend::Auto,
            Self::Epoll => Backend::Epoll,
            Self::Poll | Self::PollMt => Backend::Poll,
        };
        Config::for_c(backend, ENVIRONMENT.readiness, ENVIRONMENT.disabled)
    }
}

/// Says once that the ring was asked for in vain, and spares later contexts the attempt.
#[cold]
pub(crate) fn ring_was_refused(why: &Error) {
    static TOLD: AtomicBool = AtomicBool::new(false);
    if !TOLD.swap(true, Ordering::Relaxed) {
        print_warning(&format!("{why}; using the standard back end"));
    }
    if !matches!(
        why.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN)
    ) {
        RING_IS_BLOCKED.store(true, Ordering::Relaxed);
    }
}
