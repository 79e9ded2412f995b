//! Waiting for many tasks at once.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::{fmt, panic};

use slab::Slab;

use super::abort::AbortHandle;
use super::blocking::spawn_blocking;
use super::error::JoinError;
use super::join::JoinHandle;
use super::spawning::spawn;
use crate::sys::fork::Process;

/// Tasks whose results are taken in the order in which they finish. Dropping it aborts them.
///
/// Adding or joining one costs the same however many there are. A finished task stays in the set
/// until it is joined, so a server calls [`try_join_next`](Self::try_join_next) as it goes.
///
/// ```
/// use tevring::task::JoinSet;
///
/// let sum = tevring::block_on(async {
///     let (mut squares, mut sum) = (JoinSet::new(), 0);
///     for n in 1..=3 {
///         squares.spawn(async move { n * n });
///     }
///     while let Some(square) = squares.join_next().await {
///         sum += square.unwrap();
///     }
///     sum
/// })?;
/// assert_eq!(sum, 14);
/// # Ok::<(), tevring::Error>(())
/// ```
pub struct JoinSet<T> {
    members: Slab<Member<T>>,
    news: Arc<SharedNews>,
    /// Whose `news` is. A fork may catch it locked by a thread that the child lacks.
    process: Process,
}

enum Member<T> {
    Running(JoinHandle<T>),
    // The mutex only makes it Sync, as a handle is.
    Finished(Mutex<Result<T, JoinError>>),
}

#[derive(Default)]
struct News {
    /// Members that may have finished. Each is woken once, at its end.
    keys: VecDeque<usize>,
    joiner: Option<Waker>,
}

#[derive(Default)]
struct SharedNews(Mutex<News>);

impl SharedNews {
    fn lock(&self) -> MutexGuard<'_, News> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, key: usize) {
        let mut news = self.lock();
        news.keys.push_back(key);
        let joiner = news.joiner.take();
        drop(news);
        joiner.into_iter().for_each(Waker::wake);
    }

    /// If there is none, `joiner` is woken by the next.
    fn take(&self, joiner: Option<&Waker>) -> Option<usize> {
        let mut news = self.lock();
        let key = news.keys.pop_front();
        if let (None, Some(joiner)) = (key, joiner) {
            let earlier = news.joiner.replace(joiner.clone());
            drop((news, earlier));
        }
        key
    }
}

struct MemberWaker(Arc<SharedNews>, usize);

impl Wake for MemberWaker {
    fn wake(self: Arc<Self>) {
        self.0.add(self.1);
    }
}

impl<T> JoinSet<T> {
    /// An empty set.
    pub fn new() -> Self {
        Self { members: Slab::new(), news: Arc::default(), process: Process::current() }
    }

    /// How many tasks have yet to be joined.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether all have been joined.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Adds a task as [`task::spawn`](super::spawn) does, and panics where that would.
    #[track_caller]
    pub fn spawn(&mut self, future: impl Future<Output = T> + 'static) -> AbortHandle
    where
        T: 'static,
    {
        self.insert(spawn(future))
    }

    /// The same as [`JoinSet::spawn`], since every task stays on its thread.
    #[track_caller]
    pub fn spawn_local(&mut self, future: impl Future<Output = T> + 'static) -> AbortHandle
    where
        T: 'static,
    {
        self.spawn(future)
    }

    /// Adds work for [another thread](super::spawn_blocking). Once begun, it cannot be aborted.
    pub fn spawn_blocking(&mut self, work: impl FnOnce() -> T + Send + 'static) -> AbortHandle
    where
        T: Send + 'static,
    {
        self.insert(spawn_blocking(work))
    }

    /// Waits for any task to finish. `None` if the set is empty. Dropping this loses no result.
    pub async fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        poll_fn(|cx| self.poll_join_next(cx)).await
    }

    /// [`JoinSet::join_next`], for a future written by hand.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        if self.is_empty() {
            return Poll::Ready(None);
        }
        self.take_finished(Some(cx.waker())).map_or(Poll::Pending, |it| Poll::Ready(Some(it)))
    }

    /// The result of a task that has finished already, if there is one.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        self.take_finished(None)
    }

    /// Waits for them all, and gives the results in the order in which they came.
    ///
    /// # Panics
    ///
    /// If a task panicked or was cancelled. The others are then aborted.
    pub async fn join_all(mut self) -> Vec<T> {
        let mut outputs = Vec::with_capacity(self.len());
        while let Some(result) = self.join_next().await {
            match result.map_err(JoinError::try_into_panic) {
                Ok(output) => outputs.push(output),
                Err(Ok(panic)) => panic::resume_unwind(panic),
                Err(Err(error)) => panic!("{error}"),
            }
        }
        outputs
    }

    /// [Aborts](AbortHandle::abort) every task. They stay in the set until they are joined.
    pub fn abort_all(&mut self) {
        for (_, member) in &self.members {
            if let Member::Running(handle) = member {
                handle.abort_handle().abort();
            }
        }
    }

    /// Aborts every task, and waits until they have gone. Results and panics are thrown away.
    pub async fn shutdown(&mut self) {
        self.abort_all();
        while self.join_next().await.is_some() {}
    }

    /// Empties the set, and lets its tasks run on.
    pub fn detach_all(&mut self) {
        self.members.clear();
        self.replace_news();
    }

    fn insert(&mut self, handle: JoinHandle<T>) -> AbortHandle {
        self.notice_fork();
        let abort = handle.abort_handle();
        let key = self.members.insert(Member::Running(handle));
        if let Some(result) = self.poll_member(key) {
            self.members[key] = Member::Finished(Mutex::new(result));
            self.news.add(key);
        }
        abort
    }

    fn poll_member(&mut self, key: usize) -> Option<Result<T, JoinError>> {
        let Member::Running(handle) = &mut self.members[key] else { return None };
        let waker = (!handle.is_finished())
            .then(|| Waker::from(Arc::new(MemberWaker(self.news.clone(), key))));
        let mut cx = Context::from_waker(waker.as_ref().unwrap_or(Waker::noop()));
        let Poll::Ready(result) = Pin::new(handle).poll(&mut cx) else { return None };
        Some(result)
    }

    fn take_finished(&mut self, joiner: Option<&Waker>) -> Option<Result<T, JoinError>> {
        self.notice_fork();
        loop {
            let key = self.news.take(joiner)?;
            match self.members.get(key) {
                Some(Member::Running(_)) => {
                    let Some(result) = self.poll_member(key) else { continue };
                    self.members.remove(key);
                    return Some(result);
                }
                Some(Member::Finished(_)) => {
                    let Member::Finished(result) = self.members.remove(key) else { continue };
                    return Some(result.into_inner().unwrap_or_else(PoisonError::into_inner));
                }
                None => {}
            }
        }
    }

    /// In a child, blocking work ends without a wake, so every member is asked again.
    fn notice_fork(&mut self) {
        if !self.process.is_current() {
            self.replace_news();
            self.news.lock().keys.extend(self.members.iter().map(|(key, _)| key));
        }
    }

    fn replace_news(&mut self) {
        let earlier = std::mem::take(&mut self.news);
        if !std::mem::replace(&mut self.process, Process::current()).is_current() {
            std::mem::forget(earlier);
        }
    }
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        for member in self.members.drain() {
            if let Member::Running(handle) = member {
                handle.abort();
            }
        }
    }
}

// A result is never pinned.
impl<T> Unpin for JoinSet<T> {}

impl<T> Default for JoinSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Spawns each future.
impl<F: Future + 'static> Extend<F> for JoinSet<F::Output> {
    fn extend<I: IntoIterator<Item = F>>(&mut self, futures: I) {
        futures.into_iter().for_each(|future| drop(self.spawn(future)));
    }
}

/// Spawns each future.
impl<F: Future + 'static> FromIterator<F> for JoinSet<F::Output> {
    fn from_iter<I: IntoIterator<Item = F>>(futures: I) -> Self {
        let mut set = Self::new();
        set.extend(futures);
        set
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinSet").field("len", &self.len()).finish()
    }
}
