//! The settings for a set of cores, and what each of them runs.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::handle::{Core, Shared};
use super::launch::Launch;
use super::ports::Ports;
use super::queue::Queue;
use super::shutdown::ShutdownHandle;
use crate::callback::{Builder, Context, Remote};
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Origin;
use crate::runtime::task::catch_panic;
use crate::runtime::time::sleep;
use crate::sys::affinity::allowed_cpus;

const MOST_THREADS: usize = 1024;

/// Runs a context on each core.
///
/// ```
/// use tevring::{Context, Readiness, cores::Launcher};
///
/// let indices = Launcher::new()
///     .threads(3)
///     .pin(true)
///     .context(Context::builder().readiness(Readiness::Batched))
///     .run(async |core| std::io::Result::Ok(core.index()))?;
/// assert_eq!(indices, [0, 1, 2]);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Launcher {
    threads: Option<usize>,
    pin: bool,
    context: Builder,
    queue_capacity: usize,
    grace_period: Duration,
    #[cfg(feature = "tokio")]
    tokio: bool,
    shutdown: ShutdownHandle,
}

impl Default for Launcher {
    fn default() -> Self {
        Self::new()
    }
}

impl Launcher {
    /// The default settings, to be changed.
    pub fn new() -> Self {
        Self {
            threads: None,
            pin: false,
            context: Builder::default(),
            queue_capacity: 1024,
            grace_period: Duration::from_secs(10),
            #[cfg(feature = "tokio")]
            tokio: false,
            shutdown: ShutdownHandle(Arc::default()),
        }
    }

    /// Sets how many cores there are, the calling thread included: 1 to 1,024. By default it is
    /// as many as the affinity mask and the cgroup's CPU quota allow.
    #[doc(alias = "worker_threads")]
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count);
        self
    }

    /// Keeps each core on one CPU. They take those of the affinity mask in order, and start again
    /// if there are too few. The calling thread gets its mask back at the end.
    ///
    /// tevring's worker threads are not pinned. Any other thread or process that a core starts
    /// inherits its one CPU, and that includes tokio's blocking threads.
    #[doc(alias = "affinity")]
    pub fn pin(mut self, pin: bool) -> Self {
        self.pin = pin;
        self
    }

    /// Sets what each core's context is built from.
    pub fn context(mut self, builder: Builder) -> Self {
        self.context = builder;
        self
    }

    /// Sets how much work, and how many connections, may wait for a core to start them: 1,024 in
    /// all by default. Further senders wait. What a core has started no longer counts.
    pub fn queue_capacity(mut self, capacity: usize) -> Self {
        self.queue_capacity = capacity;
        self
    }

    /// Sets how long the cores have to finish after a shutdown is requested: 10 s by default, on
    /// their contexts' clock. Then their futures are dropped. `Duration::MAX` waits for ever.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.grace_period = period;
        self
    }

    /// Gives each core a tokio runtime too, as [`tokio::block_on`](crate::tokio::block_on) does.
    ///
    /// ```
    /// tevring::cores::Launcher::new().tokio(true).run(async |_core| {
    ///     tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    ///     std::io::Result::Ok(())
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[cfg(feature = "tokio")]
    pub fn tokio(mut self, tokio: bool) -> Self {
        self.tokio = tokio;
        self
    }

    /// The shutdown that the cores will share, for a thread that is not one of them.
    pub fn shutdown_handle(&self) -> ShutdownHandle {
        self.shutdown.clone()
    }

    /// Runs `main` on every core, and gives their results in order when all have finished.
    ///
    /// None starts unless all could be given a thread and a context. A core whose `main` has
    /// succeeded goes on running its tasks, and taking work from the others, until the last has
    /// finished. Then the tasks that are left are dropped.
    ///
    /// # Errors
    ///
    /// A core whose `main` or loop fails stops there, and requests the shutdown. The first such
    /// error is returned once all have stopped. It is [`ErrorKind::TimedOut`] for a core that
    /// outlasts the [grace period](Launcher::grace_period), and [`ErrorKind::InvalidInput`] for a
    /// setting out of range.
    ///
    /// # Panics
    ///
    /// A panic of `main` or of a callback acts as an error does, but goes on in the caller, ahead of
    /// any error. A task's panic goes to its handle, as always.
    #[track_caller]
    pub fn run<T, E, F>(self, main: impl Fn(Core) -> F + Sync) -> Result<Vec<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Send,
        E: From<Error> + Send,
    {
        let origin = Origin::of::<F>();
        Launch::new(self.shared()?).run(&self.context, |launch, ctx, core| {
            let index = core.index();
            let whole = async {
                ctx.spawn(core.shared.queues[index].clone().serve());
                // Reported from here, since leaving `block_on` may wait for tokio's blocking work.
                let outcome =
                    catch_panic(self.within_grace(index, async { main(core).await })).await;
                let has_succeeded = matches!(outcome, Ok(Ok(_)));
                launch.finish(index, outcome);
                if has_succeeded {
                    launch.all_finished().await;
                }
            };
            #[cfg(feature = "tokio")]
            if self.tokio {
                return Ok(crate::runtime::compat::tokio::block_on_from(ctx, origin, whole)?);
            }
            Ok(ctx.block_on_from(origin, whole)?)
        })
    }

    /// Like [`Launcher::run`], for a program of callbacks: `main` runs the context itself.
    ///
    /// [`Context::run`] lasts until the shutdown, which [stops](Context::stop) it once. A core ends
    /// when its `main` returns, and there is no grace period and no tokio. These cores take no work
    /// from each other; use a [`Remote`] for that.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// tevring::cores::Launcher::new().run_callbacks(|ctx, core| {
    ///     let shutdown = core.shutdown_handle();
    ///     let _timer = ctx.after(Duration::from_millis(1), move |_| shutdown.request());
    ///     ctx.run()
    /// })?;
    /// # Ok::<(), tevring::Error>(())
    /// ```
    pub fn run_callbacks<T: Send, E: From<Error> + Send>(
        self,
        main: impl Fn(&Context, Core) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let shared = self.shared()?;
        shared.queues.iter().for_each(|queue| queue.close());
        Launch::new(shared).run(&self.context, |launch, ctx, core| {
            // No task waits for it, since a context without tasks has a shorter pass.
            let stop = Waker::from(Arc::new(Stop(Mutex::new(Some(ctx.remote()?)))));
            let mut requested = self.shutdown.requested();
            if Pin::new(&mut requested).poll(&mut std::task::Context::from_waker(&stop)).is_ready()
            {
                stop.wake();
            }
            launch.finish(core.index(), Ok(main(ctx, core)));
            Ok(())
        })
    }

    async fn within_grace<T, E: From<Error>>(
        &self,
        index: usize,
        main: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut main = pin!(main);
        let mut overdue = pin!(async {
            self.shutdown.requested().await;
            sleep(self.grace_period).await;
            let period = self.grace_period;
            let what = format!("core {index} was still running {period:?} after the shutdown");
            let advice = "have it await ShutdownHandle::requested, or lengthen the grace period";
            Err(Error::new(ErrorKind::TimedOut, what).advise(advice).into())
        });
        poll_fn(|cx| match main.as_mut().poll(cx) {
            Poll::Pending => overdue.as_mut().poll(cx),
            ready => ready,
        })
        .await
    }

    /// Those who wait for the shutdown hear of a bad setting as of any other failure.
    fn shared(&self) -> Result<Shared> {
        let count = self.count().inspect_err(|_| self.shutdown.request())?;
        let cpus = if self.pin { allowed_cpus() } else { Ok(Vec::new()) }.map_err(|errno| {
            self.shutdown.request();
            Error::os("cannot read the affinity mask", errno)
        })?;
        Ok(Shared {
            queues: (0..count).map(|_| Arc::new(Queue::new(self.queue_capacity))).collect(),
            ports: Ports::new(count),
            shutdown: self.shutdown.clone(),
            cpus: cpus.into_iter().cycle().take(count).collect(),
        })
    }

    fn count(&self) -> Result<usize> {
        let invalid = |what: String| Err(Error::new(ErrorKind::InvalidInput, what));
        match self.threads {
            _ if self.queue_capacity == 0 => {
                invalid("the queue capacity must be at least 1".into())
            }
            Some(count @ 1..=MOST_THREADS) => Ok(count),
            Some(count) => {
                invalid(format!("there may be 1 to {MOST_THREADS} threads, not {count}"))
            }
            None => {
                Ok(std::thread::available_parallelism().map_or(1, |it| it.get().min(MOST_THREADS)))
            }
        }
    }
}

/// Stops a context, and no longer keeps it running.
struct Stop(Mutex<Option<Remote>>);

impl Wake for Stop {
    fn wake(self: Arc<Self>) {
        let remote = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        remote.into_iter().for_each(Remote::stop);
    }
}
