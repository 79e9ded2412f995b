//! The name of an event.

use std::num::NonZeroU32;

/// Names one event for good: a later one in the same place has another generation.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Token {
    pub(crate) index: u32,
    pub(crate) generation: NonZeroU32,
}

impl Token {
    /// The token in the 64 bits that the kernel carries for us.
    #[inline]
    pub(crate) fn to_tag(self) -> u64 {
        u64::from(self.generation.get()) << 32 | u64::from(self.index)
    }

    #[inline]
    pub(crate) fn from_tag(tag: u64) -> Option<Self> {
        Some(Self { index: tag as u32, generation: NonZeroU32::new((tag >> 32) as u32)? })
    }
}

/// An index into the table that may be absent, in half the room of an `Option`.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(crate) struct Link(Option<NonZeroU32>);

impl Link {
    pub(crate) const NONE: Self = Self(None);

    #[inline]
    pub(crate) fn to(index: u32) -> Self {
        Self(NonZeroU32::new(!index))
    }

    #[inline]
    pub(crate) fn get(self) -> Option<u32> {
        self.0.map(|inverted| !inverted.get())
    }
}
