//! The context, and the jobs that are under way in it.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

use tevring::engine::{Generation, generation};
use tevring::op::Operation;
use tevring::{Builder, Context, Embedding, Pending, Requester};

/// How soon to try again when the kernel refuses to let the context run.
pub(crate) const RETRY: Duration = Duration::from_millis(50);

/// A count, or for an attribute its value.
pub(crate) enum Answer {
    Count(usize),
    Value(Vec<u8>),
}

/// Hears how a request ended. It must not call the runner.
pub(crate) type Report = Box<dyn FnOnce(io::Result<Answer>)>;

pub(crate) struct Runner {
    pub(crate) ctx: Context,
    embedding: Embedding,
    made_in: Generation,
    jobs: Rc<Cell<usize>>,
    /// Whom smbd is serving, and that identity once a job has needed it.
    user: RefCell<(User, Option<Rc<Requester>>)>,
}

/// The user, the group and the further groups.
type User = (u32, u32, Vec<u32>);

/// A request that has been handed off. It may take several operations, one after another.
pub(crate) struct Job {
    report: Cell<Option<Report>>,
    operation: RefCell<Option<Pending>>,
    is_stopped: Cell<bool>,
    /// Its later operations start while smbd may be serving someone else.
    requester: Rc<Requester>,
    /// The counts that it is in: the runner's, and its file's if it uses the caller's descriptor.
    counts: [Option<Rc<Cell<usize>>>; 2],
}

impl Job {
    pub(crate) fn submit<O: Operation>(
        self: &Rc<Self>,
        ctx: &Context,
        operation: O,
        then: impl FnOnce(Rc<Self>, &Context, O::Output) + 'static,
    ) {
        let this = self.clone();
        let pending = ctx.submit_as(&self.requester, operation, move |ctx, it| then(this, ctx, it));
        if self.is_stopped.get() {
            pending.cancel();
        }
        self.operation.replace(Some(pending));
    }

    pub(crate) fn finish(&self, result: io::Result<Answer>) {
        self.operation.take();
        self.counts.iter().flatten().for_each(|count| count.set(count.get() - 1));
        if let Some(report) = self.report.take() {
            report(result);
        }
    }

    fn is_running(&self) -> bool {
        self.operation.borrow().is_some()
    }
}

impl Runner {
    pub(crate) fn new(builder: &Builder) -> tevring::Result<Self> {
        let ctx = builder.build()?;
        tevring::engine::keep_room_for_buffers();
        let (jobs, user) = Default::default();
        Ok(Self { embedding: ctx.embed()?, ctx, made_in: generation(), jobs, user })
    }

    /// Says whose identity the thread has now, which is cheaper than asking the kernel.
    pub(crate) fn set_user(&self, uid: u32, gid: u32, groups: &[u32]) {
        let (last, requester) = &mut *self.user.borrow_mut();
        if (last.0, last.1, &last.2[..]) != (uid, gid, groups) {
            (*last, *requester) = ((uid, gid, groups.into()), None);
        }
    }

    /// Readable when [`Runner::run`] is due.
    pub(crate) fn descriptor(&self) -> RawFd {
        self.embedding.as_raw_fd()
    }

    /// False in a forked child, where the outer loop no longer watches it.
    pub(crate) fn is_usable(&self) -> bool {
        self.made_in == generation()
    }

    /// `file_jobs` counts the jobs that use a descriptor and memory of the caller's.
    pub(crate) fn new_job(&self, file_jobs: Option<&Rc<Cell<usize>>>, report: Report) -> Rc<Job> {
        let counts = [Some(self.jobs.clone()), file_jobs.cloned()];
        counts.iter().flatten().for_each(|count| count.set(count.get() + 1));
        let (operation, is_stopped) = Default::default();
        let requester = &mut self.user.borrow_mut().1;
        let requester = requester.get_or_insert_with(|| self.ctx.requester().into()).clone();
        Rc::new(Job { report: Cell::new(Some(report)), operation, is_stopped, requester, counts })
    }

    /// Starts what is queued, and reports what has ended. Returns how soon it must run again even
    /// if its descriptor stays quiet.
    pub(crate) fn run(&self) -> tevring::Result<Option<Duration>> {
        loop {
            match self.embedding.prepare()? {
                Some(Duration::ZERO) => _ = self.ctx.step()?,
                timeout => return Ok(timeout),
            }
            // The next job's start prepares the descriptor again.
            if self.jobs.get() == 0 {
                return Ok(None);
            }
        }
    }

    /// Ends a job, and returns once the kernel has let go of what it was lent.
    pub(crate) fn stop(&self, job: &Job) {
        job.is_stopped.set(true);
        job.operation.borrow().iter().for_each(Pending::cancel);
        if job.counts[1].is_some() {
            self.wait_while(|| job.is_running());
        }
    }

    /// There is no time limit, since the caller is about to free or close what the kernel is using.
    pub(crate) fn wait_while(&self, is_busy: impl Fn() -> bool) {
        if !self.is_usable() || !is_busy() {
            return;
        }
        while is_busy() {
            if self.ctx.run_once().is_err() {
                std::thread::sleep(RETRY);
            }
        }
        // Any other jobs need the descriptor to be prepared again.
        while self.run().is_err() && self.jobs.get() > 0 {
            std::thread::sleep(RETRY);
        }
    }
}
