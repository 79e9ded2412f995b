//! Threads for work that would hold up the loop. They are apart from the operations' worker threads,
//! since a closure may block for as long as it likes.

use std::sync::Arc;
use std::time::Duration;

use super::abort::BlockingGuard;
use super::error::JoinError;
use super::join::{AbortOnDrop, CatchUnwind, JoinHandle};
use crate::callback::scheduler::Runnable;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::fork::{ForkSafe, Generation, generation};
use crate::sys::worker_threads::{Job, Settings, WorkerThreads};

const MOST_THREADS: usize = 64;
const IDLE_LIFE: Duration = Duration::from_secs(10);

type Threads = Arc<WorkerThreads<Option<Runnable>>>;

impl Job for Option<Runnable> {
    fn run(&mut self) -> Option<Duration> {
        self.take()?.run();
        None
    }
}

/// A kind of work with threads of its own, so that it never waits behind another.
struct Kind {
    settings: Settings,
    threads: ForkSafe<Option<(Generation, Threads)>>,
}

static CLOSURES: Kind = Kind::new("tevring-blocking");
static LOOKUPS: Kind = Kind::new("tevring-lookup");

impl Kind {
    const fn new(name: &'static str) -> Self {
        let settings =
            Settings { name, stack_size: None, blocks_signals: false, idle_life: Some(IDLE_LIFE) };
        Self { settings, threads: ForkSafe::new(None) }
    }

    /// This process's. Of a parent's, only the limit is kept.
    fn threads(&self) -> Threads {
        self.threads.with(|threads| {
            let inherited = threads.take_if(|(owner, _)| *owner != generation());
            let most =
                inherited.as_ref().map_or(MOST_THREADS, |(_, threads)| threads.most_threads());
            std::mem::forget(inherited);
            let start = || (generation(), WorkerThreads::new(self.settings, most));
            threads.get_or_insert_with(start).1.clone()
        })
    }

    fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        let guard = BlockingGuard::new();
        let state = guard.0.clone();
        // It finishes in one poll, so it is scheduled again only to be dropped.
        let builder = async_task::Builder::new().metadata(None);
        let (runnable, task) = builder.spawn(|_| CatchUnwind::new(async { work() }, guard), drop);
        match self.threads().submit(1, |queue| _ = queue.push(Some(runnable))) {
            Ok(()) => JoinHandle::on_thread(task, state),
            Err(error) => JoinHandle::without_thread(error.raw_os_error().unwrap_or(libc::EAGAIN)),
        }
    }
}

/// Runs `work` on another thread.
///
/// The process has up to 64 such threads, or [as many as it asks for](set_max_blocking_threads),
/// which start on need and leave after ten idle seconds. Further work waits its turn; await the
/// handles to keep that queue short.
///
/// A forked child has none of those threads, so there the handle of unfinished work says that it
/// was cancelled.
///
/// With the `tokio` feature, `work` can reach the caller's tokio runtime, if there is one.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    #[cfg(feature = "tokio")]
    let work = {
        let runtime = tokio::runtime::Handle::try_current().ok();
        move || {
            let _entered = runtime.as_ref().map(tokio::runtime::Handle::enter);
            work()
        }
    };
    CLOSURES.spawn(work)
}

/// Sets how many threads the process may have for [`spawn_blocking`]. The default is 64.
///
/// It applies at once, also to work that is waiting; surplus threads finish what they have begun.
/// Name lookups and [operations](crate::op) have threads of their own. Fails with
/// [`ErrorKind::InvalidInput`] for 0.
///
/// ```
/// tevring::task::set_max_blocking_threads(512)?;
/// assert!(tevring::task::set_max_blocking_threads(0).is_err());
/// # Ok::<(), tevring::Error>(())
/// ```
#[doc(alias = "max_blocking_threads")]
pub fn set_max_blocking_threads(count: usize) -> Result<()> {
    if count == 0 {
        let error = Error::new(ErrorKind::InvalidInput, "blocking work cannot run on 0 threads");
        return Err(error.advise("allow at least 1"));
    }
    CLOSURES.threads().set_most_threads(count);
    Ok(())
}

/// Runs a name lookup on another thread, unless this is dropped before its turn.
pub(in crate::runtime) async fn look_up<T: Send + 'static>(
    lookup: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let mut job = AbortOnDrop(None);
    job.0.insert(LOOKUPS.spawn(lookup)).await
}
