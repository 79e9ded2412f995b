//! Aborting a task without giving up its handle.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::callback::current;
use crate::callback::scheduler::{Registration, TaskRef};
use crate::sys::fork::{Generation, generation};

/// Aborts a task from any thread, and leaves its [`JoinHandle`](super::JoinHandle) to be awaited.
///
/// Dropping it does nothing to the task.
///
/// ```
/// use tevring::{net::TcpListener, task};
///
/// tevring::block_on(async {
///     let listener = TcpListener::bind("127.0.0.1:0").await?;
///     let address = listener.local_addr()?;
///     let server = task::spawn(async move { listener.accept().await });
///     server.abort_handle().abort();
///     assert!(server.await.unwrap_err().is_cancelled());
///     std::net::TcpListener::bind(address)
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct AbortHandle(pub(super) Target);

#[derive(Clone)]
pub(super) enum Target {
    Task(TaskRef),
    Blocking(Arc<BlockingState>),
    Ended,
}

impl AbortHandle {
    /// Has the task dropped in place of its next poll. Its handle then says that it was cancelled,
    /// by when the sockets that it owned are closed.
    ///
    /// A task that finishes first keeps its result, and so does blocking work that has begun.
    pub fn abort(&self) {
        match &self.0 {
            Target::Task(task) => task.abort(),
            Target::Blocking(state) => state.is_aborted.store(true, Release),
            Target::Ended => {}
        }
    }

    /// Whether the task has finished or been dropped.
    pub fn is_finished(&self) -> bool {
        match &self.0 {
            Target::Task(task) => task.has_ended(),
            Target::Blocking(state) => state.has_ended.load(Acquire) || !state.is_ours(),
            Target::Ended => true,
        }
    }
}

// Its state is a few atomic words, which no panic leaves half changed.
impl std::panic::UnwindSafe for AbortHandle {}
impl std::panic::RefUnwindSafe for AbortHandle {}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AbortHandle").field("finished", &self.is_finished()).finish()
    }
}

/// What lives exactly as long as a task's future, and knows whether that is still wanted.
pub(super) trait Guard {
    fn is_aborted(&self) -> bool;
}

impl Guard for () {
    fn is_aborted(&self) -> bool {
        false
    }
}

impl Guard for Registration {
    #[inline(always)]
    fn is_aborted(&self) -> bool {
        Registration::is_aborted(self)
    }
}

pub(super) struct BlockingState {
    is_aborted: AtomicBool,
    has_ended: AtomicBool,
    process: Generation,
}

impl BlockingState {
    /// False if a fork has left its thread behind.
    pub(super) fn is_ours(&self) -> bool {
        self.process == generation()
    }
}

pub(super) struct BlockingGuard(pub(super) Arc<BlockingState>);

impl BlockingGuard {
    pub(super) fn new() -> Self {
        let (is_aborted, has_ended) = Default::default();
        Self(Arc::new(BlockingState { is_aborted, has_ended, process: generation() }))
    }
}

impl Guard for BlockingGuard {
    fn is_aborted(&self) -> bool {
        self.0.is_aborted.load(Acquire)
    }
}

impl Drop for BlockingGuard {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Release);
    }
}

/// Has the ring let go of the sockets of a task that was dropped just now.
#[cold]
pub(super) fn close_sockets() {
    current::with(crate::Context::collect_abandoned);
}
