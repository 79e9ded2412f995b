//! An operation under way: the engine's record of it, and the operation itself, in one block.

#![allow(unsafe_code)]

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use rustix::io::Errno;

use crate::interest::Interest;
use crate::op::Facts;
use crate::op::op_impl::OpImpl;
use crate::op::plan::OpQueue;
use crate::resource::descriptor::Descriptor;
use crate::sys::identity::Identity;
use crate::sys::memory::{Recycled, prefetch_lines};
use crate::token::Link;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Stage {
    /// Behind another in its queue.
    Behind,
    /// To be planned by the next wait.
    Queued,
    InRing,
    /// The ring is polling its descriptor.
    RingWait,
    InPolledRing,
    OnThread,
    /// A watch is waiting for its descriptor.
    Watching,
    /// Until it is unparked, or the end of a sleep, or a resume.
    Parked,
    /// Done, but the kernel has yet to let go of its buffer.
    Lingering,
    Done,
}

impl Stage {
    /// Whether something other than this thread may touch the operation's memory or descriptor.
    pub(crate) fn is_in_flight(self) -> bool {
        matches!(self, Self::InRing | Self::RingWait | Self::InPolledRing | Self::OnThread)
    }
}

/// Why an operation is held back.
#[derive(Clone, Copy)]
pub(crate) enum Pause {
    User = 1,
    /// Its handler is running a nested pass.
    Nesting = 2,
}

/// An operation's neighbours on one list.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueLink {
    pub(crate) previous: Link,
    pub(crate) next: Link,
}

/// What the engine keeps for each operation. What a send or receive needs comes first.
#[repr(C)]
pub struct Record {
    /// Those of the step that was last planned.
    pub(crate) facts: &'static Facts,
    pub(crate) target: Option<Descriptor>,
    pub(crate) second: Option<Descriptor>,
    /// Its places on the lists of those two.
    pub(crate) links: [QueueLink; 2],
    /// Items that its handler has yet to see.
    pub(crate) shots: u32,
    /// The error that it is to end with, unless a result gets in first.
    pub(crate) stop: Option<Errno>,
    /// Ring requests that have yet to give their last completion.
    pub(crate) requests: u16,
    /// The ring's name for who asked for it, or 0.
    pub(crate) personality: u16,
    pub(crate) stage: Stage,
    pub(crate) queues: [OpQueue; 2],
    /// False if its descriptors are another context's, or once it has left its queue.
    pub(crate) listed: bool,
    /// False once it has been abandoned.
    pub(crate) is_wanted: bool,
    /// Its owner has had the turn in which to take its result.
    pub(crate) was_offered: bool,
    pub(crate) cancel_sent: bool,
    /// Its request has a no-op linked behind it.
    pub(crate) has_barrier: bool,
    pub(crate) hooked: bool,
    /// Whether it must run as who asked for it.
    pub(crate) has_identity: bool,
    /// Its identity is a requester's, who also keeps its personality.
    pub(crate) has_requester: bool,
    pub(crate) pauses: u8,
    /// How often in a row it has been given `EAGAIN`.
    pub(crate) blockings: u8,
    /// How often the kernel has cancelled its present step unasked.
    pub(crate) orphanings: u8,
    /// The timers of its deadline and of a sleep.
    pub(crate) deadline: Link,
    pub(crate) sleep: Link,
    /// The watch that it waits on, its place among the waiters, and what it waits for.
    pub(crate) watch: Link,
    pub(crate) waiters: QueueLink,
    pub(crate) awaited: Interest,
    /// Its buffer is a C caller's, and so cannot be leaked.
    pub(crate) has_lent_memory: bool,
    /// Why it lacks whichever identity it may turn out to need.
    pub(crate) identity_failure: Errno,
    /// Its request's result, while the no-op behind it is awaited.
    pub(crate) held_result: i32,
    /// Turns that came up while it was paused.
    pub(crate) turns_owed: u32,
    /// How many changes to files had been abandoned when it was submitted.
    pub(crate) changes_before: u64,
    /// Who asked for it, for a worker thread.
    pub(crate) identity: Option<Arc<Identity>>,
}

impl Record {
    pub(crate) fn set_identity(&mut self, identity: Result<Arc<Identity>, Errno>) {
        self.identity = identity.inspect_err(|&errno| self.identity_failure = errno).ok();
    }

    pub(crate) fn has_turn(&self) -> bool {
        (0..2).all(|side| {
            self.links[side].previous == Link::NONE || self.queues[side] == OpQueue::Free
        })
    }

    #[inline(always)]
    pub(crate) fn holds_up_others(&self) -> bool {
        (0..2).any(|side| self.links[side].next != Link::NONE && self.queues[side] != OpQueue::Free)
    }
}

#[repr(C)]
struct Block<O: ?Sized> {
    record: Record,
    op: O,
}

/// Derefs to the record, which may be used while the kernel or a thread writes in the operation.
/// One that is dropped meanwhile is leaked.
pub struct Request(ManuallyDrop<Recycled<Block<dyn OpImpl>>>);

impl Request {
    #[inline(always)]
    pub(crate) fn new(op: impl OpImpl, changes_before: u64) -> Self {
        let record = Record {
            facts: op.facts(),
            target: None,
            second: None,
            links: Default::default(),
            shots: 0,
            stop: None,
            requests: 0,
            personality: 0,
            stage: Stage::Behind,
            queues: [OpQueue::Free; 2],
            listed: false,
            is_wanted: true,
            was_offered: false,
            cancel_sent: false,
            has_barrier: false,
            hooked: false,
            has_identity: false,
            has_requester: false,
            pauses: 0,
            blockings: 0,
            orphanings: 0,
            deadline: Link::NONE,
            sleep: Link::NONE,
            watch: Link::NONE,
            waiters: QueueLink::default(),
            awaited: Interest::NONE,
            has_lent_memory: false,
            identity_failure: Errno::PERM,
            held_result: 0,
            turns_owed: 0,
            changes_before,
            identity: None,
        };
        // SAFETY: the closure only coerces.
        let block =
            unsafe { Recycled::<Block<dyn OpImpl>>::new(Block { record, op }, |pointer| pointer) };
        Self(ManuallyDrop::new(block))
    }

    /// The operation, which must have no step in flight unless it is a multishot one. Those point
    /// to none of their own memory.
    #[inline(always)]
    pub(crate) fn parts(&mut self) -> (&mut Record, &mut dyn OpImpl) {
        debug_assert!(!self.stage.is_in_flight() || self.facts.multishot);
        // SAFETY: we own the block, and by the above nothing else uses it.
        let block = unsafe { &mut *self.0.as_ptr() };
        (&mut block.record, &mut block.op)
    }

    #[inline(always)]
    pub(crate) fn op(&mut self) -> &mut dyn OpImpl {
        self.parts().1
    }

    /// The operation, if it is an `O`.
    #[inline(always)]
    pub(crate) fn downcast<O: Any>(&mut self) -> Option<&mut O> {
        let any: &mut dyn Any = self.op();
        any.downcast_mut()
    }

    /// Takes the operation out, if it is an `O`.
    #[inline(always)]
    pub fn into_inner<O: Any>(mut self) -> Option<O> {
        self.downcast::<O>()?;
        drop(self.identity.take());
        debug_assert!(!self.listed && self.target.is_none() && self.second.is_none());
        let mut this = ManuallyDrop::new(self);
        // SAFETY: the type has just been checked, the record owns nothing now, and the block is not
        // used again.
        unsafe {
            let op = (&raw const (*this.0.as_ptr().cast::<Block<O>>()).op).read();
            ManuallyDrop::take(&mut this.0).free::<Block<O>>();
            Some(op)
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        prefetch_lines(self.0.as_ptr().cast::<u8>(), 4);
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if !self.stage.is_in_flight() && self.requests == 0 {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

impl Deref for Request {
    type Target = Record;

    #[inline(always)]
    fn deref(&self) -> &Record {
        // SAFETY: we own the block, which begins with the record, and only we use that.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl DerefMut for Request {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Record {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.0.as_ptr().cast() }
    }
}
