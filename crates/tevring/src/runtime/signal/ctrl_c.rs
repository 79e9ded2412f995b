//! Waiting for `SIGINT` with a future that is made anew on each turn of a loop.
//!
//! Such a future cannot carry its place in the count of arrivals to the next one. So it leaves
//! that with its thread, under its task's waker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker, ready};

use super::signals::Signals;
use crate::callback::Signal;
use crate::engine::SignalReader;

/// Nothing says when a task has ended, so the oldest place makes room for a new one.
const MOST_PLACES: usize = 256;

/// The latest arrival that any call has reported.
static REPORTED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Holding a waker keeps a later task from getting its address.
    static PLACES: RefCell<VecDeque<(Waker, u64)>> = const { RefCell::new(VecDeque::new()) };
}

/// Waits for `SIGINT`. From the first call on, that signal no longer ends the process.
///
/// Every task that waits hears of it, on every thread. It may be called afresh on each turn of a
/// `select!` loop: a signal that comes between two of a task's calls ends the second. A task's
/// first call also ends for a signal that no call has reported yet. Several may count as one.
///
/// ```
/// tevring::block_on(async {
///     let interrupted = tevring::signal::ctrl_c();
///     let kill = format!("kill -INT {}", std::process::id());
///     std::process::Command::new("sh").args(["-c", &kill]).status()?;
///     interrupted.await
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[doc(alias = "SIGINT")]
pub fn ctrl_c() -> impl Future<Output = io::Result<()>> + Send + Sync + Unpin {
    // A `select!` may take another branch without polling this one, so this cannot wait for a poll.
    let place = REPORTED.load(Ordering::Relaxed);
    let mut reader = SignalReader::permanent(libc::SIGINT).ok();
    let mut waiter = Waiter { place, task: None, watch: None };
    poll_fn(move |cx| {
        let open = reader.map_or_else(|| SignalReader::permanent(libc::SIGINT), Ok)?;
        waiter.poll(reader.insert(open), cx)
    })
}

struct Waiter {
    /// The latest arrival that is no news to it.
    place: u64,
    task: Option<Waker>,
    /// Only wakes the task.
    watch: Option<Signals>,
}

impl Waiter {
    fn poll(&mut self, reader: &SignalReader, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.task.is_none() {
            self.place = take_place(cx.waker()).unwrap_or(self.place);
            self.task = Some(cx.waker().clone());
        }
        loop {
            // In this order, the watch sees whatever comes after the look at the count.
            let watch = match &self.watch {
                Some(watch) => watch,
                None => self.watch.insert(Signals::new(Signal::INT)?),
            };
            if let Some(latest) = reader.latest_after(self.place) {
                REPORTED.fetch_max(latest, Ordering::Relaxed);
                (self.place, self.watch) = (latest, None);
                self.leave_place();
                return Poll::Ready(Ok(()));
            }
            if ready!(watch.poll_while_watched(cx))?.is_none() {
                self.watch = None;
            }
        }
    }

    fn leave_place(&mut self) {
        let Some(task) = self.task.take() else { return };
        // The task may have had two calls at once.
        let place = self.place.max(take_place(&task).unwrap_or(0));
        let oldest = PLACES.try_with(|places| {
            let places = &mut *places.borrow_mut();
            places.push_back((task, place));
            (places.len() > MOST_PLACES).then(|| places.pop_front())
        });
        // Dropping a waker may drop a future of this kind, so nothing is borrowed by now.
        drop(oldest);
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.leave_place();
    }
}

/// Forgets the places that are left while it lives. A waker of tokio's keeps its runtime's
/// descriptors open.
#[cfg(feature = "tokio")]
pub(in crate::runtime) struct PlacesScope(VecDeque<(Waker, u64)>);

#[cfg(feature = "tokio")]
impl PlacesScope {
    pub(in crate::runtime) fn new() -> Self {
        Self(PLACES.try_with(RefCell::take).unwrap_or_default())
    }
}

#[cfg(feature = "tokio")]
impl Drop for PlacesScope {
    fn drop(&mut self) {
        drop(PLACES.try_with(|places| places.replace(std::mem::take(&mut self.0))));
    }
}

fn take_place(task: &Waker) -> Option<u64> {
    let found = PLACES.try_with(|places| {
        let places = &mut *places.borrow_mut();
        places.remove(places.iter().rposition(|(waker, _)| waker.data() == task.data())?)
    });
    Some(found.ok()??.1)
}
