//! Events that wake tasks in place of running a handler.
//!
//! A result stays in the engine until a poll takes it. So dropping a future is the same as
//! dropping a handle, and loses as little.

use std::os::fd::RawFd;
use std::task::{Poll, Waker};

use super::context::{Context, Engine, Handler};
use super::handle::Registration;
use super::signal::Signal;
use super::timer::Deadline;
use super::wakers::Wakers;
use crate::engine::{Finished, Ownership, Polled, Status};
use crate::error::Result;
use crate::interest::Interest;
use crate::op::op_impl::OpImpl;
use crate::op::{Multishot, Shot};
use crate::sys::SysResult;

/// An event that tasks wait for.
#[derive(Debug)]
pub(crate) struct Awaited(Registration);

impl Awaited {
    pub(crate) fn timer(ctx: &Context, deadline: Deadline) -> Self {
        let (base, time) = deadline.resolve(ctx.engine());
        Self(Registration::new(ctx, ctx.engine().add_timer(base, time, Handler::for_tasks())))
    }

    pub(crate) fn signal(ctx: &Context, signal: Signal) -> Result<Self> {
        signal.catch(ctx, libc::SA_RESTART, Handler::for_tasks()).map(Self)
    }

    pub(crate) fn watch(
        ctx: &Context,
        fd: RawFd,
        ownership: Ownership,
        interest: Interest,
    ) -> Result<Self> {
        let token = ctx.engine().add_watch(fd, ownership, interest, Handler::for_tasks())?;
        Ok(Self(Registration::new(ctx, token)))
    }

    #[inline(always)]
    pub(crate) fn operation(ctx: &Context, operation: impl OpImpl) -> Self {
        let token = ctx.engine().add_operation(ctx.host(), operation, Handler::for_tasks());
        Self(Registration::new(ctx, token))
    }

    #[inline(always)]
    fn with_wakers<T>(&self, work: impl FnOnce(&mut Wakers) -> T) -> Option<T> {
        self.0.with(|engine, token| engine.with_payload(token, |it| it.wakers().map(work)))??
    }

    /// For a caller that has news of its own for the waiting tasks. What this gives wakes them in turn.
    pub(crate) fn notify(&self) -> impl FnOnce() + use<> {
        let (woken, token) =
            (self.with_wakers(Wakers::notify).zip(self.0.shared.upgrade()), self.0.token);
        move || {
            if let Some((woken, shared)) = woken {
                woken.wake(|| shared.follow_ups.borrow_mut().push(token));
            }
        }
    }

    /// Has the tasks that wait for this event wait for the one that `next` makes, if there are any.
    pub(crate) fn hand_over(&self, next: impl FnOnce() -> Option<Self>) -> Option<Self> {
        let next = self.with_wakers(|wakers| !wakers.is_empty())?.then(next)??;
        let mut waiting = self.with_wakers(Wakers::take_waiting)?;
        next.with_wakers(|wakers| std::mem::swap(wakers, &mut waiting));
        Some(next)
    }

    /// Pending while the event exists. Ready with `None` once it is gone.
    #[inline]
    pub(crate) fn poll_gone<T>(&self, waker: &Waker) -> Poll<Option<T>> {
        let Some(evicted) = self.with_wakers(|wakers| wakers.add(waker)) else {
            return Poll::Ready(None);
        };
        evicted.wake();
        Poll::Pending
    }

    /// What a watch has been reported ready for since the last call, or `None` if it is gone.
    #[inline(always)]
    pub(crate) fn poll_ready(&self, waker: &Waker) -> Poll<Option<Interest>> {
        let polled = self.with_wakers(|wakers| match std::mem::take(&mut wakers.ready) {
            Interest::NONE => Err((wakers.add(waker), std::mem::take(&mut wakers.is_paused))),
            ready => Ok(ready),
        });
        let (evicted, was_paused) = match polled.transpose() {
            Ok(ready) => return Poll::Ready(ready),
            Err(waiting) => waiting,
        };
        if was_paused {
            self.0.with(|engine, token| engine.set_paused(token, false));
        }
        evicted.wake();
        Poll::Pending
    }

    /// The operation once it has ended, or `None` if its context went first.
    #[inline(always)]
    pub(crate) fn poll_finished<O: OpImpl>(&self, waker: &Waker) -> Poll<Option<O>> {
        self.poll_operation(waker, |_| None, Finished::into_inner)
    }

    /// Whether an operation of any type did all that it was to do, once it has ended.
    pub(crate) fn poll_outcome(&self, waker: &Waker) -> Poll<Option<SysResult<bool>>> {
        self.poll_operation(
            waker,
            |_| None,
            |mut ended| Some(ended.op().common().result.map(|_| ended.op().succeeded())),
        )
    }

    /// A multishot operation's next result, or `None` if its context is gone.
    #[inline(always)]
    pub(crate) fn poll_shot<M: Multishot>(&self, waker: &Waker) -> Poll<Option<Shot<M::Item>>> {
        let take_item = |request: &mut Finished| {
            let op = request.downcast::<M>().filter(|op| op.has_shot())?;
            let was_full = op.is_full();
            Some((op.next_shot(), was_full))
        };
        self.poll_operation(waker, take_item, |ended| Some(ended.into_inner::<M>()?.next_shot()))
    }

    /// Whether [`Self::poll_shot`] would not have to wait.
    pub(crate) fn has_shot<M: Multishot>(&self) -> bool {
        let look =
            |request: &mut Finished| request.downcast::<M>()?.has_shot().then_some(((), false));
        let has_item = |engine: &Engine, token| {
            matches!(engine.poll_operation(token, look, |_| ()), Polled::Item(()))
        };
        self.status().is_none_or(|status| status == Status::Finished)
            || self.0.with(has_item) == Some(true)
    }

    #[inline(always)]
    fn poll_operation<T>(
        &self,
        waker: &Waker,
        take_item: impl FnOnce(&mut Finished) -> Option<(T, bool)>,
        finish: impl FnOnce(Finished) -> Option<T>,
    ) -> Poll<Option<T>> {
        let Some(shared) = self.0.shared.upgrade() else { return Poll::Ready(None) };
        let wait = |handler: &mut Handler| handler.wakers().map(|wakers| wakers.add(waker));
        Poll::Ready(match shared.engine().poll_operation(self.0.token, take_item, wait) {
            Polled::Item(item) => Some(item),
            Polled::Finished(mut handler, finished) => {
                handler.wakers().map(Wakers::wake_all);
                finish(finished)
            }
            Polled::Pending(evicted) => {
                evicted.unwrap_or_default().wake();
                return Poll::Pending;
            }
            Polled::Gone => None,
        })
    }

    /// How far an operation has got, or `None` if its context is gone.
    pub(crate) fn status(&self) -> Option<Status> {
        self.0.with(Engine::operation_status).flatten()
    }

    /// Makes an operation end with `ECANCELED`, after the results that it has.
    pub(crate) fn cancel(&self) {
        self.0.with(Engine::cancel_operation);
    }

    /// Removes the event, and wakes the tasks that wait for it.
    pub(crate) fn dismiss(self) {
        let waiting = self.with_wakers(Wakers::take_waiting);
        drop(self);
        waiting.unwrap_or_default().wake_all();
    }

    /// Lets go of an event that is known to be gone, without asking the engine again.
    #[inline(always)]
    pub(crate) fn forget(self) {
        self.0.detach();
    }

    /// Removes the event, and waits until the kernel has let go of it.
    pub(crate) fn collect(self) {
        self.0.with(|engine, token| {
            drop(engine.remove(token));
            engine.flush_releases(true);
        });
    }
}
