//! The engine's calls for operations.

use std::any::Any;
use std::rc::{Rc, Weak};

use rustix::io::Errno;

use super::{Operations, Pause};
use crate::backend::Poller;
use crate::clock::{NEVER, Nanos, TimeBase};
use crate::engine::{Engine, Event, Source, State, Token, WaitPoint};
use crate::error::{Error, Result};
use crate::op::describe::Describe;
use crate::op::{Multishot, Shot};
use crate::resource::descriptor::Descriptor;
use crate::resource::{Host, Hub};
use crate::sys::fork;
use crate::sys::memory::Recycled;

/// An operation that has left the engine with its result.
pub struct Finished(Recycled<dyn Describe>);

impl Finished {
    /// The operation, if it is an `O`.
    #[inline(always)]
    pub fn into_inner<O: Any>(self) -> Option<O> {
        let any: &dyn Any = &*self.0;
        // SAFETY: the type has just been checked.
        any.is::<O>().then(|| unsafe { self.0.into_inner() })
    }
}

/// How far an operation has got.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Status {
    /// Others are ahead of it on its descriptor.
    Waiting,
    UnderWay,
    Finished,
}

impl<P> State<P> {
    /// The operations, if there have ever been any, brought up to date with a fork.
    #[inline(always)]
    pub(in crate::engine) fn operations(&mut self) -> Option<(&mut Operations, &mut Poller)> {
        let (operations, poller) = (self.operations.as_deref_mut()?, self.poller.as_deref_mut()?);
        if operations.generation != fork::generation() {
            operations.restart_in_child(poller);
        }
        Some((operations, poller))
    }

    #[inline(always)]
    fn operations_for(
        &mut self,
        host: impl FnOnce() -> Weak<dyn Host>,
    ) -> (&mut Operations, &mut Poller) {
        let poller = self.poller.get_or_insert_with(|| Poller::new(&self.config));
        let operations =
            self.operations.get_or_insert_with(|| Operations::new(host(), &self.config, poller));
        if operations.generation != fork::generation() {
            operations.restart_in_child(poller);
        }
        (operations, poller)
    }

    #[inline(always)]
    pub(in crate::engine) fn next_completion(&mut self) -> Option<Event> {
        self.operations()?.0.next_event()
    }

    /// Deals with the failure of a wait in the ring.
    #[cold]
    pub(in crate::engine) fn ring_failed(&mut self, error: Error) -> Result<()> {
        match self.operations() {
            Some((operations, poller)) => operations.leave_ring(poller, error),
            None => Err(error),
        }
    }

    /// Takes in what a wait brought, and returns whether there is news.
    #[inline(always)]
    pub(in crate::engine) fn gather_operations(&mut self) -> Result<bool> {
        let Some((operations, poller)) = self.operations() else { return Ok(false) };
        let gathered = operations.gather(poller);
        operations.begin_round();
        gathered.map(|()| operations.has_news())
    }
}

impl<P> Engine<P> {
    /// Runs `work` on the operations. `host` is asked for the first time that there are any.
    pub(crate) fn with_operations<T>(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        work: impl FnOnce(&mut Operations, &mut Poller) -> T,
    ) -> T {
        let state = &mut *self.0.borrow_mut();
        let (operations, poller) = state.operations_for(host);
        work(operations, poller)
    }

    pub(crate) fn hub(&self, host: impl FnOnce() -> Weak<dyn Host>) -> Rc<Hub> {
        self.with_operations(host, |operations, _| operations.hub.clone())
    }

    /// Queues an operation, which starts by the next wait. Removing its token abandons it.
    #[inline(always)]
    pub fn add_operation(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        op: impl Describe,
        payload: P,
    ) -> Token {
        let state = &mut *self.0.borrow_mut();
        let token = state.slots.next_key();
        let (operations, poller) = state.operations_for(host);
        let index = operations.submit(op, token, poller);
        state.insert(payload, Source::Operation(index))
    }

    #[inline(always)]
    fn with_operation<T>(
        &self,
        token: Token,
        work: impl FnOnce(&mut Operations, u32, &mut Poller) -> T,
    ) -> Option<T> {
        let state = &mut *self.0.borrow_mut();
        let Source::Operation(index) = state.slots.get(token)?.source else { return None };
        state.operations().map(|(operations, poller)| work(operations, index, poller))
    }

    /// Takes the item that an [`Event::Shot`] announced out of an operation of type `M`.
    #[inline(always)]
    pub fn take_shot<M: Multishot>(&self, token: Token) -> Option<Shot<M::Item>> {
        self.with_operation(token, |operations, index, _| {
            let any: &mut dyn Any = &mut *operations.records[index].op;
            any.downcast_mut().map(M::next_shot)
        })?
    }

    /// Takes a multishot operation's next item if it has one, whether or not that was announced.
    #[inline]
    pub(crate) fn pull_shot<M: Multishot>(&self, token: Token) -> Option<Shot<M::Item>> {
        self.with_operation(token, |operations, index, _| {
            let any: &mut dyn Any = &mut *operations.records[index].op;
            let op = any.downcast_mut::<M>().filter(|op| op.has_shot())?;
            let (was_full, shot) = (op.is_full(), op.next_shot());
            if let Some(key) = operations.records.key_at(index).filter(|_| was_full) {
                operations.unpark(key);
            }
            Some(shot)
        })?
    }

    /// Removes an operation whose [`Event::Completion`] has come.
    #[inline(always)]
    pub fn finish_operation(&self, token: Token) -> Option<(P, Finished)> {
        self.finish_operation_if(token, |_| true)
    }

    /// The same, if its payload is as `wanted`, which must not call the engine.
    #[inline(always)]
    pub(crate) fn finish_operation_if(
        &self,
        token: Token,
        wanted: impl FnOnce(&P) -> bool,
    ) -> Option<(P, Finished)> {
        let state = &mut *self.0.borrow_mut();
        let slot =
            state.slots.get(token).filter(|slot| slot.payload.as_ref().is_some_and(wanted))?;
        let Source::Operation(index) = slot.source else { return None };
        let operations = state.operations()?.0;
        if operations.records[index].stage != super::Stage::Done {
            return None;
        }
        let op = operations.take(index)?;
        Some((state.slots.remove_at(token.index())?.payload?, Finished(op)))
    }

    /// Ends an operation with `ECANCELED`, unless a result gets in first.
    pub fn cancel_operation(&self, token: Token) {
        self.with_operation(token, |operations, index, poller| {
            operations.cancel(index, Errno::CANCELED, poller)
        });
    }

    /// Ends an operation with `ETIMEDOUT` at that time, unless a result gets in first.
    pub fn set_operation_deadline(&self, token: Token, base: TimeBase, deadline: Nanos) {
        self.with_operation(token, |operations, index, _| {
            if !matches!(
                operations.records[index].stage,
                super::Stage::Done | super::Stage::Lingering
            ) {
                operations.set_deadline(index, base, deadline);
            }
        });
    }

    /// How far an operation has got, or `None` if it is gone.
    pub(crate) fn operation_status(&self, token: Token) -> Option<Status> {
        self.with_operation(token, |operations, index, _| match operations.records[index].stage {
            super::Stage::Behind => Status::Waiting,
            super::Stage::Done => Status::Finished,
            _ => Status::UnderWay,
        })
    }

    /// Asks for a [`WaitPoint::Submit`] just before the operation starts.
    pub fn hook_operation(&self, token: Token) {
        self.with_operation(token, |operations, index, _| operations.records[index].hooked = true);
    }

    /// Holds an operation back, or lets it go on. A cancel, a close or a fork ends the hold.
    pub fn pause_operation(&self, token: Token, paused: bool) {
        self.with_operation(token, |operations, index, poller| {
            // One that is ending must be able to say so.
            if !paused || operations.records[index].stop.is_none() {
                operations.set_paused(index, Pause::User, paused, poller);
            }
        });
    }

    /// Whether an operation on `fd` would go to the ring, and whether others are queued or have
    /// turns to come. `None` if the descriptor is another engine's.
    #[inline]
    pub(crate) fn outlook_for(&self, fd: &Descriptor) -> Option<(bool, bool)> {
        let state = &mut *self.0.borrow_mut();
        let (operations, poller) = state.operations()?;
        let has_company = !(operations.this_round.is_empty() && operations.to_start.is_empty());
        Rc::ptr_eq(&fd.0.hub, &operations.hub)
            .then(|| (poller.pinned_ring().is_some(), has_company))
    }

    /// Releases what dropped resources have left. With `collect` it also waits for the ring to let
    /// go of them, which the next wait would otherwise see to. It does nothing within the engine.
    #[inline]
    pub fn tidy(&self, collect: bool) {
        if let Ok(mut state) = self.0.try_borrow_mut()
            && let Some((operations, poller)) = state.operations()
        {
            if collect { operations.collect(poller) } else { operations.release_remains(poller) }
        }
    }

    /// Starts the queued operations, and returns how long the coming wait may last for their sake.
    #[inline(always)]
    pub(in crate::engine) fn start_operations(
        &self,
        around: &mut impl FnMut(WaitPoint),
    ) -> Result<Nanos> {
        // A hook may have changed anything that the caller decided to sleep on.
        let mut limit = NEVER;
        loop {
            let mut state = self.0.borrow_mut();
            let Some((operations, poller)) = state.operations() else { return Ok(NEVER) };
            operations.gather(poller)?;
            operations.closes_queued = false;
            operations.forget_collected();
            operations.pass_unclaimed();
            if let Some(owner) = operations.start_queued(poller) {
                operations.unhook_first();
                drop(state);
                around(WaitPoint::Submit(owner));
                limit = 0;
                continue;
            }
            if operations.workers.has_staged() {
                state.dispatch_jobs()?;
            }
            return Ok(state
                .operations()
                .map_or(limit, |(operations, poller)| operations.expire(poller).min(limit)));
        }
    }
}

impl<P> State<P> {
    #[inline(never)]
    fn dispatch_jobs(&mut self) -> Result<()> {
        let (notifier, most) =
            (self.ensure_notifier().map_err(|error| error.errno()), self.config.max_workers);
        let Some((operations, poller)) = self.operations() else { return Ok(()) };
        operations.workers.dispatch(notifier, most as usize);
        operations.gather(poller)
    }
}
