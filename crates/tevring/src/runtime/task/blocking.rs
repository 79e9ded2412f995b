//! Threads for work that would hold up the loop. They are apart from the operations' pool, since
//! a closure may block for as long as it likes.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_task::Runnable;

use super::JoinHandle;
use super::join::Caught;
use crate::engine::{ForkSafe, Generation, generation};

const MOST_THREADS: usize = 64;
const IDLE_LIFE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct State {
    jobs: VecDeque<Runnable>,
    threads: usize,
    idle: usize,
}

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    work: Condvar,
}

impl Pool {
    /// This process's. A parent's has no threads here, and may be locked, so it is left alone.
    fn get() -> Arc<Self> {
        static POOL: ForkSafe<Option<(Generation, Arc<Pool>)>> = ForkSafe::new(None);
        POOL.with(|pool| {
            std::mem::forget(pool.take_if(|(owner, _)| *owner != generation()));
            pool.get_or_insert_with(|| (generation(), Arc::default())).1.clone()
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails only if there can be no thread at all.
    fn add(self: Arc<Self>, job: Runnable) -> io::Result<()> {
        let mut state = self.lock();
        if state.jobs.len() >= state.idle && state.threads < MOST_THREADS {
            let (builder, pool) =
                (std::thread::Builder::new().name("tevring-blocking".into()), self.clone());
            match builder.spawn(move || pool.serve()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.jobs.push_back(job);
        self.work.notify_one();
        Ok(())
    }

    fn serve(&self) {
        let mut state = self.lock();
        loop {
            state.idle += 1;
            let waited =
                self.work.wait_timeout_while(state, IDLE_LIFE, |state| state.jobs.is_empty());
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.idle -= 1;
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
/// The process has up to 64 such threads, which start on need and leave after ten idle seconds.
/// Further work waits its turn; await the handles to keep that queue short.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    // It finishes in one poll, so it is scheduled again only to be dropped.
    let (runnable, task) = async_task::spawn(Caught::new(async { work() }, ()), drop);
    match Pool::get().add(runnable) {
        Ok(()) => JoinHandle::new(task),
        Err(error) => JoinHandle::without_thread(error.raw_os_error().unwrap_or(libc::EAGAIN)),
    }
}
