//! Threads for work that would hold up the loop. They are apart from the operations' pool, since
//! a closure may block for as long as it likes.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::join::Caught;
use super::{JoinError, JoinHandle, Owned};
use crate::callback::scheduler::Runnable;
use crate::engine::{ForkSafe, Generation, generation};
use crate::error::{Error, ErrorKind, Result};

const MOST_THREADS: usize = 64;
const IDLE_LIFE: Duration = Duration::from_secs(10);

/// A kind of work with threads of its own, so that it never waits behind another.
struct Kind {
    name: &'static str,
    most_threads: AtomicUsize,
    pool: ForkSafe<Option<(Generation, Arc<Pool>)>>,
}

static CLOSURES: Kind = Kind::new("tevring-blocking");
static LOOKUPS: Kind = Kind::new("tevring-lookup");

impl Kind {
    const fn new(name: &'static str) -> Self {
        Self { name, most_threads: AtomicUsize::new(MOST_THREADS), pool: ForkSafe::new(None) }
    }

    /// This process's. A parent's has no threads here, and may be locked, so it is left alone.
    fn pool(&'static self) -> Arc<Pool> {
        let new = || Arc::new(Pool { kind: self, state: Mutex::default(), work: Condvar::new() });
        self.pool.with(|pool| {
            std::mem::forget(pool.take_if(|(owner, _)| *owner != generation()));
            pool.get_or_insert_with(|| (generation(), new())).1.clone()
        })
    }

    fn spawn<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        // It finishes in one poll, so it is scheduled again only to be dropped.
        let builder = async_task::Builder::new().metadata(None);
        let (runnable, task) = builder.spawn(|_| Caught::new(async { work() }, ()), drop);
        match self.pool().add(runnable) {
            Ok(()) => JoinHandle::on_thread(task),
            Err(error) => JoinHandle::without_thread(error.raw_os_error().unwrap_or(libc::EAGAIN)),
        }
    }
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Runnable>,
    threads: usize,
    idle: usize,
}

struct Pool {
    kind: &'static Kind,
    state: Mutex<State>,
    work: Condvar,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn most_threads(&self) -> usize {
        self.kind.most_threads.load(Relaxed)
    }

    /// Starts up to `count` threads. Fails only if there can be no thread at all.
    fn grow(self: &Arc<Self>, state: &mut State, count: usize) -> io::Result<()> {
        for _ in 0..count.min(self.most_threads().saturating_sub(state.threads)) {
            let pool = self.clone();
            match std::thread::Builder::new()
                .name(self.kind.name.into())
                .spawn(move || pool.serve())
            {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn add(self: Arc<Self>, job: Runnable) -> io::Result<()> {
        let mut state = self.lock();
        if state.jobs.len() >= state.idle {
            self.grow(&mut state, 1)?;
        }
        state.jobs.push_back(job);
        self.work.notify_one();
        Ok(())
    }

    fn serve(&self) {
        let is_surplus = |state: &State| state.threads > self.most_threads();
        let mut state = self.lock();
        loop {
            state.idle += 1;
            let waited = self.work.wait_timeout_while(state, IDLE_LIFE, |state| {
                state.jobs.is_empty() && !is_surplus(state)
            });
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.idle -= 1;
            if is_surplus(&state) {
                // A job may have been meant for this thread.
                self.work.notify_one();
                break;
            }
            let Some(job) = state.jobs.pop_front() else { break };
            drop(state);
            job.run();
            state = self.lock();
        }
        state.threads -= 1;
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
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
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
    let pool = CLOSURES.pool();
    let mut state = pool.lock();
    CLOSURES.most_threads.store(count, Relaxed);
    let unserved = state.jobs.len().saturating_sub(state.idle);
    // Work that waits has a thread already, so this cannot fail.
    let _ = pool.grow(&mut state, unserved);
    pool.work.notify_all();
    Ok(())
}

/// Runs a name lookup on another thread, unless this is dropped before its turn.
pub(in crate::runtime) async fn look_up<T: Send + 'static>(
    lookup: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let mut job = Owned(None);
    job.0.insert(LOOKUPS.spawn(lookup)).await
}
