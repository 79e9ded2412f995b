//! The context, and what it can say about itself.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::rc::Rc;

use super::handler::Handler;
use super::inbox::Inbox;
use super::scheduler::Scheduler;
use super::trace::Tracer;
use super::{Builder, current};
use crate::config::{Backend, Feature, Readiness};
use crate::engine::{Engine, Token};
use crate::error::{Error, Result};
use crate::resource::pool::BufferPool;

/// An event loop: a set of events, and the means to wait for them.
///
/// Each pass runs at most one handler, chosen in this order: signals, immediates, timers, and then
/// watches, completions and tasks, which take turns.
/// A handler is lent the context, and may add, change or drop any event, including its own. If it
/// panics, its event is cancelled and the panic leaves the call that ran it; the context stays usable.
///
/// A context belongs to one thread; others reach it through a [`Remote`](crate::Remote). After a
/// `fork` the child may go on using it, [`clear`](Context::clear) it or drop it, and the parent
/// is not affected.
///
/// ```
/// use std::time::Duration;
///
/// let ctx = tevring::Context::new()?;
/// ctx.after(Duration::from_millis(1), |ctx| {
///     ctx.immediate(|_| println!("second")).detach();
///     println!("first");
/// })
/// .detach();
/// ctx.run()?;
/// assert_eq!(ctx.counters().handlers, 2);
/// # Ok::<(), tevring::Error>(())
/// ```
#[doc(alias = "tevent_context")]
pub struct Context {
    pub(super) shared: Rc<Shared>,
}

/// Work from another thread.
pub(super) type Post = Box<dyn FnOnce(&Context) + Send>;

/// The part that handles refer to, weakly.
pub(super) struct Shared {
    pub(super) engine: Engine<Handler>,
    pub(super) inbox: Inbox<Post>,
    pub(super) tracer: Tracer,
    pub(super) scheduler: Scheduler,
    pub(super) stream_pool: OnceCell<BufferPool>,
    /// What the running task is charged with for sends that it made itself.
    pub(super) sent_in_poll: Cell<usize>,
    pub(super) allow_nesting: bool,
    pub(super) in_pass: Cell<bool>,
    /// The recurring handler that is running, and whether a nested pass has paused its event.
    pub(super) running: Cell<Option<(Token, bool)>>,
    pub(super) stopping: Cell<bool>,
}

impl Context {
    /// A context with the default settings, as amended by the environment: see [`Builder`].
    #[doc(alias = "tevent_context_init")]
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// The default settings, to be changed.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn assemble(
        engine: Engine<Handler>,
        allow_nesting: bool,
        post_capacity: usize,
    ) -> Self {
        let shared = Shared {
            engine,
            inbox: Inbox::new(post_capacity),
            tracer: Tracer::default(),
            scheduler: Scheduler::default(),
            stream_pool: OnceCell::new(),
            sent_in_poll: Cell::new(0),
            allow_nesting,
            in_pass: Cell::new(false),
            running: Cell::new(None),
            stopping: Cell::new(false),
        };
        Self { shared: Rc::new(shared) }
    }

    #[inline]
    pub(super) fn engine(&self) -> &Engine<Handler> {
        &self.shared.engine
    }

    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.shared.scheduler
    }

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
        for handler in handlers {
            // Another context or executor may be waiting, and must find out that the event is gone.
            if let Handler::Wakers(wakers) = handler {
                wakers.wake();
            }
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
