//! The configurations that every behavioural test runs on.

use tevring::{Backend, Builder, Context, ErrorKind, Feature, Readiness};

use crate::{process::skip, seccomp};

/// A back end and readiness mode, and the kernel it appears to run on.
#[derive(Clone, Debug)]
pub struct Setup {
    name: String,
    backend: Backend,
    readiness: Readiness,
    disabled: Vec<Feature>,
    ring_entries: Option<u32>,
    ring_refused: bool,
}

impl Setup {
    /// The last part of a trial's name, such as `epoll-batched`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The back end as requested, which may be [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The readiness mode.
    pub fn readiness(&self) -> Readiness {
        self.readiness
    }

    /// The features that are switched off.
    pub fn disabled(&self) -> &[Feature] {
        &self.disabled
    }

    /// Whether a seccomp filter makes every io_uring call fail.
    pub fn ring_refused(&self) -> bool {
        self.ring_refused
    }

    /// Whether this is a plain back end, the refused ring or the ring with no optional feature,
    /// with fresh readiness.
    pub fn is_main(&self) -> bool {
        self.readiness == Readiness::Fresh
            && self.ring_entries.is_none()
            && self.disabled.len() != 1
    }

    /// A builder with this setup's choices made.
    pub fn builder(&self) -> Builder {
        let mut builder = Context::builder().backend(self.backend).readiness(self.readiness);
        if let Some(entries) = self.ring_entries {
            builder = builder.ring_entries(entries);
        }
        self.disabled.iter().copied().fold(builder, Builder::disable)
    }

    /// A new context. Panics if it cannot be built.
    pub fn context(&self) -> Context {
        self.builder().build().expect("the context should build")
    }

    /// Every setup.
    pub fn all() -> Vec<Self> {
        let ring_features = Feature::ALL
            .iter()
            .copied()
            .filter(|&feature| backend_that_uses(feature) == Backend::IoUring);
        let mut all = Vec::new();
        for &readiness in Readiness::ALL {
            all.extend(Backend::ALL.iter().map(|&b| Self::plain(b, readiness)));
            all.push(Self {
                ring_refused: true,
                ..Self::variant(Backend::Auto, readiness, "refused")
            });
            all.push(Self {
                ring_entries: Some(8),
                ..Self::variant(Backend::IoUring, readiness, "8-entries")
            });
            all.push(Self {
                disabled: ring_features.clone().collect(),
                ..Self::variant(Backend::IoUring, readiness, "no-features")
            });
        }
        all.extend(Feature::ALL.iter().map(|&feature| Self {
            disabled: vec![feature],
            ..Self::variant(backend_that_uses(feature), Readiness::Fresh, &format!("no-{feature}"))
        }));
        all
    }

    /// Puts this setup's restrictions on the calling process, for good.
    pub fn enter(&self) {
        if self.ring_refused {
            seccomp::refuse(seccomp::IO_URING, libc::EPERM);
        }
    }

    /// Ends the calling process as skipped if this kernel cannot give the setup.
    pub(crate) fn skip_if_unavailable(&self) {
        self.enter();
        if let Err(error) = self.builder().build()
            && self.backend == Backend::IoUring
            && error.kind() == ErrorKind::Unavailable
        {
            skip(error);
        }
    }

    fn plain(backend: Backend, readiness: Readiness) -> Self {
        Self {
            name: format!("{backend}-{readiness}"),
            backend,
            readiness,
            disabled: Vec::new(),
            ring_entries: None,
            ring_refused: false,
        }
    }

    fn variant(backend: Backend, readiness: Readiness, suffix: &str) -> Self {
        let mut setup = Self::plain(backend, readiness);
        setup.name = format!("{}-{suffix}", setup.name);
        setup
    }
}

/// The back end that has to find another way when `feature` is off.
fn backend_that_uses(feature: Feature) -> Backend {
    match feature {
        Feature::IoUring | Feature::UdpSegment => Backend::Auto,
        Feature::EpollPwait2 => Backend::Epoll,
        _ => Backend::IoUring,
    }
}
