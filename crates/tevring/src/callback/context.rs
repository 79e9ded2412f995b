//! What a context holds.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::task::Waker;

use super::inbox::Inbox;
use super::scheduler::Scheduler;
use super::trace::Tracer;
use crate::engine::{Host, Token};
use crate::monitor::{Monitor, Origin, Settings};
use crate::resource::pool::BufferPool;
use crate::sys::splice::Pipe;
use crate::sys::thread_bound::ContextCount;

pub(super) type Handler = super::handler::Handler<Context>;
pub(super) type Engine = crate::engine::Engine<Handler>;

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

/// Work from another thread, and where it was posted.
pub(super) type Post = (Box<dyn FnOnce(&Context) + Send>, Origin);

/// The part that handles refer to, weakly.
pub(super) struct Shared {
    pub(super) engine: Engine,
    pub(super) inbox: Inbox<Post>,
    pub(super) tracer: Tracer,
    pub(super) monitor: Monitor,
    /// By a token's index, while the monitor is on.
    pub(super) origins: RefCell<Vec<Origin>>,
    pub(super) scheduler: Scheduler,
    pub(super) stream_pool: OnceCell<BufferPool>,
    /// An empty pipe, for copies between streams.
    pub(super) pipe: Cell<Option<Pipe>>,
    /// What the running task is charged with for calls that did not wait.
    pub(super) spent_in_poll: Cell<usize>,
    /// Events whose news woke one task, and may be enough for the next.
    pub(super) follow_ups: RefCell<Vec<Token>>,
    pub(super) allow_nesting: bool,
    pub(super) in_pass: Cell<bool>,
    /// The recurring handler that is running, and whether a nested pass has paused its event.
    pub(super) running: Cell<Option<(Token, bool)>>,
    pub(super) stopping: Cell<bool>,
    /// The task of another executor's that runs this context, while it waits.
    pub(super) driver: RefCell<Option<Waker>>,
    pub(super) has_waiting_driver: Cell<bool>,
    /// While tokio's tasks may be the callers: the last of them to find the allowance spent.
    #[cfg(feature = "tokio")]
    pub(super) last_spender: Cell<Option<Option<tokio::task::Id>>>,
    /// tokio is running this context.
    #[cfg(feature = "tokio")]
    pub(super) is_guest: Cell<bool>,
    _count: ContextCount,
}

impl Context {
    pub(super) fn assemble(
        engine: Engine,
        allow_nesting: bool,
        post_capacity: usize,
        watched: Settings,
    ) -> Self {
        let shared = Shared {
            engine,
            inbox: Inbox::new(post_capacity),
            tracer: Tracer::default(),
            monitor: Monitor::new(watched),
            origins: RefCell::default(),
            scheduler: Scheduler::default(),
            stream_pool: OnceCell::new(),
            pipe: Cell::new(None),
            spent_in_poll: Cell::new(0),
            follow_ups: RefCell::default(),
            allow_nesting,
            in_pass: Cell::new(false),
            running: Cell::new(None),
            stopping: Cell::new(false),
            driver: RefCell::new(None),
            has_waiting_driver: Cell::new(false),
            #[cfg(feature = "tokio")]
            last_spender: Cell::new(None),
            #[cfg(feature = "tokio")]
            is_guest: Cell::new(false),
            _count: ContextCount::new(),
        };
        Self { shared: Rc::new(shared) }
    }

    #[inline]
    pub(super) fn engine(&self) -> &Engine {
        self.shared.engine()
    }

    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.shared.scheduler
    }

    #[inline]
    pub(super) fn host(&self) -> impl FnOnce() -> Weak<dyn Host> {
        || Rc::downgrade(&self.shared) as _
    }
}

impl Shared {
    /// The engine, for a caller that may change what the context waits for.
    #[inline(always)]
    pub(super) fn engine(&self) -> &Engine {
        self.note_change();
        &self.engine
    }

    /// tokio's tasks draw on one allowance, since their polls cannot be seen. So one of them has
    /// to yield only if it is the first to find it spent twice running.
    #[cfg(feature = "tokio")]
    #[cold]
    pub(super) fn is_new_spender(&self) -> bool {
        let task = tokio::task::try_id();
        self.last_spender.get().is_some_and(|last| last != task)
            && self.last_spender.replace(Some(task)).is_some()
    }

    #[cold]
    fn wake_driver(&self) {
        self.has_waiting_driver.set(false);
        self.driver.take().into_iter().for_each(Waker::wake);
    }
}

impl Host for Shared {
    /// Within a pass, releases go to the kernel with the next wait.
    #[inline]
    fn flush_releases(&self) {
        self.engine().flush_releases(!self.in_pass.get());
    }

    #[inline(always)]
    fn note_change(&self) {
        if cfg!(feature = "tokio") && self.has_waiting_driver.get() {
            self.wake_driver();
        }
    }
}
