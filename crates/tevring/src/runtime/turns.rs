//! Calls that a task makes itself, in turn with other tasks and with a descriptor's operations.

use std::cell::RefCell;
use std::io;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;

use super::{context_is_gone, with_current};
use crate::callback::{Awaited, current};
use crate::engine::Status;
use crate::op::Operation;
use crate::op::internal::Turn;
use crate::op::plan::OpQueue;
use crate::resource::descriptor::Descriptor;

/// [Charges](crate::Context::charge) the running task for a call that may not wait, and makes it
/// yield if its allowance is spent.
#[inline]
pub(super) fn poll_allowance(cx: &mut Context<'_>, len: usize) -> Poll<()> {
    if current::with(|ctx| ctx.charge(len)) == Some(false) {
        cx.waker().wake_by_ref();
        return Poll::Pending;
    }
    Poll::Ready(())
}

/// For a call that may end before it first waits, as for a bad argument or with nothing to do.
pub(super) async fn allowance() {
    std::future::poll_fn(|cx| poll_allowance(cx, 0)).await;
}

/// Whether no operation is in one of `fd`'s queues.
#[inline]
pub(super) fn is_clear(fd: &Descriptor, queue: OpQueue) -> bool {
    fd.0.first_in(queue as usize).is_none()
}

/// A [`Turn`] that any number of callers wait for. It takes nothing from the descriptor, so it
/// does not matter whether they come back.
#[derive(Debug, Default)]
pub(super) struct SharedTurn(RefCell<Option<Awaited>>);

impl SharedTurn {
    pub(super) fn request(&self, turn: Turn) -> io::Result<()> {
        self.0.replace(Some(with_current(|ctx| Awaited::operation(ctx, turn))?));
        Ok(())
    }

    #[inline]
    pub(super) fn is_requested(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Waits for the turn that was requested, if any. True if the caller is now first in its queue.
    ///
    /// Any other callers wait on, for the turn that `next` gives, and so go before this one's next.
    #[inline]
    pub(super) fn poll(
        &self,
        cx: &mut Context<'_>,
        next: impl FnOnce() -> Turn,
    ) -> Poll<io::Result<bool>> {
        let (finished, next) = match &*self.0.borrow() {
            None => return Poll::Ready(Ok(false)),
            Some(turn) => {
                let next = || current::with(|ctx| Awaited::operation(ctx, next()));
                let has_come = turn.status() == Some(Status::Finished);
                let next = has_come.then(|| turn.hand_over(next)).flatten();
                (ready!(turn.poll_finished::<Turn>(cx.waker())), next)
            }
        };
        self.0.replace(next);
        Poll::Ready(match finished.ok_or_else(context_is_gone)?.into_output() {
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::AGAIN | Errno::CHILD)) =>
            {
                Ok(false)
            }
            result => result.map(|()| true),
        })
    }

    /// Withdraws the request, for which nobody may be waiting.
    #[inline]
    pub(super) fn withdraw(&self) {
        self.0.take();
    }

    /// Withdraws the request, and waits until the kernel has let go of it.
    pub(super) fn collect(&self) {
        self.0.take().into_iter().for_each(Awaited::collect);
    }
}
