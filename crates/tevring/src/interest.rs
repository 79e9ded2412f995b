//! What a watch waits for, and how the kernel's answer maps onto it.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

/// A set of things that a descriptor may be ready for.
///
/// After a hang-up or an error a descriptor is ready for all three, as no call on it would block.
///
/// ```
/// use tevring::Interest;
///
/// let both = Interest::READ | Interest::WRITE;
/// assert!(both.is_writable());
/// assert_eq!(both - Interest::WRITE, Interest::READ);
/// ```
#[derive(Clone, Copy, Default, Eq, Hash, PartialEq)]
pub struct Interest(u8);

impl Interest {
    /// Nothing: the watch is parked, and does not keep the loop running.
    pub const NONE: Self = Self(0);
    /// A read or an accept would not block.
    #[doc(alias = "TEVENT_FD_READ")]
    pub const READ: Self = Self(1);
    /// A write would not block.
    #[doc(alias = "TEVENT_FD_WRITE")]
    pub const WRITE: Self = Self(2);
    /// An error is pending, or the peer has hung up or shut down its sending side.
    #[doc(alias = "TEVENT_FD_ERROR")]
    pub const ERROR: Self = Self(4);

    /// Whether all of `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether this is [`Interest::NONE`].
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether this contains [`Interest::READ`].
    pub const fn is_readable(self) -> bool {
        self.contains(Self::READ)
    }

    /// Whether this contains [`Interest::WRITE`].
    pub const fn is_writable(self) -> bool {
        self.contains(Self::WRITE)
    }

    /// Whether this contains [`Interest::ERROR`].
    pub const fn is_error(self) -> bool {
        self.contains(Self::ERROR)
    }

    /// The event mask that asks poll, epoll or the ring for this set.
    #[inline]
    pub(crate) fn to_mask(self) -> u32 {
        let wanted = MASKS.iter().filter(|(interest, _)| self.contains(*interest));
        wanted.fold(0, |mask, (_, bit)| mask | bit | BROKEN)
    }
}

const BROKEN: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;
const MASKS: [(Interest, u32); 3] = [
    (Interest::READ, libc::EPOLLIN as u32),
    (Interest::WRITE, libc::EPOLLOUT as u32),
    (Interest::ERROR, libc::EPOLLRDHUP as u32),
];

/// What the kernel reported of a descriptor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Condition(u8);

impl Condition {
    /// Beside the bits of [`Interest`].
    const BROKEN: u8 = 8;

    /// From the bits of `poll` or epoll.
    #[inline(always)]
    pub(crate) fn from_events(events: u32) -> Self {
        let bit = |mask: u32, bit: u8| if events & mask == 0 { 0 } else { bit };
        let named = MASKS.iter().fold(0, |all, &(interest, mask)| all | bit(mask, interest.0));
        Self(named | bit(BROKEN, Self::BROKEN))
    }

    /// Whether the descriptor has hung up or failed.
    #[inline]
    pub fn is_broken(self) -> bool {
        self.0 & Self::BROKEN != 0
    }

    /// What the kernel named, leaving out what a hang-up implies.
    #[inline]
    pub fn named(self) -> Interest {
        Interest(self.0 & !Self::BROKEN)
    }

    /// The part of `interest` that would not block.
    #[inline]
    pub fn ready_for(self, interest: Interest) -> Interest {
        if self.is_broken() { interest } else { interest & self.named() }
    }
}

impl BitOr for Interest {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Interest {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl BitAnd for Interest {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Interest {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl SubAssign for Interest {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl fmt::Debug for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [(Self::READ, "READ"), (Self::WRITE, "WRITE"), (Self::ERROR, "ERROR")];
        let set: Vec<_> =
            names.iter().filter(|(bit, _)| self.contains(*bit)).map(|(_, name)| *name).collect();
        f.write_str(&if set.is_empty() { "NONE".into() } else { set.join(" | ") })
    }
}
