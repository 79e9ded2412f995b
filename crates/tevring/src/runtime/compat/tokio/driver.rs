//! The task of tokio's that runs our context. tokio does the waiting for both.

use std::convert::Infallible;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Wake, Waker};

use tokio::task::coop::has_budget_remaining;

use super::edges::{Alarm, Edges, failure};
use crate::callback::{Context, Embedding, current};
use crate::error::Result;
use crate::runtime::task::yield_now;
use crate::sys::thread_bound::ThreadBound;

/// How many of our handlers and tasks run before tokio's get a turn.
const LONGEST_TURN: usize = 256;

/// How often tokio must run out of tasks before the clock moves on. Each time it looks at its
/// sockets, and nothing tells us whether that woke a task.
const IDLE_ROUNDS: u8 = 16;

/// Tells the driver of a context with a replaced clock that tokio is about to sleep.
#[derive(Default)]
pub(super) struct Idleness(Mutex<(u8, Option<Waker>)>);

impl Idleness {
    pub(super) fn note(&self) {
        let (times, driver) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(driver) = driver.take() {
            *times += 1;
            driver.wake();
        }
    }

    fn end(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (0, None);
    }

    /// Whether the clock may move on.
    fn has_lasted(&self, driver: &Waker) -> bool {
        let (times, waiting) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_lasted = *times >= IDLE_ROUNDS;
        // Still there if something else has woken the driver.
        if waiting.take().is_some() || has_lasted {
            *times = 0;
        }
        *waiting = (!has_lasted).then(|| driver.clone());
        has_lasted
    }
}

/// Wakes the future of `block_on`, and lets the driver see that it has.
pub(super) struct MainWaker {
    pub(super) tokios: Waker,
    pub(super) is_woken: AtomicBool,
}

impl Wake for MainWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Relaxed);
        self.tokios.wake_by_ref();
    }
}

pub(super) struct Driver {
    events: Edges,
    alarm: Alarm,
    embedding: ThreadBound<Embedding>,
    idleness: Option<Arc<Idleness>>,
    main: Arc<MainWaker>,
    is_asleep: bool,
    /// This turn is for news that ended a sleep.
    has_slept: bool,
}

impl Driver {
    pub(super) fn new(
        ctx: &Context,
        idleness: Option<Arc<Idleness>>,
        main: Arc<MainWaker>,
    ) -> Result<Self> {
        let embedding = ctx.embed_edge_triggered()?;
        let fd = embedding.as_fd().try_clone_to_owned();
        let events = Edges::new(fd.map_err(|error| failure("embedding in tokio", &error))?)?;
        Ok(Self {
            events,
            alarm: Alarm::new()?,
            embedding: ThreadBound::new(embedding),
            idleness,
            main,
            is_asleep: false,
            has_slept: false,
        })
    }

    pub(super) async fn run(mut self) -> Result<Infallible> {
        loop {
            poll_fn(|cx| current::with(|ctx| self.poll_turn(ctx, cx)).unwrap_or(Poll::Pending))
                .await?;
            // Either goes behind the tasks that the turn has woken. tokio's also lets it look at
            // its sockets, which it has just done if we slept, and poll the future of `block_on`.
            if std::mem::take(&mut self.has_slept) && !self.main.is_woken.load(Relaxed) {
                yield_now().await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Waits until the context has something to do, and gives it a turn.
    fn poll_turn(&mut self, ctx: &Context, cx: &mut std::task::Context<'_>) -> Poll<Result<()>> {
        ctx.set_driver(None);
        self.has_slept = self.events.take(cx)? & std::mem::take(&mut self.is_asleep);
        let embedding = self.embedding.get().expect("a current-thread runtime's tasks stay on it");
        let timeout = embedding.prepare()?;
        let may_skip = |idleness: &Idleness| idleness.has_lasted(cx.waker()) && ctx.skip_time();
        if timeout
            .is_none_or(|gap| !gap.is_zero() && !self.idleness.as_deref().is_some_and(may_skip))
        {
            timeout.map(|timeout| self.alarm.set(cx, timeout)).transpose()?;
            ctx.set_driver(Some(cx.waker()));
            self.is_asleep = true;
            return Poll::Pending;
        }
        ctx.set_driver(None);
        self.idleness.iter().for_each(|idleness| idleness.end());
        let mut left = LONGEST_TURN;
        Poll::Ready(ctx.take_turn(|| {
            left -= 1;
            left > 0 && has_budget_remaining()
        }))
    }
}
