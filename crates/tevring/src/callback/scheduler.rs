//! Tasks that are ready to be polled. Each poll is one pass, and they take turns with I/O.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Wake, Waker};
use std::thread::{self, ThreadId};

use slab::Slab;

use super::task_states::{TaskKey, TaskStates};
use crate::clock::{NEVER, Nanos};
use crate::error::Result;
use crate::monitor::Origin;
use crate::sys::fork::{ForkSafe, Generation, generation};
use crate::sys::mailbox::Mailbox;
use crate::sys::notifier::Notifier;
use crate::sys::thread_bound::{StrayListener, drop_strays, listen_for_strays};

/// How many times the queue is served between two looks at I/O. A few lets a task that another
/// woke add its operations to the same submission.
pub(crate) const SWEEPS_PER_WAIT: u8 = 4;

/// While there is no descriptor to spare for a notifier, wakes from other threads are looked for this often.
const LONGEST_WAIT_WITHOUT_NOTIFIER: Nanos = 10_000_000;

/// Where a task goes when it is woken; blocking work has nowhere. If the scheduling function held
/// this instead, async-task would count a reference up and down around every wake.
/// With it is where the task came from, unless it is one of our own.
pub(crate) type Metadata = Option<(Arc<RemoteQueue>, Option<Origin>)>;
pub(crate) type Runnable = async_task::Runnable<Metadata>;
pub(crate) type Task<T> = async_task::Task<T, Metadata>;

/// The part of a context's queue that any thread may use. No queue holds a task more than once.
pub(crate) struct RemoteQueue {
    thread: ThreadId,
    /// Its place in that thread's [`QUEUES`].
    key: usize,
    /// Its key in [`OPEN`], which no other ever has.
    id: u64,
    mailbox: Mailbox<Runnable>,
    states: TaskStates,
    is_cleared: AtomicBool,
}

impl RemoteQueue {
    /// Has the context run `work` in the turn of a task, unless it has been cleared.
    fn send(&self, work: impl FnOnce() + Send + 'static) {
        let builder = async_task::Builder::new().metadata(None);
        let (runnable, task) = builder.spawn(|_| async { work() }, drop);
        task.detach();
        let _ = self.mailbox.send(runnable, |runnable| runnable);
    }

    /// The rest of the queue, if this is its thread.
    fn local(self: &Arc<Self>) -> Option<Rc<Queue>> {
        let find = |queues: &RefCell<Slab<(Arc<Self>, Rc<Queue>)>>| {
            Some(queues.borrow().get(self.key).filter(|it| Arc::ptr_eq(&it.0, self))?.1.clone())
        };
        QUEUES.try_with(find).ok()?
    }
}

/// Has the context drop what other threads have sent home.
impl Wake for RemoteQueue {
    fn wake(self: Arc<Self>) {
        self.send(drop_strays);
    }
}

/// Every context's queue, for a [`TaskId`] that has gone to another thread.
static OPEN: ForkSafe<BTreeMap<u64, Arc<RemoteQueue>>> = ForkSafe::new(BTreeMap::new());

/// Names a task without counting a reference, which every spawn would pay for.
#[derive(Clone, Copy)]
pub(crate) struct TaskId {
    queue: u64,
    key: TaskKey,
}

impl TaskId {
    /// `None` if its context has been cleared.
    pub(crate) fn find(self) -> Option<TaskRef> {
        // Most threads have one context, and so need no lock.
        let nearby = QUEUES.try_with(|queues| {
            let queues = queues.borrow();
            (0..4)
                .find_map(|key| Some(queues.get(key).filter(|it| it.0.id == self.queue)?.0.clone()))
        });
        let remote = nearby.ok().flatten().or_else(|| OPEN.with(|it| it.get(&self.queue).cloned()));
        Some(TaskRef { remote: remote?, key: self.key })
    }
}

/// Lets any thread abort a task.
#[derive(Clone)]
pub(crate) struct TaskRef {
    remote: Arc<RemoteQueue>,
    key: TaskKey,
}

impl TaskRef {
    pub(crate) fn has_ended(&self) -> bool {
        self.remote.states.has_ended(self.key) || self.remote.is_cleared.load(Ordering::Acquire)
    }

    /// Wakes the task, whose [`Registration`] then says that it is aborted.
    pub(crate) fn abort(&self) {
        if self.remote.states.claim_abort(self.key) && !self.abort_here() {
            let this = self.clone();
            self.remote.send(move || _ = this.abort_here());
        }
    }

    /// False on another thread than the task's.
    fn abort_here(&self) -> bool {
        let Some(queue) = self.remote.local() else { return false };
        let task = queue.tasks.borrow().get(self.key.index as usize).cloned();
        if let Some(task) = task.filter(|_| !self.has_ended()) {
            queue.aborted.borrow_mut().insert(self.key.index);
            queue.any_aborted.set(true);
            task.wake();
        }
        true
    }
}

thread_local! {
    /// The queues of this thread's contexts, which a waker on this thread can reach without a lock.
    static QUEUES: RefCell<Slab<(Arc<RemoteQueue>, Rc<Queue>)>> = const { RefCell::new(Slab::new()) };
}

#[inline]
fn schedule(runnable: Runnable) {
    let mut runnable = Some(runnable);
    let _ = QUEUES.try_with(|queues| {
        let (queues, remote) = (queues.borrow(), &runnable.as_ref()?.metadata().as_ref()?.0);
        let (_, queue) = queues.get(remote.key).filter(|(ours, _)| Arc::ptr_eq(ours, remote))?;
        runnable.take().map(|runnable| queue.push(runnable))
    });
    if let Some(runnable) = runnable {
        schedule_remotely(runnable);
    }
}

#[cold]
fn schedule_remotely(runnable: Runnable) {
    // A clone, since the task may run and be freed as soon as it is sent.
    let Some((remote, _)) = runnable.metadata().clone() else { return };
    let refused = remote.mailbox.send(runnable, |runnable| runnable);
    // A task's future may be dropped only on its own thread.
    if refused.is_err() && thread::current().id() != remote.thread {
        std::mem::forget(refused);
    }
}

#[derive(Default)]
struct Queue {
    ready: RefCell<VecDeque<Runnable>>,
    left_in_sweep: Cell<usize>,
    sweeps: Cell<u8>,
    /// A way to reach each live task, so that they can all be dropped.
    tasks: RefCell<Slab<Waker>>,
    /// Those of them that are to be dropped in place of their next poll.
    aborted: RefCell<BTreeSet<u32>>,
    any_aborted: Cell<bool>,
    /// How often the context has been cleared. A task from before has no place in `tasks`.
    epoch: Cell<u32>,
    /// Made by the first spawn of each epoch.
    remote: RefCell<Option<Arc<RemoteQueue>>>,
    strays: Cell<Option<StrayListener>>,
    notifier: RefCell<Option<Arc<Notifier>>>,
    /// Wakes another loop, while that sleeps on our behalf and may run code that wakes a task.
    outer_loop: Cell<Option<Waker>>,
    process: Cell<Generation>,
}

impl Queue {
    #[inline(always)]
    fn push(&self, runnable: Runnable) {
        self.ready.borrow_mut().push_back(runnable);
        if let Some(outer_loop) = self.outer_loop.take() {
            wake_outer_loop(outer_loop);
        }
    }

    #[cold]
    fn open(self: &Rc<Self>) -> Arc<RemoteQueue> {
        // A thread that is exiting has no list, and its own wakes go through the mailbox.
        let key = QUEUES.try_with(|queues| queues.borrow().vacant_key()).unwrap_or(usize::MAX);
        let (thread, mailbox) = (thread::current().id(), Mailbox::inheritable());
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (states, is_cleared) = Default::default();
        let remote = Arc::new(RemoteQueue { thread, key, id, mailbox, states, is_cleared });
        OPEN.with(|open| open.insert(id, remote.clone()));
        let _ =
            QUEUES.try_with(|queues| queues.borrow_mut().insert((remote.clone(), self.clone())));
        self.process.set(generation());
        self.strays.set(Some(listen_for_strays(remote.clone().into())));
        remote
    }

    /// Gets a notifier for this process. False if there can be none for now.
    #[cold]
    fn renew_notifier(&self, remote: &RemoteQueue, new: Result<Arc<Notifier>>) -> bool {
        if self.process.replace(generation()) != generation() {
            // A task may be waiting for a thread that the child lacks, and must find out.
            self.tasks.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
        }
        let Ok(notifier) = new else { return false };
        remote.mailbox.set_notifier(notifier.clone());
        self.notifier.replace(Some(notifier));
        true
    }

    #[cold]
    fn forget_abort(&self, key: u32) {
        let mut aborted = self.aborted.borrow_mut();
        aborted.remove(&key);
        self.any_aborted.set(!aborted.is_empty());
    }

    /// Takes in what other threads have woken, and returns how many tasks are ready.
    #[inline(always)]
    fn collect(&self) -> usize {
        let mut ready = self.ready.borrow_mut();
        if let Some(remote) = self.remote.borrow().as_ref().filter(|it| it.mailbox.has_mail()) {
            remote.mailbox.collect(usize::MAX, &mut *ready);
        }
        ready.len()
    }
}

#[cold]
fn wake_outer_loop(outer_loop: Waker) {
    outer_loop.wake();
}

/// Counts a task as live until this is dropped.
pub(crate) struct Registration {
    queue: Rc<Queue>,
    key: u32,
    epoch: u32,
}

impl Registration {
    #[inline(always)]
    pub(crate) fn is_aborted(&self) -> bool {
        self.queue.any_aborted.get() && self.is_among_aborted()
    }

    #[cold]
    fn is_among_aborted(&self) -> bool {
        self.epoch == self.queue.epoch.get() && self.queue.aborted.borrow().contains(&self.key)
    }
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        if self.epoch == self.queue.epoch.get() {
            self.queue.remote.borrow().iter().for_each(|remote| remote.states.end(self.key));
            if self.queue.any_aborted.get() {
                self.queue.forget_abort(self.key);
            }
            let waker = self.queue.tasks.borrow_mut().try_remove(self.key as usize);
            drop(waker);
        }
    }
}

/// A context's tasks. Until it has had one, every question costs one load.
#[derive(Default)]
pub(crate) struct Scheduler(OnceCell<Rc<Queue>>);

impl Scheduler {
    /// Queues the future that `wrap` makes, which must keep the registration until it is done.
    #[inline]
    pub(crate) fn spawn<F: Future + 'static>(
        &self,
        origin: Option<Origin>,
        wrap: impl FnOnce(Registration) -> F,
    ) -> (Task<F::Output>, TaskId) {
        let queue = self.0.get_or_init(Rc::default);
        let remote = queue.remote.borrow_mut().get_or_insert_with(|| queue.open()).clone();
        let key = queue.tasks.borrow().vacant_key() as u32;
        let id = TaskId { queue: remote.id, key: remote.states.begin(key) };
        let future = wrap(Registration { queue: queue.clone(), key, epoch: queue.epoch.get() });
        let builder = async_task::Builder::new().metadata(Some((remote, origin)));
        let (runnable, task) = builder.spawn_local(|_| future, schedule);
        queue.tasks.borrow_mut().insert(runnable.waker());
        queue.push(runnable);
        (task, id)
    }

    /// Whether a task that has been aborted is yet to be dropped. It searches the ready tasks.
    pub(crate) fn has_aborted(&self) -> bool {
        let Some(queue) = self.0.get() else { return false };
        queue.collect();
        // One without metadata is a message from another thread, and may be an abort.
        let is_abort = |task: &Runnable| task.is_cancelled() || task.metadata().is_none();
        queue.any_aborted.get() || queue.ready.borrow().iter().any(is_abort)
    }

    /// The next task to poll, unless I/O is due a look first.
    #[inline(always)]
    pub(super) fn next(&self) -> Option<Runnable> {
        let queue = self.0.get()?;
        let mut left = queue.left_in_sweep.get();
        if left == 0 {
            left = queue.collect();
            if left == 0 || queue.sweeps.get() == SWEEPS_PER_WAIT {
                return None;
            }
            queue.sweeps.set(queue.sweeps.get() + 1);
        }
        queue.left_in_sweep.set(left - 1);
        queue.ready.borrow_mut().pop_front()
    }

    /// The next task to poll, in a turn that an event has given up to it.
    #[inline(always)]
    pub(super) fn next_out_of_turn(&self) -> Option<Runnable> {
        let queue = self.0.get()?;
        queue.left_in_sweep.set(queue.left_in_sweep.get().saturating_sub(1));
        queue.ready.borrow_mut().pop_front()
    }

    #[inline]
    pub(super) fn has_runnable(&self) -> bool {
        self.0.get().is_some_and(|queue| !queue.ready.borrow().is_empty())
    }

    #[inline(always)]
    pub(super) fn has_tasks(&self) -> bool {
        self.0.get().is_some_and(|queue| !queue.tasks.borrow().is_empty())
    }

    pub(super) fn task_count(&self) -> usize {
        self.0.get().map_or(0, |queue| queue.tasks.borrow().len())
    }

    /// Makes sure that a wake from another thread ends the coming wait, or one from this thread
    /// too if the wait is an `outer` loop's. Returns how long the wait may last.
    #[inline(always)]
    pub(super) fn prepare_to_wait(
        &self,
        outer: bool,
        new_notifier: impl FnOnce() -> Result<Arc<Notifier>>,
    ) -> Nanos {
        let Some(queue) = self.0.get() else { return NEVER };
        let mut has_notifier = queue.notifier.borrow().as_ref().is_some_and(|it| it.is_ours());
        if !has_notifier {
            let Some(remote) = queue.remote.borrow().clone() else { return NEVER };
            has_notifier = queue.renew_notifier(&remote, new_notifier());
        }
        if outer {
            queue.outer_loop.set(queue.notifier.borrow().clone().map(Waker::from));
        }
        queue.sweeps.set(0);
        match queue.collect() {
            0 if has_notifier => NEVER,
            0 => LONGEST_WAIT_WITHOUT_NOTIFIER,
            _ => 0,
        }
    }

    /// Has the next task that this thread wakes or spawns wake `outer_loop`.
    #[cfg(feature = "tokio")]
    pub(super) fn set_outer_loop(&self, outer_loop: Option<Waker>) {
        let queue = self.0.get_or_init(Rc::default);
        // Even with no task of its own, the context must hear of what other threads send home.
        queue.remote.borrow_mut().get_or_insert_with(|| queue.open());
        queue.outer_loop.set(outer_loop);
    }

    /// Drops a task that was polled and aborted just now, rather than spend a pass on it.
    ///
    /// Only what has been woken since that poll is behind it, and so is searched.
    pub(crate) fn withdraw(&self, task: &Waker) {
        let Some(queue) = self.0.get() else { return };
        queue.collect();
        let mut ready = queue.ready.borrow_mut();
        let position = ready.iter().rposition(|runnable| runnable.waker().will_wake(task));
        let runnable = position.and_then(|position| ready.remove(position));
        queue.left_in_sweep.set(queue.left_in_sweep.get().min(ready.len()));
        drop(ready);
        drop(runnable);
    }

    /// Drops every task. One that is being polled goes when that returns.
    pub(crate) fn clear(&self) {
        let Some(queue) = self.0.get() else { return };
        let Some(remote) = queue.remote.take() else { return };
        queue.epoch.set(queue.epoch.get().wrapping_add(1));
        queue.aborted.take();
        queue.any_aborted.set(false);
        queue.tasks.take().into_iter().for_each(|(_, task)| task.wake());
        let _ = QUEUES.try_with(|queues| queues.borrow_mut().try_remove(remote.key));
        queue.left_in_sweep.set(0);
        queue.sweeps.set(0);
        drop((queue.notifier.take(), queue.outer_loop.take(), queue.strays.take()));
        drop_strays();
        // Last, since a destructor may spawn.
        drop((remote.mailbox.close(), queue.ready.take()));
        remote.is_cleared.store(true, Ordering::Release);
        drop(OPEN.with(|open| open.remove(&remote.id)));
    }
}
