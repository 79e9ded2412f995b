//! Clearing and dropping a context, and what it can say about itself.

use std::fmt;
use std::rc::Rc;

use super::context::Context;
use super::current;
use super::trace::{Counters, Trace};
use super::wakers::Wakers;
use crate::config::{Backend, Feature, Readiness};
use crate::error::Error;

impl Context {
    /// Starts afresh: cancels every event, drops every task and disconnects every [`Remote`](crate::Remote).
    ///
    /// A handler that calls this may then run the context, as a server's child does after a fork.
    /// A task that a destructor spawns meanwhile belongs to the fresh start. Futures that outlive
    /// this are woken: a wait for I/O fails with [`Closed`](crate::ErrorKind::Closed), and a wait
    /// for a time or a signal goes on.
    #[doc(alias = "tevent_re_initialise")]
    pub fn clear(&self) {
        current::activate(self, || self.drop_everything());
    }

    fn drop_everything(&self) {
        // What the tasks let go of is collected all at once, with everything else.
        self.shared.in_pass.set(true);
        self.shared.scheduler.clear();
        let posts = self.shared.inbox.close();
        let handlers = self.engine().clear();
        self.shared.in_pass.set(false);
        self.shared.stopping.set(false);
        drop(posts);
        for mut handler in handlers {
            // Another context or executor may be waiting, and must find out that the event is gone.
            handler.wakers().map(Wakers::wake_all);
        }
    }

    /// What the context waits in at present. This is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.engine().backend()
    }

    /// How old a report of readiness may be.
    pub fn readiness(&self) -> Readiness {
        self.engine().readiness()
    }

    /// Why [`Backend::Auto`] has to do without epoll or io_uring, if it does.
    ///
    /// Whichever has not been needed yet is tried now, and so is starting a thread. If the kernel
    /// can start no worker, what needs none may still run in the ring.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// if let Some(reason) = ctx.fallback_reason() {
    ///     eprintln!("waiting in {}: {reason}", ctx.backend());
    /// }
    /// # Ok::<(), tevring::Error>(())
    /// ```
    pub fn fallback_reason(&self) -> Option<Error> {
        self.engine().try_everything();
        self.engine().refusal().or_else(|| self.engine().lack_of_workers())
    }

    /// Whether the context has a kernel feature at its disposal. This sets its ring up, if it may have one.
    pub fn uses(&self, feature: Feature) -> bool {
        self.engine().try_everything();
        self.engine().uses(feature)
    }

    /// Whether a feature has been left switched on. This asks the kernel nothing.
    #[inline]
    pub(crate) fn allows(&self, feature: Feature) -> bool {
        self.engine().allows(feature)
    }
}

impl Context {
    /// Calls `hook` around each pass, wait and handler, in place of any earlier hook.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// ctx.set_trace(|point| eprintln!("{point:?}"));
    /// ctx.immediate(|_| {}).detach();
    /// ctx.run()?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[doc(alias = "tevent_set_trace_callback")]
    pub fn set_trace(&self, hook: impl Fn(Trace) + 'static) {
        self.shared.tracer.set_hook(Some(Rc::new(hook)));
    }

    /// Removes the trace hook.
    pub fn clear_trace(&self) {
        self.shared.tracer.set_hook(None);
    }

    /// How many passes, waits and handlers there have been.
    pub fn counters(&self) -> Counters {
        self.shared.tracer.counters()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        current::close(|| self.drop_everything());
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("backend", &self.backend())
            .field("readiness", &self.readiness())
            .finish_non_exhaustive()
    }
}
