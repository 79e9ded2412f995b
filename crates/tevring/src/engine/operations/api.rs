//! The engine's calls for operations.

use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};

use rustix::io::Errno;

use crate::clock::{NEVER, Nanos, TimeBase};
use crate::engine::event::{Payload, WaitPoint};
use crate::engine::state::{Core, Engine};
use crate::error::Result;
use crate::op::op_impl::OpImpl;
use crate::op::{Multishot, Shot};
use crate::resource::descriptor::Descriptor;
use crate::resource::{Host, ReleaseQueue};
use crate::table::{Pause, Request, Stage};
use crate::token::Token;

/// How far an operation has got.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Status {
    /// Others are ahead of it on its descriptor.
    Waiting,
    UnderWay,
    Finished,
}

/// What [`Engine::poll_operation`] found.
pub(crate) enum Polled<P, T, W> {
    Item(T),
    /// It has left the engine.
    Finished(P, Request),
    Pending(W),
    Gone,
}

impl<P: Payload> Engine<P> {
    /// Runs `work` on the operations. `host` is asked for the first time that there are any.
    pub(crate) fn with_operations<T>(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        work: impl FnOnce(&mut Core<P>) -> T,
    ) -> T {
        let core = &mut *self.0.borrow_mut();
        core.use_operations(host);
        work(core)
    }

    pub(crate) fn releases(&self, host: impl FnOnce() -> Weak<dyn Host>) -> Rc<ReleaseQueue> {
        self.with_operations(host, |core| core.operations.releases.clone())
    }

    /// Takes over a file for this engine's operations.
    pub fn adopt_descriptor(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        fd: OwnedFd,
    ) -> Descriptor {
        Descriptor::new(&self.releases(host), Some(fd), None, None, None)
    }

    /// Puts a descriptor in the file table, or takes it out.
    pub fn set_registered(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        fd: &Descriptor,
        registered: bool,
    ) -> Result<()> {
        self.with_operations(
            host,
            |core| if registered { core.register(fd) } else { core.unregister(fd) },
        )
    }

    /// Cancels a descriptor's operations, collects them and closes it.
    pub fn close_descriptor(&self, host: impl FnOnce() -> Weak<dyn Host>, fd: &Descriptor) {
        self.with_operations(host, |core| core.close(fd));
    }

    /// Queues an operation, which starts by the next wait. Removing its token abandons it.
    #[inline(always)]
    pub fn add_operation(
        &self,
        host: impl FnOnce() -> Weak<dyn Host>,
        op: impl OpImpl,
        payload: P,
    ) -> Token {
        let core = &mut *self.0.borrow_mut();
        core.use_operations(host);
        core.submit(op, payload)
    }

    #[inline(always)]
    fn with_request<T>(&self, token: Token, work: impl FnOnce(&mut Request) -> T) -> Option<T> {
        self.0.borrow_mut().wanted_request(token).map(work)
    }

    /// Takes the item that an [`Event::Shot`](crate::engine::Event::Shot) announced out of an
    /// operation of type `M`.
    #[inline(always)]
    pub fn take_shot<M: Multishot>(&self, token: Token) -> Option<Shot<M::Item>> {
        self.with_request(token, |request| request.downcast().map(M::next_shot))?
    }

    /// Removes an operation that has ended.
    #[inline(always)]
    pub fn finish_operation(&self, token: Token) -> Option<(P, Request)> {
        let core = &mut *self.0.borrow_mut();
        if core.wanted_request(token)?.stage == Stage::Done {
            Some(core.take(token.index))
        } else {
            None
        }
    }

    /// Gives the first of: what `take_item` finds, announced or not; the operation if it has
    /// ended; and what `wait` makes of its payload. Neither closure may call the engine.
    #[inline(always)]
    pub(crate) fn poll_operation<T, W>(
        &self,
        token: Token,
        take_item: impl FnOnce(&mut Request) -> Option<(T, bool)>,
        wait: impl FnOnce(&mut P) -> W,
    ) -> Polled<P, T, W> {
        let core = &mut *self.0.borrow_mut();
        let Some(request) = core.wanted_request(token) else { return Polled::Gone };
        if let Some((item, made_room)) = take_item(request) {
            if made_room {
                core.unpark(token);
            }
            Polled::Item(item)
        } else if request.stage == Stage::Done {
            let (payload, request) = core.take(token.index);
            Polled::Finished(payload, request)
        } else {
            Polled::Pending(wait(&mut core.table.at_mut(token.index).payload))
        }
    }

    /// The error with which an operation has ended. Unlike finishing it, this leaves its items
    /// to be put back when it is removed.
    pub fn operation_error(&self, token: Token) -> Option<i32> {
        self.with_request(token, |request| request.op().common().result.err())?
            .map(Errno::raw_os_error)
    }

    /// Ends an operation with `ECANCELED`, unless a result gets in first.
    pub fn cancel_operation(&self, token: Token) {
        let core = &mut *self.0.borrow_mut();
        if core.wanted_request(token).is_some() {
            core.cancel(token.index, Errno::CANCELED);
        }
    }

    /// Ends an operation with `ETIMEDOUT` at that time, unless a result gets in first.
    pub fn set_operation_deadline(&self, token: Token, base: TimeBase, deadline: Nanos) {
        let core = &mut *self.0.borrow_mut();
        if core
            .wanted_request(token)
            .is_some_and(|it| !matches!(it.stage, Stage::Done | Stage::Lingering))
        {
            core.set_deadline(token.index, base.into(), deadline);
        }
    }

    /// How far an operation has got, or `None` if it is gone.
    pub(crate) fn operation_status(&self, token: Token) -> Option<Status> {
        self.with_request(token, |request| match request.stage {
            Stage::Behind => Status::Waiting,
            Stage::Done => Status::Finished,
            _ => Status::UnderWay,
        })
    }

    /// Asks for a [`WaitPoint::Submit`] just before the operation starts.
    pub fn hook_operation(&self, token: Token) {
        self.with_request(token, |request| request.hooked = true);
    }

    /// Notes that an operation's buffer is [lent](crate::Buffer::lent). Removing it, closing its
    /// descriptor or clearing the engine then cancels it and waits, without a limit, until it is over.
    pub fn note_lent_memory(&self, token: Token) {
        self.with_request(token, |request| request.has_lent_memory = true);
    }

    /// Holds an operation back, or lets it go on. A cancel, a close or a fork ends the hold.
    pub fn pause_operation(&self, token: Token, paused: bool) {
        let core = &mut *self.0.borrow_mut();
        // One that is ending must be able to say so.
        if core.wanted_request(token).is_some_and(|request| !paused || request.stop.is_none()) {
            core.set_paused(token.index, Pause::User, paused);
        }
    }

    /// Whether `fd` is this engine's.
    #[inline]
    pub(crate) fn owns(&self, fd: &Descriptor) -> bool {
        Rc::ptr_eq(&fd.0.releases, &self.0.borrow().operations.releases)
    }

    /// Whether a call on a file might overtake a change that was abandoned.
    #[inline]
    pub(crate) fn has_abandoned_changes(&self) -> bool {
        !self.0.borrow().operations.abandoned_changes.is_empty()
    }

    /// `None` unless operations go to the ring. Then, whether any are queued or have turns to come.
    #[inline]
    pub(crate) fn ring_has_company(&self) -> Option<bool> {
        let core = &mut *self.0.borrow_mut();
        core.poller.pinned_ring()?;
        Some(core.operations.left_in_round > 0 || !core.operations.to_start.is_empty())
    }

    /// Releases what dropped resources have left. With `collect` it also waits for the ring to let
    /// go of them, which the next wait would otherwise see to. It does nothing within the engine.
    #[inline]
    pub fn flush_releases(&self, collect: bool) {
        if let Ok(mut core) = self.0.try_borrow_mut()
            && core.has_operations()
        {
            if collect { core.collect() } else { core.flush_releases() }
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
            let mut core = self.0.borrow_mut();
            if !core.has_operations() {
                return Ok(NEVER);
            }
            match core.start_until_hook()? {
                None => return Ok(core.expire().min(limit)),
                Some(token) => {
                    drop(core);
                    around(WaitPoint::Submit(token));
                    limit = 0;
                }
            }
        }
    }
}

impl<P: Payload> Core<P> {
    /// Gives the operation whose hook must run before it, and any others, can start.
    #[inline(always)]
    fn start_until_hook(&mut self) -> Result<Option<Token>> {
        if self.poller.completion_after(0).is_some()
            || self.operations.workers.is_in_use()
            || self.operations.polled_in_flight > 0
        {
            self.gather_now()?;
        }
        self.operations.closes_queued = false;
        self.forget_collected();
        self.pass_unclaimed();
        if let Some(token) = self.start_queued() {
            self.table.request_mut(token.index).hooked = false;
            return Ok(Some(token));
        }
        if self.operations.workers.has_staged() {
            self.dispatch_jobs()?;
        }
        Ok(None)
    }

    /// [`Core::gather`], out of line.
    #[inline(never)]
    pub(super) fn gather_now(&mut self) -> Result<()> {
        self.gather()
    }

    #[inline(never)]
    fn dispatch_jobs(&mut self) -> Result<()> {
        let notifier = self.notices.ensure_notifier(&mut self.table, &mut self.poller);
        self.operations
            .workers
            .dispatch(notifier.map_err(|error| error.errno()), self.config.max_workers as usize);
        self.gather_now()
    }

    /// Takes in what a wait brought, and returns whether there is news.
    #[inline(always)]
    pub(in crate::engine) fn gather_operations(&mut self) -> Result<bool> {
        if !self.has_operations() {
            return Ok(false);
        }
        let gathered = self.gather();
        self.operations.begin_round();
        gathered.map(|()| self.operations.has_news())
    }
}
