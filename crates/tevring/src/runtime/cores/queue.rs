//! Where work for a core waits to be started.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use crate::sys::fork::Process;

/// How many jobs are started before the core's other tasks get a turn.
const JOBS_PER_TURN: usize = 16;

/// It runs none of the user's code, but spawns that. Dropping it tells its sender.
pub(super) type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum WhenFull {
    Wait,
    Refuse,
}

/// On cache lines of its own, so that the traffic of one core does not slow another's.
#[repr(align(128))]
pub(super) struct Queue {
    state: Mutex<State>,
    capacity: usize,
    process: Process,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Those that found no room, by their turn. Each is here only while its sender waits.
    waiting: BTreeMap<u64, Job>,
    next_turn: u64,
    server: Option<Waker>,
    is_closed: bool,
}

/// The queue had no room.
pub(super) struct Full;

/// Takes a job back when it is dropped, unless that has found room by then.
pub(super) struct Turn<'a>(&'a Queue, u64);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _dropped_unlocked = self.0.lock().and_then(|mut state| state.waiting.remove(&self.1));
    }
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { state: Mutex::default(), capacity, process: Process::current() }
    }

    /// `None` if it is closed, as it is in a forked child.
    fn lock(&self) -> Option<MutexGuard<'_, State>> {
        let lock = || self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.process.is_current().then(lock).filter(|state| !state.is_closed)
    }

    /// A closed queue drops the job.
    pub(super) fn push(&self, job: Job, when_full: WhenFull) -> Result<Option<Turn<'_>>, Full> {
        let Some(mut state) = self.lock() else { return Ok(None) };
        if state.jobs.len() < self.capacity {
            state.jobs.push_back(job);
            let server = state.server.take();
            drop(state);
            server.into_iter().for_each(Waker::wake);
            return Ok(None);
        }
        if when_full == WhenFull::Refuse {
            return Err(Full);
        }
        let turn = state.next_turn;
        state.next_turn += 1;
        state.waiting.insert(turn, job);
        Ok(Some(Turn(self, turn)))
    }

    /// If there is none, `server` is woken by the next.
    fn pop(&self, server: &Waker) -> Option<Job> {
        let state = &mut *self.lock()?;
        state.jobs.extend(state.waiting.pop_first().map(|(_, job)| job));
        let job = state.jobs.pop_front();
        state.server = job.is_none().then(|| server.clone());
        job
    }

    /// Drops the jobs that it has, and any that come.
    pub(super) fn close(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let _dropped_unlocked = self.lock().map(|mut state| std::mem::replace(&mut *state, closed));
    }

    /// Starts jobs for ever. The queue closes when this is dropped, as by clearing the context.
    pub(super) fn serve(self: Arc<Self>) -> impl Future<Output = ()> {
        struct Server(Arc<Queue>);
        impl Drop for Server {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let server = Server(self);
        poll_fn(move |cx| {
            let Server(queue) = &server;
            for _ in 0..JOBS_PER_TURN {
                let Some(job) = queue.pop(cx.waker()) else { return Poll::Pending };
                job();
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }
}
