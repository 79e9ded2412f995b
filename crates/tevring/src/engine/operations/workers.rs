//! A context's threads, for calls that may wait for a disk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use rustix::io::Errno;

use crate::clock::Nanos;
use crate::op::open::longer_pause;
use crate::op::plan::Function;
use crate::sys::SysResult;
use crate::sys::call::SystemCall;
use crate::sys::identity::Identity;
use crate::sys::job_queue::{JobId, JobQueue};
use crate::sys::mailbox::Mailbox;
use crate::sys::notifier::Notifier;
use crate::sys::worker_threads::{self, Settings, WorkerThreads};

const SETTINGS: Settings = Settings {
    name: "tevring-worker",
    stack_size: Some(128 << 10),
    blocks_signals: true,
    idle_life: None,
};

type Answer = (u32, SysResult<usize>);

pub(super) enum Work {
    Call(SystemCall),
    Function(Function),
    Sequence(Arc<Sequence>),
}

/// The calls of several links of a chain, each with the result after which the next follows.
#[derive(Default)]
pub(super) struct Sequence {
    pub(super) calls: Vec<(SystemCall, usize)>,
    is_stopped: AtomicBool,
    /// How many have been followed by another.
    passed: AtomicUsize,
}

impl Sequence {
    /// Gives the result of the last call that it makes.
    ///
    /// # Safety
    ///
    /// As for each call.
    unsafe fn make(&self) -> SysResult<usize> {
        let mut result = Ok(0);
        for (passed, &(call, expected)) in self.calls.iter().enumerate() {
            self.passed.store(passed, SeqCst);
            // SAFETY: the caller vouches for it.
            result = unsafe { call.make() };
            if result != Ok(expected) || self.is_stopped.load(SeqCst) {
                break;
            }
        }
        result
    }

    /// The results that came before the last.
    pub(super) fn earlier_results(&self) -> impl Iterator<Item = usize> {
        self.calls[..self.passed.load(SeqCst)].iter().map(|&(_, expected)| expected)
    }
}

/// Work whose memory the operation at `index` keeps valid until its answer is collected.
pub(super) struct Job {
    pub(super) index: u32,
    pub(super) work: Work,
    pub(super) identity: Option<Arc<Identity>>,
    /// A worker need not check that it still has the identity that it last took.
    pub(super) identity_lasts: bool,
    /// It holds a descriptor that nothing else will close.
    pub(super) must_run: bool,
    /// If it is to be made again after `ENXIO`, how much later.
    pub(super) pause: Option<Nanos>,
}

impl Job {
    fn call(&self, on_worker: bool) -> SysResult<usize> {
        // SAFETY: the operation vouches for its plan, and is left alone until the answer.
        let call = || unsafe {
            match &self.work {
                Work::Call(call) => call.make(),
                Work::Function(Function(run, argument)) => run(*argument),
                Work::Sequence(sequence) => sequence.make(),
            }
        };
        match &self.identity {
            Some(identity) if on_worker && self.identity_lasts => identity.run_and_stay(call),
            Some(identity) => identity.run(call),
            None => call(),
        }
    }
}

/// A job that the threads have been given.
struct Dispatched {
    job: Job,
    result: SysResult<usize>,
    answers: Arc<Mailbox<Answer>>,
}

impl worker_threads::Job for Dispatched {
    fn run(&mut self) -> Option<Duration> {
        self.result = self.job.call(true);
        let pause = self.job.pause.filter(|_| self.result == Err(Errno::NXIO))?;
        self.job.pause = Some(longer_pause(pause));
        Some(Duration::from_nanos(pause as u64))
    }

    fn finish(self) {
        let _ = self.answers.send((self.job.index, self.result), |answer| answer);
    }
}

struct Threads {
    workers: Arc<WorkerThreads<Dispatched>>,
    answers: Arc<Mailbox<Answer>>,
}

#[derive(Clone, Copy)]
enum Place {
    Staged(JobId),
    Dispatched(JobId),
}

#[derive(Default)]
pub(super) struct Workers {
    /// Jobs go over in a batch, at the next wait.
    staged: JobQueue<Job>,
    /// Where each operation's latest job went, by its index.
    places: Vec<Option<Place>>,
    /// The sequences among those jobs, likewise.
    pub(super) sequences: BTreeMap<u32, Arc<Sequence>>,
    threads: Option<Threads>,
    /// Newest first.
    answers: Vec<Answer>,
    /// Why the last batch found no thread, if it did not.
    pub(super) failure: Option<Errno>,
}

impl Workers {
    pub(super) fn stage(&mut self, job: Job) {
        if let Work::Sequence(sequence) = &job.work {
            self.sequences.insert(job.index, sequence.clone());
        }
        let index = job.index as usize;
        self.places.resize(self.places.len().max(index + 1), None);
        self.places[index] = Some(Place::Staged(self.staged.push(job)));
    }

    #[inline]
    pub(super) fn has_staged(&self) -> bool {
        self.staged.len() > 0
    }

    #[inline]
    pub(super) fn is_in_use(&self) -> bool {
        self.threads.is_some() || !self.answers.is_empty()
    }

    /// Hands the staged jobs over. They fail only if there can be no thread at all.
    pub(super) fn dispatch(&mut self, notifier: SysResult<Arc<Notifier>>, most_threads: usize) {
        if let Err(errno) = notifier.and_then(|notifier| self.submit(notifier, most_threads)) {
            self.answer_staged(|job| if job.must_run { job.call(false) } else { Err(errno) });
        }
    }

    fn submit(&mut self, notifier: Arc<Notifier>, most_threads: usize) -> SysResult<()> {
        let Threads { workers, answers } = self.threads.get_or_insert_with(|| Threads {
            workers: WorkerThreads::new(SETTINGS, most_threads),
            answers: Arc::new(Mailbox::new(notifier)),
        });
        let submitted = workers.submit(self.staged.len(), |queue| {
            while let Some((_, job)) = self.staged.pop() {
                let place = &mut self.places[job.index as usize];
                let job = Dispatched { job, result: Ok(0), answers: answers.clone() };
                *place = Some(Place::Dispatched(queue.push(job)));
            }
        });
        self.failure = submitted.as_ref().err().and_then(Errno::from_io_error);
        // Its own EAGAIN would be taken to mean "not ready".
        submitted.map_err(|_| Errno::NOMEM)
    }

    pub(super) fn run_staged_here(&mut self) {
        self.answer_staged(|job| job.call(false));
    }

    fn answer_staged(&mut self, result: impl Fn(&Job) -> SysResult<usize>) {
        let earlier = self.answers.len();
        while let Some((_, job)) = self.staged.pop() {
            self.answers.push((job.index, result(&job)));
        }
        self.answers[earlier..].reverse();
    }

    /// Takes back a job that has not begun. A sequence that has begun makes no further call.
    pub(super) fn withdraw(&mut self, index: u32) -> bool {
        self.sequences.get(&index).inspect(|sequence| sequence.is_stopped.store(true, SeqCst));
        let is_withdrawn = match (self.places.get(index as usize), &self.threads) {
            (Some(&Some(Place::Staged(id))), _) => self.staged.remove(id).is_some(),
            (Some(&Some(Place::Dispatched(id))), Some(it)) => it.workers.withdraw(id).is_some(),
            _ => false,
        };
        is_withdrawn.then(|| self.sequences.remove(&index)).is_some()
    }

    #[inline(always)]
    pub(super) fn next_result(&mut self) -> Option<Answer> {
        self.answers.pop().or_else(|| {
            self.threads.as_ref().filter(|threads| threads.answers.has_mail())?;
            self.collect()
        })
    }

    #[inline(never)]
    fn collect(&mut self) -> Option<Answer> {
        self.threads.as_ref()?.answers.collect(usize::MAX, &mut self.answers);
        self.answers.reverse();
        self.answers.pop()
    }

    /// Ends the threads, and waits for that unless one is stuck in a call.
    pub(super) fn dismiss(&mut self, wait: bool) {
        self.threads.take().inspect(|threads| threads.workers.close(wait));
        *self = Self::default();
    }

    /// In a forked child the threads are gone, perhaps with the lock.
    pub(super) fn forget(&mut self) {
        std::mem::forget(self.threads.take());
        *self = Self::default();
    }
}
