//! Asking the kernel what it offers.

use crate::callback::Context;
use crate::config::{Backend, Config, Feature, FeatureSet, environment};
use crate::error::{Error, Result};
use crate::sys::datagrams::has_udp_segment;
use crate::sys::epoll::has_pwait2;
use crate::sys::ring::Ring;

/// Whether a [`Feature`] can be used.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Support {
    /// The kernel has it and allows it.
    Present,
    /// The kernel lacks it or refuses it.
    Absent,
    /// `TEVRING_DISABLE` switches it off, or something that it depends on.
    Disabled,
}

/// What this kernel offers this thread.
#[derive(Clone, Debug)]
pub struct Probe {
    kernel: String,
    auto_waits_in: Backend,
    refusal: Option<Error>,
    offered: FeatureSet,
    usable: FeatureSet,
    disabled: FeatureSet,
}

/// Finds out what works here by trying it, io_uring included.
///
/// Fails only if a `TEVRING_*` variable has an unknown name in it.
///
/// ```
/// let probe = tevring::probe()?;
/// match probe.io_uring() {
///     Ok(()) => println!("Linux {} has io_uring", probe.kernel()),
///     Err(why) => println!("{why}"),
/// }
/// # Ok::<(), tevring::Error>(())
/// ```
pub fn probe() -> Result<Probe> {
    environment::backend()?;
    let disabled = environment::disabled()?;
    // Only epoll is in question here, and a disabled ring is not tried.
    let auto = Context::builder().backend(Backend::Auto).disable(Feature::IoUring).build()?;
    auto.fallback_reason();
    let (usable, refusal) = try_features(disabled);
    let whole_ring_disabled = disabled.contains(Feature::IoUring);
    Ok(Probe {
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        auto_waits_in: auto.backend(),
        refusal,
        offered: if whole_ring_disabled { usable } else { try_features(FeatureSet::default()).0 },
        usable,
        disabled,
    })
}

fn try_features(disabled: FeatureSet) -> (FeatureSet, Option<Error>) {
    let config = Config { disabled, ..Config::default() };
    let ring = Ring::new(&config);
    let mut found = FeatureSet::default();
    for &feature in Feature::ALL {
        let works = match feature {
            Feature::EpollPwait2 => config.allows(feature) && has_pwait2(),
            Feature::UdpSegment => config.allows(feature) && has_udp_segment(),
            _ => ring.as_ref().is_ok_and(|ring| ring.has(feature)),
        };
        if works {
            found.insert(feature);
        }
    }
    (found, ring.err())
}

impl Probe {
    /// The kernel's release, as `uname -r` gives it.
    pub fn kernel(&self) -> &str {
        &self.kernel
    }

    /// What [`Backend::Auto`] waits in for watches.
    pub fn auto_waits_in(&self) -> Backend {
        self.auto_waits_in
    }

    /// Whether io_uring can be used and, if not, why and [what to do](Error::advice).
    pub fn io_uring(&self) -> Result<(), &Error> {
        self.refusal.as_ref().map_or(Ok(()), Err)
    }

    /// Whether one feature can be used.
    pub fn support(&self, feature: Feature) -> Support {
        let ring_disabled = self.disabled.contains(Feature::IoUring)
            && !matches!(feature, Feature::EpollPwait2 | Feature::UdpSegment);
        if self.usable.contains(feature) {
            Support::Present
        } else if self.offered.contains(feature) || self.disabled.contains(feature) || ring_disabled
        {
            Support::Disabled
        } else {
            Support::Absent
        }
    }
}
