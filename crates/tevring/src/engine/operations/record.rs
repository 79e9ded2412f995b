//! What the engine keeps for each operation.

use std::sync::Arc;

use rustix::io::Errno;

use super::lanes::Seat;
use crate::clock::TimeBase;
use crate::engine::Token;
use crate::op::Facts;
use crate::op::describe::Describe;
use crate::resource::descriptor::Descriptor;
use crate::sys::identity::Identity;
use crate::sys::memory::Recycled;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Stage {
    /// Behind another in its lane.
    Behind,
    /// To be planned by the next wait.
    Queued,
    InRing,
    /// The ring is polling its descriptor.
    RingWait,
    InPolledRing,
    InPool,
    /// A watch is waiting for its descriptor.
    Watching,
    /// Until a nudge, the end of a sleep, or a resume.
    Parked,
    /// Done, but the kernel has yet to let go of its buffer.
    Lingering,
    Done,
}

impl Stage {
    /// Whether something other than this thread may touch the operation's memory or descriptor.
    pub(super) fn is_in_flight(self) -> bool {
        matches!(self, Self::InRing | Self::RingWait | Self::InPolledRing | Self::InPool)
    }
}

/// Why an operation is held back.
#[derive(Clone, Copy)]
pub(in crate::engine) enum Pause {
    User = 1,
    /// Its handler is running a nested pass.
    Nesting = 2,
}

pub(super) struct Record {
    /// Not to be borrowed while a step is in flight, since the kernel or a thread may write in it.
    /// Multishot operations point to none of their own memory.
    pub(super) op: Recycled<dyn Describe>,
    /// Those of the step that was last planned.
    pub(super) facts: &'static Facts,
    /// `None` once it has been abandoned.
    pub(super) owner: Option<Token>,
    pub(super) stage: Stage,
    pub(super) target: Option<Descriptor>,
    pub(super) second: Option<Descriptor>,
    /// Its places on the lists of those two.
    pub(super) seats: [Seat; 2],
    pub(super) listed: bool,
    /// Its owner has had the turn in which to take its result.
    pub(super) was_offered: bool,
    /// The error that it is to end with, unless a result gets in first.
    pub(super) stop: Option<Errno>,
    pub(super) cancel_sent: bool,
    /// How often the kernel has cancelled its present step unasked.
    pub(super) orphanings: u8,
    /// How often in a row it has been given `EAGAIN`.
    pub(super) blockings: u8,
    /// Ring requests that have yet to give their last completion.
    pub(super) requests: u16,
    /// Whether its request has a [barrier](super::running::BARRIER) behind it, and the request's
    /// result while that is awaited.
    pub(super) has_barrier: bool,
    pub(super) held_result: i32,
    /// Items that its handler has yet to see.
    pub(super) shots: u32,
    /// Turns that came up while it was paused.
    pub(super) turns_owed: u32,
    pub(super) pauses: u8,
    pub(super) hooked: bool,
    pub(super) deadline: Option<TimeBase>,
    /// Whether it must run as who asked for it: the ring's name for them, and the pool's.
    pub(super) has_identity: bool,
    pub(super) personality: u16,
    pub(super) identity: Option<Arc<Identity>>,
    /// Why it lacks whichever of those it may turn out to need.
    pub(super) identity_failure: Errno,
}

impl Record {
    #[inline(always)]
    pub(super) fn new(op: Recycled<dyn Describe>, owner: Token) -> Self {
        Self {
            facts: op.facts(),
            op,
            owner: Some(owner),
            stage: Stage::Behind,
            target: None,
            second: None,
            seats: [Seat::NONE; 2],
            listed: false,
            was_offered: false,
            stop: None,
            cancel_sent: false,
            orphanings: 0,
            blockings: 0,
            requests: 0,
            has_barrier: false,
            held_result: 0,
            shots: 0,
            turns_owed: 0,
            pauses: 0,
            hooked: false,
            deadline: None,
            has_identity: false,
            personality: 0,
            identity: None,
            identity_failure: Errno::PERM,
        }
    }
}
