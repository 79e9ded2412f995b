//! The thread pool, for calls that may wait for a disk. Threads start only when there is work
//! that no idle one can take.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use rustix::io::Errno;

use crate::engine::{Bell, Mailbox};
use crate::sys::SysResult;
use crate::sys::call::{SystemCall, with_catchable_signals_blocked};
use crate::sys::identity::Identity;

const STACK_SIZE: usize = 128 << 10;

type Answer = (u32, SysResult<usize>);

/// A call whose memory the operation at `index` keeps valid until its answer is collected.
pub(super) struct Job {
    pub(super) index: u32,
    pub(super) call: SystemCall,
    pub(super) identity: Option<Arc<Identity>>,
    /// It holds a descriptor that nothing else will close.
    pub(super) must_run: bool,
}

impl Job {
    fn run(self) -> Answer {
        // SAFETY: the operation vouches for its plan, and is left alone until this answer.
        let call = || unsafe { self.call.make() };
        (self.index, self.identity.as_ref().map_or_else(call, |identity| identity.run(call)))
    }
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    running: usize,
    closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    work: Condvar,
    answers: Mailbox<Answer>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        let mut queue = self.lock();
        while !queue.closed {
            let Some(job) = queue.jobs.pop_front() else {
                queue = self.work.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            queue.running += 1;
            drop(queue);
            let answer = job.run();
            // Free before answering, or the next job would start a thread that is not needed.
            self.lock().running -= 1;
            let _ = self.answers.send(answer, |answer| answer);
            queue = self.lock();
        }
    }
}

#[derive(Default)]
pub(super) struct Workers {
    /// Jobs go over in a batch, at the next wait.
    staged: Vec<Job>,
    shared: Option<Arc<Shared>>,
    threads: Vec<JoinHandle<()>>,
    /// Newest first.
    answers: Vec<Answer>,
}

impl Workers {
    pub(super) fn stage(&mut self, job: Job) {
        self.staged.push(job);
    }

    #[inline]
    pub(super) fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Hands the staged jobs over. They fail only if there can be no thread at all.
    pub(super) fn dispatch(&mut self, bell: SysResult<Arc<Bell>>, most_threads: usize) {
        if let Err(errno) = bell.and_then(|bell| self.hire(bell, most_threads)) {
            let answer = |job: Job| if job.must_run { job.run() } else { (job.index, Err(errno)) };
            self.answers.extend(self.staged.drain(..).rev().map(answer));
        }
    }

    fn hire(&mut self, bell: Arc<Bell>, most_threads: usize) -> SysResult<()> {
        let new = || {
            Arc::new(Shared {
                queue: Mutex::default(),
                work: Condvar::new(),
                answers: Mailbox::new(bell),
            })
        };
        let shared = self.shared.get_or_insert_with(new);
        let queue = shared.lock();
        let wanted = most_threads.min(queue.running + queue.jobs.len() + self.staged.len());
        drop(queue);
        while self.threads.len() < wanted {
            let (builder, theirs) =
                (std::thread::Builder::new().name("tevring-worker".into()), shared.clone());
            // The thread inherits the mask, and keeps it.
            match with_catchable_signals_blocked(|| {
                builder.stack_size(STACK_SIZE).spawn(move || theirs.serve())
            }) {
                Ok(thread) => self.threads.push(thread),
                // Its own EAGAIN would be taken to mean "not ready".
                Err(_) if self.threads.is_empty() => return Err(Errno::NOMEM),
                Err(_) => break,
            }
        }
        let count = self.staged.len();
        shared.lock().jobs.extend(self.staged.drain(..));
        (0..count.min(self.threads.len())).for_each(|_| shared.work.notify_one());
        Ok(())
    }

    pub(super) fn run_staged_here(&mut self) {
        self.answers.extend(self.staged.drain(..).map(Job::run));
    }

    /// Takes back a job that has not begun.
    pub(super) fn withdraw(&mut self, index: u32) -> bool {
        if let Some(at) = self.staged.iter().position(|job| job.index == index) {
            self.staged.remove(at);
            return true;
        }
        let Some(mut queue) = self.shared.as_deref().map(Shared::lock) else { return false };
        queue
            .jobs
            .iter()
            .position(|job| job.index == index)
            .and_then(|at| queue.jobs.remove(at))
            .is_some()
    }

    #[inline(always)]
    pub(super) fn next_result(&mut self) -> Option<Answer> {
        self.answers.pop().or_else(|| {
            self.shared.as_ref().filter(|shared| shared.answers.has_mail())?;
            self.collect()
        })
    }

    #[inline(never)]
    fn collect(&mut self) -> Option<Answer> {
        self.shared.as_ref()?.answers.collect(&mut self.answers);
        self.answers.reverse();
        self.answers.pop()
    }

    /// Ends the threads, and waits for that unless one is stuck in a call.
    pub(super) fn dismiss(&mut self, wait: bool) {
        if let Some(shared) = self.shared.take() {
            shared.lock().closed = true;
            shared.work.notify_all();
        }
        self.threads.drain(..).filter(|_| wait).for_each(|thread| drop(thread.join()));
        self.answers.clear();
    }

    /// In a forked child the threads are gone, perhaps with the lock.
    pub(super) fn forget(&mut self) {
        std::mem::forget((self.shared.take(), std::mem::take(&mut self.threads)));
        self.staged.clear();
        self.answers.clear();
    }
}
