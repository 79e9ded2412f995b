//! Worker threads, which start only when there is work that no idle one can take.
//!
//! A forked child has none of the threads, and may find the lock held, so it must forget them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use super::affinity::unpinning;
use super::call::with_catchable_signals_blocked;
use super::job_queue::{JobId, JobQueue};

pub(crate) trait Job: Sized + Send + 'static {
    /// Does the work. If it is to be done again, returns how much later.
    fn run(&mut self) -> Option<Duration>;

    /// Hands over the result. The thread counts as free by now, or the job that this leads to
    /// would start one that is not needed.
    fn finish(self) {}
}

/// What the threads are like.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) name: &'static str,
    pub(crate) stack_size: Option<usize>,
    pub(crate) blocks_signals: bool,
    /// How long one stays with nothing to do. If `None`, until they are closed.
    pub(crate) idle_life: Option<Duration>,
}

pub(crate) struct WorkerThreads<J> {
    settings: Settings,
    /// Changed only under the lock, but a forked child may read it.
    most_threads: AtomicUsize,
    state: Mutex<State<J>>,
    work: Condvar,
}

struct State<J> {
    queued: JobQueue<J>,
    /// One for each busy thread, and whether it may still be run again.
    running: Vec<(JobId, bool)>,
    /// Those to be run again, and when.
    paused: BTreeMap<JobId, (Instant, J)>,
    due: BTreeSet<(Instant, JobId)>,
    /// Whether the last job to start had been paused. The two kinds take turns.
    resumed_last: bool,
    threads: usize,
    /// The threads that stay until they are closed.
    handles: Vec<JoinHandle<()>>,
    closed: bool,
}

impl<J> State<J> {
    fn next_job(&mut self) -> Option<(JobId, J)> {
        let may_resume = !self.resumed_last || self.queued.len() == 0;
        let due = self.due.first().filter(|(when, _)| may_resume && *when <= Instant::now());
        self.resumed_last = due.is_some();
        match due {
            Some(&(_, id)) => Some((id, self.take_paused(id)?)),
            None => self.queued.pop(),
        }
    }

    fn take_paused(&mut self, id: JobId) -> Option<J> {
        let (when, job) = self.paused.remove(&id)?;
        self.due.remove(&(when, id));
        Some(job)
    }

    /// Frees the job's thread, and gives the job back unless it is to be run again.
    fn end(&mut self, id: JobId, job: J, pause: Option<Duration>) -> Option<J> {
        let at = self.running.iter().position(|&(running, _)| running == id);
        let may_repeat = at.is_some_and(|at| self.running.swap_remove(at).1);
        let Some(pause) = pause.filter(|_| may_repeat) else { return Some(job) };
        let when = Instant::now() + pause;
        self.paused.insert(id, (when, job));
        self.due.insert((when, id));
        None
    }
}

impl<J: Job> WorkerThreads<J> {
    pub(crate) fn new(settings: Settings, most_threads: usize) -> Arc<Self> {
        let state = Mutex::new(State {
            queued: JobQueue::default(),
            running: Vec::new(),
            paused: BTreeMap::new(),
            due: BTreeSet::new(),
            resumed_last: false,
            threads: 0,
            handles: Vec::new(),
            closed: false,
        });
        Arc::new(Self { settings, most_threads: most_threads.into(), state, work: Condvar::new() })
    }

    fn lock(&self) -> MutexGuard<'_, State<J>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn most_threads(&self) -> usize {
        self.most_threads.load(Relaxed)
    }

    /// Applies at once, also to jobs that are waiting. Surplus threads finish what they have begun.
    pub(crate) fn set_most_threads(self: &Arc<Self>, count: usize) {
        let mut state = self.lock();
        self.most_threads.store(count, Relaxed);
        // A job that waits has a thread already, so this cannot fail.
        let _ = self.grow(&mut state, 0);
        self.work.notify_all();
    }

    /// Has `add` queue `count` jobs. Fails, without calling it, only if there can be no thread at all.
    pub(crate) fn submit(
        self: &Arc<Self>,
        count: usize,
        add: impl FnOnce(&mut JobQueue<J>),
    ) -> io::Result<()> {
        let mut state = self.lock();
        self.grow(&mut state, count)?;
        add(&mut state.queued);
        let wanted = count.min(state.threads);
        drop(state);
        (0..wanted).for_each(|_| self.work.notify_one());
        Ok(())
    }

    /// Starts threads for the jobs that there are, and for `coming` more.
    fn grow(self: &Arc<Self>, state: &mut State<J>, coming: usize) -> io::Result<()> {
        let jobs = state.running.len() + state.queued.len() + state.paused.len().min(1) + coming;
        while state.threads < jobs.min(self.most_threads()) {
            match self.start_thread() {
                Ok(handle) if self.settings.idle_life.is_none() => state.handles.push(handle),
                Ok(_detached) => {}
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => break,
            }
            state.threads += 1;
        }
        Ok(())
    }

    fn start_thread(self: &Arc<Self>) -> io::Result<JoinHandle<()>> {
        let (workers, mut builder) = (self.clone(), Builder::new().name(self.settings.name.into()));
        if let Some(size) = self.settings.stack_size {
            builder = builder.stack_size(size);
        }
        let unpin = unpinning();
        let spawn = || {
            builder.spawn(move || {
                unpin();
                workers.serve();
            })
        };
        // The thread inherits the mask, and keeps it.
        if self.settings.blocks_signals { with_catchable_signals_blocked(spawn) } else { spawn() }
    }

    fn serve(&self) {
        let (mut state, mut idle_too_long) = (self.lock(), false);
        while !state.closed && state.threads <= self.most_threads() {
            let Some((id, mut job)) = state.next_job() else {
                if idle_too_long {
                    break;
                }
                (state, idle_too_long) = self.wait(state);
                continue;
            };
            if !state.due.is_empty() {
                // Another thread must see to those, in case this job takes long.
                self.work.notify_one();
            }
            state.running.push((id, true));
            drop(state);
            let pause = job.run();
            let finished = self.lock().end(id, job, pause);
            finished.into_iter().for_each(J::finish);
            (state, idle_too_long) = (self.lock(), false);
        }
        state.threads -= 1;
        // A job may have been meant for this thread.
        if state.queued.len() > 0 {
            self.work.notify_one();
        }
    }

    /// Sleeps until there may be work, and says whether the thread's idle life ran out instead.
    fn wait<'a>(&self, state: MutexGuard<'a, State<J>>) -> (MutexGuard<'a, State<J>>, bool) {
        let until_due =
            state.due.first().map(|due| due.0.saturating_duration_since(Instant::now()));
        let Some(span) = until_due.or(self.settings.idle_life) else {
            return (self.work.wait(state).unwrap_or_else(PoisonError::into_inner), false);
        };
        let (state, waited) =
            self.work.wait_timeout(state, span).unwrap_or_else(PoisonError::into_inner);
        (state, waited.timed_out() && until_due.is_none())
    }

    /// Takes back a job that is not running. One that is will not be run again.
    pub(crate) fn withdraw(&self, id: JobId) -> Option<J> {
        let mut state = self.lock();
        let job = state.queued.remove(id).or_else(|| state.take_paused(id));
        if job.is_none() {
            state.running.iter_mut().filter(|job| job.0 == id).for_each(|job| job.1 = false);
        }
        job
    }

    /// Ends the threads, each after the job that it is running, and may `wait` for that.
    pub(crate) fn close(&self, wait: bool) {
        let mut state = self.lock();
        state.closed = true;
        let handles = std::mem::take(&mut state.handles);
        drop(state);
        self.work.notify_all();
        handles.into_iter().filter(|_| wait).for_each(|thread| drop(thread.join()));
    }
}
