//! Starting the cores' threads together, and gathering what became of them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::io::Errno;

use super::handle::{Core, Shared};
use super::latch::Latch;
use crate::callback::{Builder, Context};
use crate::error::Error;
use crate::sys::affinity::Pinned;

/// What one core ended with.
pub(super) type Outcome<T, E> = thread::Result<Result<T, E>>;

/// One run of a launcher.
pub(super) struct Launch<T, E> {
    shared: Arc<Shared>,
    progress: Mutex<Progress<T, E>>,
    /// Signalled when every core has its context, or one has failed.
    start: Condvar,
    all_finished: Arc<Latch>,
}

struct Progress<T, E> {
    unready: usize,
    unfinished: usize,
    /// `Some` once that core has finished, with its output if it succeeded.
    cores: Vec<Option<Option<T>>>,
    first_error: Option<E>,
    first_panic: Option<Box<dyn Any + Send>>,
}

impl<T, E> Progress<T, E> {
    fn has_failed(&self) -> bool {
        self.first_error.is_some() || self.first_panic.is_some()
    }
}

impl<T: Send, E: From<Error> + Send> Launch<T, E> {
    pub(super) fn new(shared: Shared) -> Self {
        let count = shared.queues.len();
        let progress = Mutex::new(Progress {
            unready: count,
            unfinished: count,
            cores: (0..count).map(|_| None).collect(),
            first_error: None,
            first_panic: None,
        });
        Self {
            shared: shared.into(),
            progress,
            start: Condvar::new(),
            all_finished: Arc::default(),
        }
    }

    /// Runs `body` on each core. It must report to [`Launch::finish`] unless it fails.
    pub(super) fn run(
        self,
        builder: &Builder,
        body: impl Fn(&Self, &Context, Core) -> Result<(), E> + Sync,
    ) -> Result<Vec<T>, E> {
        thread::scope(|scope| {
            let (this, body) = (&self, &body);
            let start = |index| {
                let thread = thread::Builder::new().name(format!("tevring-core-{index}"));
                let started =
                    thread.spawn_scoped(scope, move || this.run_core(index, builder, body));
                started.map_err(|error| {
                    let errno = Errno::from_io_error(&error).unwrap_or(Errno::AGAIN);
                    this.finish(index, Ok(Err(Error::os("cannot start a thread", errno).into())));
                })
            };
            let threads =
                Vec::from_iter((1..self.shared.queues.len()).map_while(|it| start(it).ok()));
            // This thread is a core too, so that a lone one has the descriptor table to itself.
            self.run_core(0, builder, body);
            // Unlike the scope, this also waits for their thread-locals' destructors.
            threads.into_iter().for_each(|thread| drop(thread.join()));
        });
        let progress = self.progress.into_inner().unwrap_or_else(PoisonError::into_inner);
        if let Some(panic) = progress.first_panic {
            resume_unwind(panic);
        }
        progress.first_error.map_or(Ok(()), Err)?;
        Ok(progress.cores.into_iter().flatten().flatten().collect())
    }

    fn run_core(
        &self,
        index: usize,
        builder: &Builder,
        body: impl Fn(&Self, &Context, Core) -> Result<(), E>,
    ) {
        let core = Core { index, shared: self.shared.clone() };
        self.report_failure(index, || {
            let pin = |cpu| {
                Pinned::to(cpu).map_err(|it| Error::os(format!("cannot pin to CPU {cpu}"), it))
            };
            // First, so that the context's memory is near that CPU.
            let _pinned = core.cpu().map(pin).transpose()?;
            let ctx = builder.build()?;
            if self.all_are_ready() {
                // Before the context is dropped, which may wait for the other cores.
                self.report_failure(index, || body(self, &ctx, core));
            }
            Ok(())
        });
    }

    fn report_failure(&self, index: usize, work: impl FnOnce() -> Result<(), E>) {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.finish(index, Ok(Err(error))),
            Err(panic) => self.finish(index, Err(panic)),
        }
    }

    fn progress(&self) -> MutexGuard<'_, Progress<T, E>> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the other cores. False if one could not start.
    fn all_are_ready(&self) -> bool {
        let mut progress = self.progress();
        progress.unready -= 1;
        if progress.unready == 0 {
            self.start.notify_all();
        }
        let waited = self.start.wait_while(progress, |it| it.unready > 0 && !it.has_failed());
        waited.unwrap_or_else(PoisonError::into_inner).unready == 0
    }

    /// Notes how a core ended. One that succeeded may yet fail, while it serves the others.
    pub(super) fn finish(&self, index: usize, outcome: Outcome<T, E>) {
        let has_failed = !matches!(outcome, Ok(Ok(_)));
        let mut progress = self.progress();
        if progress.cores[index].is_none() {
            progress.cores[index] = Some(None);
            progress.unfinished -= 1;
        }
        let mut surplus = None;
        match outcome {
            Ok(Ok(output)) => progress.cores[index] = Some(Some(output)),
            Ok(Err(error)) if progress.first_error.is_none() => progress.first_error = Some(error),
            Err(panic) if progress.first_panic.is_none() => progress.first_panic = Some(panic),
            later => surplus = Some(later),
        }
        let is_last = progress.unfinished == 0;
        drop(progress);
        if has_failed {
            self.shared.queues[index].close();
            self.start.notify_all();
        }
        if has_failed || is_last {
            self.shared.shutdown.request();
        }
        if is_last {
            self.all_finished.set();
        }
        drop(surplus);
    }

    pub(super) async fn all_finished(&self) {
        self.all_finished.wait().await;
    }
}
