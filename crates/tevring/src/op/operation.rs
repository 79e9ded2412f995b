//! Operations with one result, and chains of them. The engine runs a chain's links itself, on the
//! ring too, so that each can retry a short write or fall back like any other operation.

use std::io;

use rustix::io::Errno;

use super::Facts;
use super::env::Env;
use super::op_impl::OpImpl;
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use crate::resource::descriptor::Descriptor;

/// How many bytes moved, and the buffer.
pub type Done<B> = (io::Result<usize>, B);

/// An operation with one result. To define your own, see [`Definition`](super::Definition).
pub trait Operation: OpImpl + Sized {
    /// What its handler is given.
    type Output;

    #[doc(hidden)]
    fn into_output(self) -> Self::Output;

    /// Runs `next` after this one. If this one fails, `next` ends with `ECANCELED`.
    fn then<B: Operation>(self, next: B) -> Chain<Self, B> {
        Chain::new(self, next, false)
    }

    /// Runs `next` after this one, even if this one fails.
    fn then_always<B: Operation>(self, next: B) -> Chain<Self, B> {
        Chain::new(self, next, true)
    }
}

/// Makes operations of types whose result is only success or failure.
macro_rules! without_output {
    ($($operation:ty),*) => {$(
        impl super::Operation for $operation {
            type Output = std::io::Result<()>;

            fn into_output(self) -> Self::Output {
                self.common.count().map(drop)
            }
        }
    )*};
}
pub(super) use without_output;

/// Two operations that run in turn, with one handler for both: see [`Operation::then`].
///
/// A write that is cut short counts as a failure; a short read does not.
///
/// ```
/// use tevring::op::{self, Operation};
///
/// let ctx = tevring::Context::new()?;
/// let chain = op::Unlink::new("/no/such/file").then(op::Mkdir::new("/no/such/folder", 0o777));
/// let _pending = ctx.submit(chain, |_, (unlinked, made)| {
///     assert_eq!(unlinked.unwrap_err().kind(), std::io::ErrorKind::NotFound);
///     assert_eq!(made.unwrap_err().raw_os_error(), Some(125)); // ECANCELED
/// });
/// ctx.run()?;
/// # Ok::<(), tevring::Error>(())
/// ```
pub struct Chain<A, B> {
    first: A,
    next: B,
    hard: bool,
    on_next: bool,
}

impl<A: Operation, B: Operation> Chain<A, B> {
    fn new(first: A, next: B, hard: bool) -> Self {
        Self { first, next, hard, on_next: false }
    }

    fn link(&self) -> &dyn OpImpl {
        if self.on_next { &self.next } else { &self.first }
    }

    fn link_mut(&mut self) -> &mut dyn OpImpl {
        if self.on_next { &mut self.next } else { &mut self.first }
    }

    /// Called when a link is done. Returns whether another follows.
    fn move_on(&mut self) -> bool {
        if self.on_next {
            return false;
        }
        self.on_next = self.hard || self.first.succeeded();
        if !self.on_next {
            self.next.force_error(Errno::CANCELED);
        }
        self.on_next
    }
}

// SAFETY: each link keeps its own promises, and stays in place within the chain.
unsafe impl<A: Operation, B: Operation> OpImpl for Chain<A, B> {
    fn facts(&self) -> &'static Facts {
        self.link().facts()
    }

    fn common(&self) -> &Common {
        self.link().common()
    }

    fn common_mut(&mut self) -> &mut Common {
        self.link_mut().common_mut()
    }

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        match self.link_mut().plan(env) {
            Plan::Done if self.move_on() => Plan::Again,
            plan => plan,
        }
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        match self.link_mut().on_result(outcome, env) {
            Progress::Done if self.move_on() => Progress::Again,
            progress => progress,
        }
    }

    fn queue(&self) -> OpQueue {
        self.link().queue()
    }

    fn second(&self) -> Option<&Descriptor> {
        self.link().second()
    }

    fn second_queue(&self) -> OpQueue {
        self.link().second_queue()
    }

    fn blocked_on(&mut self) -> Option<Wait> {
        self.link_mut().blocked_on()
    }

    fn needs_identity(&self) -> bool {
        self.link().needs_identity()
    }

    fn any_step_needs_identity(&self) -> bool {
        self.first.any_step_needs_identity() || self.next.any_step_needs_identity()
    }

    fn may_leave_ring(&self) -> bool {
        true
    }

    fn visit_links(&mut self, visit: &mut dyn FnMut(&mut dyn OpImpl) -> bool) -> bool {
        (self.on_next || self.first.visit_links(visit)) && self.next.visit_links(visit)
    }

    fn succeeded(&self) -> bool {
        self.link().succeeded()
    }

    fn put_back(&mut self) {
        self.next.put_back();
        self.first.put_back();
    }

    fn release_descriptors(&mut self) {
        self.first.release_descriptors();
        self.next.release_descriptors();
    }

    fn force_error(&mut self, errno: Errno) {
        self.first.force_error(errno);
        self.next.force_error(errno);
    }
}

impl<A: Operation, B: Operation> Operation for Chain<A, B> {
    type Output = (A::Output, B::Output);

    fn into_output(self) -> Self::Output {
        (self.first.into_output(), self.next.into_output())
    }
}
