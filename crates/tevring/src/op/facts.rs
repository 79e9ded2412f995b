//! What generic code needs to know about an operation.

use std::fmt;

use rustix::io_uring::IoringOp;

use crate::config::Feature;
use crate::sys::ring::Ring;

/// How an operation runs where the ring cannot do it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Fallback {
    /// On the loop's thread, since the call does not block.
    Inline,
    /// On the loop's thread, once the descriptor is ready.
    Readiness,
    /// On a worker thread.
    Pool,
    /// On a worker thread for files and block devices, and otherwise on the loop's thread.
    ReadinessOrPool,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Inline => "inline",
            Self::Readiness => "readiness",
            Self::Pool => "pool",
            Self::ReadinessOrPool => "readiness or pool",
        })
    }
}

/// One operation's row in [`SUPPORT`](super::SUPPORT).
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub(super) name: &'static str,
    /// The opcode, and the first kernel with the form that we use.
    pub(crate) ring: Option<(u8, &'static str)>,
    pub(crate) feature: Option<Feature>,
    pub(crate) fallback: Fallback,
    pub(crate) multishot: bool,
    /// Once begun it runs to its end.
    pub(crate) unstoppable: bool,
    /// Its descriptor must be an ordinary one.
    pub(crate) refuses_direct: bool,
    /// It may change a file's contents, attributes or name.
    pub(crate) changes_files: bool,
}

impl Facts {
    pub(super) const fn without_opcode(name: &'static str, fallback: Fallback) -> Self {
        Self {
            name,
            ring: None,
            feature: None,
            fallback,
            multishot: false,
            unstoppable: false,
            refuses_direct: false,
            changes_files: false,
        }
    }

    pub(super) const fn new(
        name: &'static str,
        opcode: IoringOp,
        kernel: &'static str,
        fallback: Fallback,
    ) -> Self {
        Self { ring: Some((opcode as u8, kernel)), ..Self::without_opcode(name, fallback) }
    }

    pub(super) const fn needing(self, feature: Feature) -> Self {
        Self { feature: Some(feature), ..self }
    }

    pub(super) const fn refusing_direct(self) -> Self {
        Self { refuses_direct: true, ..self }
    }

    pub(super) const fn changing_files(self) -> Self {
        Self { changes_files: true, ..self }
    }

    pub(super) const fn multishot(self) -> Self {
        Self { multishot: true, ..self }
    }

    pub(super) const fn unstoppable(self) -> Self {
        Self { unstoppable: true, ..self }
    }

    /// The opcode, if this ring can run it.
    #[inline]
    pub(crate) fn opcode_in(&self, ring: &Ring) -> Option<u8> {
        let (opcode, _) = self.ring?;
        (ring.supports(opcode) && self.feature.is_none_or(|feature| ring.has(feature)))
            .then_some(opcode)
    }

    /// The type's name, and the method that selects this form of it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The first Linux on which it runs in the ring, or `None` if there is no opcode for it.
    pub fn first_kernel(&self) -> Option<&'static str> {
        self.ring.map(|(_, kernel)| kernel)
    }

    /// How it runs otherwise.
    pub fn fallback(&self) -> Fallback {
        self.fallback
    }
}
