//! Events that wake tasks in place of running a handler.
//!
//! A result stays in the engine until a poll takes it. So dropping a future is the same as
//! dropping a handle, and loses as little.

use std::task::{Poll, Waker};

use super::context::Context;
use super::handler::{Handler, Registration};
use super::timer::Deadline;
use super::wakers::Wakers;
use crate::engine::{Engine, Status, Token};
use crate::op::describe::Describe;
use crate::op::{Multishot, Shot};

#[inline]
fn with_wakers<T>(
    engine: &Engine<Handler>,
    token: Token,
    work: impl FnOnce(&mut Wakers) -> T,
) -> Option<T> {
    engine.with_payload(token, |handler| match handler {
        Handler::Wakers(wakers) => Some(work(wakers)),
        _ => None,
    })?
}

#[inline]
pub(super) fn wake(engine: &Engine<Handler>, token: Token) {
    with_wakers(engine, token, std::mem::take).into_iter().for_each(Wakers::wake);
}

/// A timer or an operation that tasks wait for.
#[derive(Debug)]
pub(crate) struct Awaited(Registration);

impl Awaited {
    pub(crate) fn timer(ctx: &Context, deadline: Deadline) -> Self {
        let (base, time) = deadline.resolve(ctx.engine());
        Self(Registration::new(
            ctx,
            ctx.engine().add_timer(base, time, Handler::Wakers(Wakers::default())),
        ))
    }

    #[inline]
    pub(crate) fn operation(ctx: &Context, operation: impl Describe) -> Self {
        let token =
            ctx.engine().add_operation(ctx.host(), operation, Handler::Wakers(Wakers::default()));
        Self(Registration::new(ctx, token))
    }

    /// The tasks that are waiting, for a caller that has news of its own for them.
    pub(crate) fn take_wakers(&self) -> Wakers {
        self.0
            .with(|engine, token| with_wakers(engine, token, std::mem::take))
            .flatten()
            .unwrap_or_default()
    }

    /// Pending while the event exists. Ready with `None` once it is gone.
    #[inline]
    pub(crate) fn poll_gone<T>(&self, waker: &Waker) -> Poll<Option<T>> {
        match self.0.with(|engine, token| with_wakers(engine, token, |wakers| wakers.add(waker))) {
            Some(Some(evicted)) => {
                evicted.wake();
                Poll::Pending
            }
            _ => Poll::Ready(None),
        }
    }

    /// The operation once it has ended, or `None` if its context went first.
    #[inline]
    pub(crate) fn poll_finished<O: Describe>(&self, waker: &Waker) -> Poll<Option<O>> {
        let Some((handler, finished)) = self.0.with(Engine::finish_operation).flatten() else {
            return self.poll_gone(waker);
        };
        if let Handler::Wakers(others) = handler {
            others.wake();
        }
        Poll::Ready(finished.into_inner())
    }

    /// A multishot operation's next result, or `None` if its context is gone.
    #[inline]
    pub(crate) fn poll_shot<M: Multishot>(&self, waker: &Waker) -> Poll<Option<Shot<M::Item>>> {
        match self.0.with(|engine, token| engine.pull_shot::<M>(token)).flatten() {
            Some(shot) => Poll::Ready(Some(shot)),
            None => {
                self.poll_finished::<M>(waker).map(|ended| ended.map(|mut ended| ended.next_shot()))
            }
        }
    }

    /// How far an operation has got, or `None` if its context is gone.
    pub(crate) fn status(&self) -> Option<Status> {
        self.0.with(Engine::operation_status).flatten()
    }

    /// Abandons an operation, and waits until the kernel has let go of it.
    pub(crate) fn collect(self) {
        self.0.with(|engine, token| {
            drop(engine.remove(token));
            engine.tidy(true);
        });
    }
}
