//! The thread pool, for calls that may wait for a disk. Threads start only when there is work
//! that no idle one can take.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::clock::Nanos;
use crate::engine::{Mailbox, Notifier};
use crate::op::open::longer_pause;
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
    /// If it is to be made again after `ENXIO`, how much later.
    pub(super) pause: Option<Nanos>,
}

impl Job {
    fn run(&self) -> Answer {
        // SAFETY: the operation vouches for its plan, and is left alone until this answer.
        let call = || unsafe { self.call.make() };
        (self.index, self.identity.as_ref().map_or_else(call, |identity| identity.run(call)))
    }
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// Those to be made again, by when and by their index.
    paused: BTreeMap<(Instant, u32), Job>,
    /// The index of each that is running, and whether it may still be made again.
    running: Vec<(u32, bool)>,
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
            let until_retry = queue.resume_paused();
            let Some(job) = queue.jobs.pop_front() else {
                queue = match until_retry {
                    Some(span) => {
                        self.work
                            .wait_timeout(queue, span)
                            .unwrap_or_else(PoisonError::into_inner)
                            .0
                    }
                    None => self.work.wait(queue).unwrap_or_else(PoisonError::into_inner),
                };
                continue;
            };
            if until_retry.is_some() {
                // Another thread must see to those, in case this call takes long.
                self.work.notify_one();
            }
            queue.running.push((job.index, true));
            drop(queue);
            let answer = job.run();
            // Free before answering, or the next job would start a thread that is not needed.
            let is_over = self.lock().end(job, answer);
            if is_over {
                let _ = self.answers.send(answer, |answer| answer);
            }
            queue = self.lock();
        }
    }
}

impl Queue {
    /// Queues the paused jobs that are due, and returns how long it is until the next.
    fn resume_paused(&mut self) -> Option<Duration> {
        loop {
            let first = self.paused.first_entry()?;
            match first.key().0.checked_duration_since(Instant::now()) {
                None => self.jobs.push_back(first.remove()),
                left => return left,
            }
        }
    }

    /// Returns false if the job is to be made again.
    fn end(&mut self, job: Job, (index, result): Answer) -> bool {
        let at = self.running.iter().position(|&(running, _)| running == index);
        let may_repeat = at.is_some_and(|at| self.running.swap_remove(at).1);
        let Some(pause) = job.pause.filter(|_| may_repeat && result == Err(Errno::NXIO)) else {
            return true;
        };
        let due = Instant::now() + Duration::from_nanos(pause as u64);
        self.paused.insert((due, index), Job { pause: Some(longer_pause(pause)), ..job });
        false
    }

    fn withdraw(&mut self, index: u32) -> bool {
        if let Some(at) = self.jobs.iter().position(|job| job.index == index) {
            return self.jobs.remove(at).is_some();
        }
        self.running.iter_mut().filter(|job| job.0 == index).for_each(|job| job.1 = false);
        let paused = self.paused.keys().find(|key| key.1 == index).copied();
        paused.is_some_and(|key| self.paused.remove(&key).is_some())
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
    pub(super) fn dispatch(&mut self, notifier: SysResult<Arc<Notifier>>, most_threads: usize) {
        if let Err(errno) = notifier.and_then(|notifier| self.hire(notifier, most_threads)) {
            let answer = |job: Job| if job.must_run { job.run() } else { (job.index, Err(errno)) };
            self.answers.extend(self.staged.drain(..).rev().map(answer));
        }
    }

    fn hire(&mut self, notifier: Arc<Notifier>, most_threads: usize) -> SysResult<()> {
        let new = || {
            Arc::new(Shared {
                queue: Mutex::default(),
                work: Condvar::new(),
                answers: Mailbox::new(notifier),
            })
        };
        let shared = self.shared.get_or_insert_with(new);
        let queue = shared.lock();
        let wanted = most_threads.min(
            queue.running.len()
                + queue.jobs.len()
                + usize::from(!queue.paused.is_empty())
                + self.staged.len(),
        );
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
        self.answers.extend(self.staged.drain(..).map(|job| job.run()));
    }

    /// Takes back a job that has not begun.
    pub(super) fn withdraw(&mut self, index: u32) -> bool {
        if let Some(at) = self.staged.iter().position(|job| job.index == index) {
            self.staged.remove(at);
            return true;
        }
        self.shared.as_ref().is_some_and(|shared| shared.lock().withdraw(index))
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
        self.shared.as_ref()?.answers.collect(usize::MAX, &mut self.answers);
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
