//! Choosing how a context works.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use crate::clock::{Clock, TimeSource};
use crate::config::{Backend, Config, Feature, Readiness, environment};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Settings;
use crate::sys::ring::LARGEST_RING;

/// The settings for a [`Context`].
///
/// What is not set here comes from the environment, except in set-uid programs:
///
/// | Variable | Values, in any letter case |
/// |---|---|
/// | `TEVRING_BACKEND` | `auto`, `io_uring`, `epoll`, `poll` |
/// | `TEVRING_READINESS` | `fresh`, `batched` |
/// | `TEVRING_DISABLE` | [`Feature`] names with commas between; adds to [`Builder::disable`] |
/// | `TEVRING_STALL` | A span such as `100ms`, `0.1s` or `100`, or `off`: see [`Builder::stall`] |
/// | `TEVRING_STATS` | `on`, `off`: see [`Builder::stats`] |
///
/// ```
/// use tevring::{Backend, Context, Readiness};
///
/// let ctx = Context::builder().backend(Backend::Epoll).readiness(Readiness::Batched).build()?;
/// assert_eq!(ctx.backend(), Backend::Epoll);
/// # Ok::<(), tevring::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    backend: Option<Backend>,
    readiness: Option<Readiness>,
    stall: Option<u64>,
    stats: Option<bool>,
    config: Config,
    post_capacity: usize,
    allow_nesting: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            backend: None,
            readiness: None,
            stall: None,
            stats: None,
            config: Config::default(),
            post_capacity: 65_536,
            allow_nesting: false,
        }
    }
}

impl Builder {
    /// Sets the back end. One that is named is used or reported; only [`Backend::Auto`] falls back.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Logs each handler, and each poll of a task, that runs for longer than `threshold`. Zero is off.
    ///
    /// The line begins with `tevring:`, and gives the kind, the name, where it was set up, how long
    /// it ran and how much of that was CPU. It goes to standard error, or to syslog if the program
    /// has closed that. A process logs at most ten in ten seconds.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let ctx = tevring::Context::builder().stall(Duration::from_millis(1)).build()?;
    /// ctx.immediate(|_| std::thread::sleep(Duration::from_millis(2))).detach();
    /// ctx.run()?; // tevring: stall: immediate main::{{closure}} at src/main.rs:4 ran for 2.1 ms, ...
    /// # Ok::<(), tevring::Error>(())
    /// ```
    pub fn stall(mut self, threshold: Duration) -> Self {
        self.stall = Some(Settings::nanos(threshold));
        self
    }

    /// Publishes what the loop is doing, for `tevring top` and `tevring trace`.
    ///
    /// The figures are in a file under `/dev/shm`, or `TEVRING_STATS_DIR`, that only the process's
    /// owner and root can read. If it cannot be made, the loop runs without.
    ///
    /// ```
    /// let ctx = tevring::Context::builder().stats(true).build()?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    pub fn stats(mut self, publish: bool) -> Self {
        self.stats = Some(publish);
        self
    }

    /// Sets how old a report of readiness may be.
    pub fn readiness(mut self, readiness: Readiness) -> Self {
        self.readiness = Some(readiness);
        self
    }

    /// Does without a kernel feature, and without any that depend on it.
    pub fn disable(mut self, feature: Feature) -> Self {
        self.config.disabled.insert(feature);
        self
    }

    /// Sets how many requests one call can submit to the ring: 1 to 32,768, and 256 by default.
    ///
    /// More requests than that only take more calls.
    pub fn ring_entries(mut self, entries: u32) -> Self {
        self.config.ring_entries = entries;
        self
    }

    /// Sets how many completions the ring holds: from its entries to 65,536, and eight times its
    /// entries by default. Any more wait in the kernel.
    pub fn completion_entries(mut self, entries: u32) -> Self {
        self.config.completion_entries = Some(entries);
        self
    }

    /// Sets how many direct and registered [`Descriptor`](crate::Descriptor)s there may be: 16,384
    /// and 1,024 by default. Together they are clamped to the descriptor limit when first needed.
    pub fn file_table(mut self, direct: u32, registered: u32) -> Self {
        self.config.file_table = (direct, registered);
        self
    }

    /// Caps the threads that wait for disks: the context's own, and each kind of the ring's. It is 1 to
    /// 1,024, and 8 by default. The kernel's cap is shared by the rings of one thread.
    pub fn max_workers(mut self, most: u32) -> Self {
        self.config.max_workers = most;
        self
    }

    /// Polls the device for positional reads and writes of `O_DIRECT` files, without sleeping
    /// while any is in flight. A device that refuses gives an error of kind `Unsupported`.
    /// Without a ring this has no effect.
    #[doc(alias = "IOPOLL")]
    pub fn io_poll(mut self, poll: bool) -> Self {
        self.config.io_poll = poll;
        self
    }

    /// Has a kernel thread submit requests, spinning for `idle` before it sleeps.
    ///
    /// That saves system calls, at the cost of a core. A [`Context::step`] may then return before
    /// that thread has seen what is ready. Without a ring this has no effect.
    #[doc(alias = "SQPOLL")]
    pub fn sq_poll(mut self, idle: Duration) -> Self {
        self.config.sq_poll = Some(idle.as_millis().clamp(1, i32::MAX as u128) as u32);
        self
    }

    /// Lets a busy ring wait up to `patience`, at most a second, for several completions at once.
    ///
    /// That saves a few percent of a loaded server's CPU, and can delay any handler but a timer's
    /// by that long. It applies with two dozen operations in flight, backs off while too few
    /// complete in time, and has no effect before Linux 6.12 or without a ring.
    ///
    /// ```
    /// let patience = std::time::Duration::from_micros(200);
    /// let ctx = tevring::Context::builder().batch_completions(patience).build()?;
    /// ctx.block_on(async { /* serve */ })?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    #[doc(alias = "min_wait_usec")]
    pub fn batch_completions(mut self, patience: Duration) -> Self {
        self.config.batch_patience_micros = patience.as_micros().min(1_000_000) as u32;
        self
    }

    /// Sets how many posts from [`Remote`](crate::Remote)s may wait to run: 65,536 by default.
    pub fn post_capacity(mut self, capacity: usize) -> Self {
        self.post_capacity = capacity;
        self
    }

    /// Lets a handler run its own context. A running handler is never entered again.
    #[doc(alias = "tevent_loop_allow_nesting")]
    pub fn allow_nesting(mut self, allow: bool) -> Self {
        self.allow_nesting = allow;
        self
    }

    /// Replaces the system's clock, for instance with a [`VirtualClock`](crate::VirtualClock).
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.config.time = TimeSource(Some(Arc::new(clock)));
        self
    }

    /// Makes a context.
    ///
    /// This makes no system call, with one exception: a thread's first [`Backend::IoUring`]
    /// context sets its ring up at once, to find out whether it can.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for a size out of range or an unknown name in the environment,
    /// and [`ErrorKind::Unavailable`] if io_uring was named and cannot be had.
    pub fn build(&self) -> Result<Context> {
        let invalid = |what: String| Err(Error::new(ErrorKind::InvalidInput, what));
        let entries = self.config.ring_entries;
        if !(1..=LARGEST_RING).contains(&entries) {
            return invalid(format!("a ring has 1 to {LARGEST_RING} entries, not {entries}"));
        }
        if let Some(size) = self
            .config
            .completion_entries
            .filter(|size| !(entries..=2 * LARGEST_RING).contains(size))
        {
            return invalid(format!(
                "this ring holds {entries} to {} completions, not {size}",
                2 * LARGEST_RING
            ));
        }
        if !(1..=1024).contains(&self.config.max_workers) {
            return invalid(format!(
                "there may be 1 to 1024 workers, not {}",
                self.config.max_workers
            ));
        }
        if self.post_capacity == 0 {
            return invalid("the post capacity must be at least 1".into());
        }
        let config = Config {
            backend: self.backend.map_or_else(environment::backend, Ok)?,
            readiness: self.readiness.map_or_else(environment::readiness, Ok)?,
            disabled: self.config.disabled.union(environment::disabled()?),
            ..self.config.clone()
        };
        let watched = Settings {
            stall: self.stall.map_or_else(Settings::stall_from_environment, Ok)?,
            stats: self.stats.map_or_else(Settings::stats_from_environment, Ok)?,
        };
        let engine = Engine::new(config).map_err(|error| {
            let remedy = error.advice().map(|advice| format!("{advice}; or ")).unwrap_or_default();
            error.advise(format!("{remedy}choose another back end: auto, epoll, poll"))
        })?;
        Ok(Context::assemble(engine, self.allow_nesting, self.post_capacity, watched))
    }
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
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("backend", &self.backend)
            .field("readiness", &self.readiness)
            .finish_non_exhaustive()
    }
}
