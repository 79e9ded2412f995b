//! Submitting [operations](crate::op), and the handle of one.

use std::rc::{Rc, Weak};

use super::closure::Closure;
use super::context::{Context, Engine, Handler, Shared};
use super::handle::Registration;
use super::timer::Deadline;
use crate::engine::{Event, Finished, Generation, Token, generation};
use crate::monitor::Origin;
use crate::op::{Multishot, Operation, Shot};
use crate::sys::identity::Captured;

/// The handle of an operation.
///
/// Dropping it abandons the operation: it is cancelled, and its handler never runs. Nothing is lost
/// by that. Bytes and connections that beat the cancel are kept on the [`Descriptor`](crate::Descriptor)
/// for its next read, receive or accept, and a file that was opened is closed. A write may have
/// been done in part; [`cancel`](Pending::cancel) it instead to learn how far.
///
/// ```
/// use std::time::Duration;
/// use tevring::{Context, op};
///
/// let ctx = Context::new()?;
/// let (reader, _writer) = std::io::pipe()?;
/// let read = op::Read::new(&ctx.descriptor(reader), Vec::with_capacity(64));
/// let _pending = ctx
///     .submit(read, |_, (result, _)| assert_eq!(result.unwrap_err().kind(), std::io::ErrorKind::TimedOut))
///     .deadline(Duration::from_millis(1));
/// ctx.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping the handle abandons the operation; call detach() to let it run"]
pub struct Pending(Registration);

impl Pending {
    /// Lets the operation go on without this handle.
    #[inline]
    pub fn detach(self) {
        self.0.detach();
    }

    /// Asks the operation to stop. Its handler still runs, with `ECANCELED` or with the result
    /// that beat the cancel. A multishot one first hands over what has arrived.
    pub fn cancel(&self) {
        self.0.with(Engine::cancel_operation);
    }

    /// Like [`Pending::set_deadline`], for chaining onto the submission.
    pub fn deadline(self, deadline: impl Into<Deadline>) -> Self {
        self.set_deadline(deadline);
        self
    }

    /// Cancels the operation at `deadline`, with `ETIMEDOUT`, in place of any earlier deadline.
    ///
    /// A read that can complete at once does so, even if the deadline has already passed.
    pub fn set_deadline(&self, deadline: impl Into<Deadline>) {
        let deadline = deadline.into();
        self.0.with(|engine, token| {
            let (base, time) = deadline.resolve(engine);
            engine.set_operation_deadline(token, base, time);
        });
    }

    /// Calls `hook` just before the operation goes to the kernel, for instance to take a timestamp.
    ///
    /// If it returns false the operation is withdrawn, and ends with `ECANCELED`. Chain this onto
    /// the submission, since an operation may start once the handler has returned. It costs an allocation.
    pub fn before_submit(self, hook: impl FnOnce() -> bool + 'static) -> Self {
        let mut hook = Some(Box::new(hook));
        self.0.with(|engine, token| {
            engine.hook_operation(token);
            engine.with_payload(token, |handler| hook.take().map(|hook| handler.add_hook(hook)));
        });
        self
    }

    /// Holds back the handler, and stops a multishot operation from taking any more.
    pub fn pause(&self) {
        self.0.with(|engine, token| engine.pause_operation(token, true));
    }

    /// Undoes [`Pending::pause`], as a cancel or a deadline also does.
    pub fn resume(&self) {
        self.0.with(|engine, token| engine.pause_operation(token, false));
    }

    /// Whether its handler has yet to be called for the last time.
    pub fn is_pending(&self) -> bool {
        self.0.exists()
    }
}

/// See [`Context::requester`].
#[doc(hidden)]
pub struct Requester {
    captured: Option<Captured>,
    shared: Weak<Shared>,
    made_in: Generation,
}

impl Drop for Requester {
    fn drop(&mut self) {
        let shared = self.shared.upgrade().filter(|_| self.made_in == generation());
        if let Some((shared, who)) = shared.zip(self.captured.as_ref()) {
            let host = || self.shared.clone() as _;
            shared.engine.with_operations(host, |core| core.forget_personality(who.personality));
        }
    }
}

#[inline(always)]
fn on_output<O: Operation>(handler: impl FnOnce(&Context, O::Output) + 'static) -> Handler {
    Handler::Closure(Closure::once(move |ctx, finished| {
        if let Some(operation) = finished.and_then(Finished::into_inner::<O>) {
            handler(ctx, operation.into_output());
        }
    }))
}

impl Context {
    /// Starts `operation` by the next wait, and runs `handler` once with its output.
    ///
    /// It never starts before the handler that submitted it has returned.
    /// On each descriptor, reads take turns in order, and so do writes. In a forked child, the
    /// parent's operations end with `ECHILD`. A closure of up to four words is stored without
    /// allocating. See [`op`](crate::op) for an example.
    #[inline]
    #[track_caller]
    pub fn submit<O: Operation>(
        &self,
        operation: O,
        handler: impl FnOnce(&Context, O::Output) + 'static,
    ) -> Pending {
        let origin = Origin::of_val(&handler);
        let token = self.engine().add_operation(self.host(), operation, on_output::<O>(handler));
        Pending(Registration::of_handler(self, origin, token))
    }

    /// The thread's present identity, so that many operations need not each take it.
    ///
    /// The process must change identity thread by thread, and not through libc.
    #[doc(hidden)]
    pub fn requester(&self) -> Requester {
        let captured = self.engine().with_operations(self.host(), |core| core.capture_for_many());
        Requester { captured, shared: Rc::downgrade(&self.shared), made_in: generation() }
    }

    /// Like [`Context::submit`], as a requester of this context's that is kept until the handler runs.
    #[doc(hidden)]
    #[track_caller]
    pub fn submit_as<O: Operation>(
        &self,
        requester: &Requester,
        operation: O,
        handler: impl FnOnce(&Context, O::Output) + 'static,
    ) -> Pending {
        let Some(who) = &requester.captured else { return self.submit(operation, handler) };
        let origin = Origin::of_val(&handler);
        let token = self.engine().with_operations(self.host(), |core| {
            core.submit_as(who, operation, on_output::<O>(handler))
        });
        Pending(Registration::of_handler(self, origin, token))
    }

    /// Starts `operation` by the next wait, and runs `handler` for each [`Shot`], one in a pass.
    ///
    /// See [`AcceptMany`](crate::op::AcceptMany) and [`RecvMany`](crate::op::RecvMany) for examples.
    #[track_caller]
    pub fn submit_multishot<M: Multishot>(
        &self,
        operation: M,
        mut handler: impl FnMut(&Context, Shot<M::Item>) + 'static,
    ) -> Pending {
        let origin = Origin::of_val(&handler);
        let handler = Closure::recurring(move |ctx: &Context, event| {
            let shot = match event {
                Event::Shot(token) => ctx.engine().take_shot::<M>(token),
                Event::Completion(token) => {
                    let finished = ctx.engine().finish_operation(token);
                    finished
                        .and_then(|(_, finished)| finished.into_inner::<M>())
                        .map(|mut ended| ended.next_shot())
                }
                _ => None,
            };
            shot.into_iter().for_each(|shot| handler(ctx, shot));
        });
        Pending(Registration::of_handler(
            self,
            origin,
            self.engine().add_operation(self.host(), operation, Handler::Closure(handler)),
        ))
    }
}

/// Runs an operation's hooks, and withdraws it if one says so or panics.
#[cold]
pub(super) fn run_hooks(engine: &Engine, token: Token) {
    struct Withdraw<'a>(&'a Engine, Token);
    impl Drop for Withdraw<'_> {
        fn drop(&mut self) {
            self.0.cancel_operation(self.1);
        }
    }
    let withdraw = Withdraw(engine, token);
    if engine.with_payload(token, Handler::take_hooks).into_iter().flatten().all(|hook| hook()) {
        std::mem::forget(withdraw);
    }
}
