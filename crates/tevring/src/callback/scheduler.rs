//! Tasks that are ready to be polled. Each poll is one pass, and they take turns with I/O.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::thread::{self, ThreadId};

use async_task::Runnable;
use slab::Slab;

use crate::engine::{ForkSafe, Generation, NEVER, Nanos, Notifier, generation};
use crate::error::Result;

/// How many times the queue is served between two looks at I/O. A few lets a task that another
/// woke add its operations to the same submission.
pub(crate) const SWEEPS_PER_WAIT: u8 = 4;

/// While there is no descriptor to spare for a notifier, wakes from other threads are looked for this often.
const LONGEST_WAIT_WITHOUT_NOTIFIER: Nanos = 10_000_000;

#[derive(Default)]
struct Arrivals {
    runnables: Vec<Runnable>,
    notifier: Option<Arc<Notifier>>,
    closed: bool,
}

/// Where a waker sends its task. No queue here holds a task more than once.
pub(crate) struct Address {
    thread: ThreadId,
    from_other_threads: ForkSafe<Arrivals>,
    has_arrivals: AtomicBool,
}

thread_local! {
    /// The queues of this thread's contexts, which a waker on this thread can reach without a lock.
    static QUEUES: RefCell<Vec<Rc<Queue>>> = const { RefCell::new(Vec::new()) };
}

impl Address {
    #[inline]
    pub(crate) fn deliver(&self, runnable: Runnable) {
        let mut runnable = Some(runnable);
        let _ = QUEUES.try_with(|queues| {
            if let Some(queue) =
                queues.borrow().iter().find(|queue| std::ptr::eq(&*queue.address, self))
            {
                queue.ready.borrow_mut().extend(runnable.take());
                queue.outer_loop.take().inspect(|notifier| notifier.notify());
            }
        });
        runnable.into_iter().for_each(|runnable| self.deliver_from_afar(runnable));
    }

    #[cold]
    fn deliver_from_afar(&self, runnable: Runnable) {
        let refused = self.from_other_threads.with(|arrivals| {
            if arrivals.closed {
                return Some(runnable);
            }
            arrivals.runnables.push(runnable);
            self.has_arrivals.store(true, Ordering::Release);
            arrivals.notifier.iter().for_each(|notifier| notifier.notify());
            None
        });
        // A task's future may be dropped only on its own thread.
        if refused.is_some() && thread::current().id() != self.thread {
            std::mem::forget(refused);
        }
    }
}

pub(crate) struct Queue {
    pub(crate) address: Arc<Address>,
    ready: RefCell<VecDeque<Runnable>>,
    /// A way to reach each live task, so that they can all be dropped.
    tasks: RefCell<Slab<Option<Waker>>>,
    left_in_sweep: Cell<usize>,
    sweeps: Cell<u8>,
    notifier: RefCell<Option<Arc<Notifier>>>,
    /// The notifier, while another loop sleeps on our behalf and may run code that wakes a task.
    outer_loop: Cell<Option<Arc<Notifier>>>,
    process: Cell<Generation>,
}

impl Queue {
    /// Counts a new task until the result is dropped.
    pub(crate) fn enrol(self: &Rc<Self>) -> Enrolment {
        Enrolment { queue: Rc::downgrade(self), key: self.tasks.borrow_mut().insert(None) }
    }

    /// Queues an enrolled task for the first time.
    pub(crate) fn start(&self, key: usize, runnable: Runnable) {
        self.tasks.borrow_mut()[key] = Some(runnable.waker());
        runnable.schedule();
    }

    fn wake_all(&self) {
        let wakers: Vec<_> =
            self.tasks.borrow().iter().filter_map(|(_, waker)| waker.clone()).collect();
        wakers.into_iter().for_each(Waker::wake);
    }

    /// In a forked child, a task may be waiting for a thread that is not there, and must find out.
    #[cold]
    fn notice_fork(&self) {
        if self.process.replace(generation()) != generation() {
            self.wake_all();
        }
    }

    #[cold]
    fn hang(&self, notifier: Arc<Notifier>) {
        self.notifier.replace(Some(notifier.clone()));
        drop(self.address.from_other_threads.with(|arrivals| arrivals.notifier.replace(notifier)));
    }

    #[inline]
    fn collect(&self) {
        if self.address.has_arrivals.load(Ordering::Acquire) {
            self.address.from_other_threads.with(|arrivals| {
                self.address.has_arrivals.store(false, Ordering::Relaxed);
                self.ready.borrow_mut().extend(arrivals.runnables.drain(..));
            });
        }
    }

    #[inline]
    fn next(&self) -> Option<Runnable> {
        if self.left_in_sweep.get() == 0 {
            self.collect();
            let ready = self.ready.borrow().len();
            if ready == 0 || self.sweeps.get() == SWEEPS_PER_WAIT {
                return None;
            }
            self.sweeps.set(self.sweeps.get() + 1);
            self.left_in_sweep.set(ready);
        }
        self.left_in_sweep.set(self.left_in_sweep.get() - 1);
        self.ready.borrow_mut().pop_front()
    }
}

/// A live task's place among its context's.
pub(crate) struct Enrolment {
    queue: Weak<Queue>,
    pub(crate) key: usize,
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        drop(self.queue.upgrade().and_then(|queue| queue.tasks.borrow_mut().try_remove(self.key)));
    }
}

/// A context's tasks, if it has had any.
#[derive(Default)]
pub(crate) struct Scheduler(RefCell<Option<Rc<Queue>>>);

impl Scheduler {
    pub(crate) fn queue(&self) -> Rc<Queue> {
        let new = || {
            let from_other_threads = ForkSafe::new(Arrivals::default());
            let queue = Rc::new(Queue {
                address: Arc::new(Address {
                    thread: thread::current().id(),
                    from_other_threads,
                    has_arrivals: AtomicBool::new(false),
                }),
                ready: RefCell::default(),
                tasks: RefCell::default(),
                left_in_sweep: Cell::new(0),
                sweeps: Cell::new(0),
                notifier: RefCell::new(None),
                outer_loop: Cell::new(None),
                process: Cell::new(generation()),
            });
            let _ = QUEUES.try_with(|queues| queues.borrow_mut().push(queue.clone()));
            queue
        };
        self.0.borrow_mut().get_or_insert_with(new).clone()
    }

    /// The next task to poll, unless I/O is due a look first.
    #[inline(always)]
    pub(super) fn next(&self) -> Option<Runnable> {
        self.0.borrow().as_ref()?.next()
    }

    /// The next task to poll, in a turn that an event has given up to it.
    #[inline(always)]
    pub(super) fn next_out_of_turn(&self) -> Option<Runnable> {
        let queue = self.0.borrow();
        let queue = queue.as_deref()?;
        queue.left_in_sweep.set(queue.left_in_sweep.get().saturating_sub(1));
        queue.ready.borrow_mut().pop_front()
    }

    #[inline]
    pub(super) fn has_runnable(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|queue| !queue.ready.borrow().is_empty())
    }

    #[inline(always)]
    pub(super) fn has_tasks(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|queue| !queue.tasks.borrow().is_empty())
    }

    /// Makes sure that a wake from another thread ends the coming wait, or one from this thread
    /// too if the wait is an `outer` loop's. Returns how long the wait may last.
    #[inline(always)]
    pub(super) fn prepare_to_wait(
        &self,
        outer: bool,
        new_notifier: impl FnOnce() -> Result<Arc<Notifier>>,
    ) -> Nanos {
        let queue = self.0.borrow();
        let Some(queue) = queue.as_deref() else { return NEVER };
        let mut has_notifier =
            queue.notifier.borrow().as_ref().is_some_and(|notifier| notifier.is_ours());
        if !has_notifier {
            queue.notice_fork();
            has_notifier = new_notifier().map(|notifier| queue.hang(notifier)).is_ok();
        }
        if outer {
            queue.outer_loop.set(queue.notifier.borrow().clone());
        }
        queue.sweeps.set(0);
        queue.collect();
        match queue.ready.borrow().is_empty() {
            false => 0,
            true if has_notifier => NEVER,
            true => LONGEST_WAIT_WITHOUT_NOTIFIER,
        }
    }

    /// Drops an aborted task now, rather than spend a pass on it.
    pub(crate) fn withdraw(&self, task: &Waker) {
        let Some(queue) = self.0.borrow().clone() else { return };
        queue.collect();
        let position =
            queue.ready.borrow().iter().rposition(|runnable| runnable.waker().will_wake(task));
        let runnable = position.and_then(|position| queue.ready.borrow_mut().remove(position));
        queue.left_in_sweep.set(queue.left_in_sweep.get().min(queue.ready.borrow().len()));
        drop(runnable);
    }

    /// Drops every task. One that is being polled goes when that returns.
    pub(super) fn clear(&self) {
        let Some(queue) = self.0.take() else { return };
        queue.wake_all();
        let _ = QUEUES
            .try_with(|queues| queues.borrow_mut().retain(|other| !Rc::ptr_eq(other, &queue)));
        let closed = Arrivals { closed: true, ..Arrivals::default() };
        drop((
            queue.address.from_other_threads.with(|arrivals| std::mem::replace(arrivals, closed)),
            queue.ready.take(),
        ));
    }
}
