//! Counting the arrivals of one signal.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use crate::callback::{Awaited, Signal};
use crate::engine::SignalReader;
use crate::runtime::with_current;
use crate::sys::thread_bound::ThreadBound;

/// The arrivals of one signal. It is caught for as long as this lives, even past its context.
///
/// ```
/// use tevring::signal::{Signal, Signals};
///
/// tevring::block_on(async {
///     let children = Signals::new(Signal::CHLD)?;
///     std::process::Command::new("true").status()?;
///     assert_eq!(children.recv().await, 1);
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Signals {
    signal: Signal,
    state: ThreadBound<State>,
}

struct State {
    /// Counts apart from any context, so that clearing one loses nothing.
    reader: RefCell<SignalReader>,
    /// Only wakes the tasks.
    watch: RefCell<Awaited>,
}

fn watch(signal: Signal) -> io::Result<Awaited> {
    Ok(with_current(|ctx| Awaited::signal(ctx, signal))??)
}

impl Signals {
    /// Catches `signal` from now on, as [`Context::signal`](crate::Context::signal) does.
    pub fn new(signal: Signal) -> io::Result<Self> {
        // In this order, the watch sees whatever the reader counts.
        let watch = watch(signal)?.into();
        let reader = SignalReader::open(signal.as_raw(), libc::SA_RESTART)?.into();
        Ok(Self { signal, state: ThreadBound::new(State { reader, watch }) })
    }

    /// Waits for the signal, and returns how many times it has come. Dropping this loses none.
    ///
    /// If its context has been cleared or dropped, it goes on waiting in the calling task's.
    ///
    /// # Panics
    ///
    /// If it has to do that outside a task, or where [`Signals::new`] would fail; and on another
    /// thread than the one that made it.
    pub async fn recv(&self) -> u64 {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    pub(in crate::runtime) fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<u64> {
        loop {
            let renewed = match ready!(self.poll_while_watched(cx)) {
                Ok(Some(count)) => return Poll::Ready(count),
                Ok(None) => {
                    watch(self.signal).and_then(|new| Ok(self.state.get()?.watch.replace(new)))
                }
                Err(error) => Err(error),
            };
            renewed.unwrap_or_else(|error| panic!("{error}"));
        }
    }

    /// `None` if the context has been cleared or dropped.
    pub(in crate::runtime) fn poll_while_watched(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<u64>>> {
        let State { reader, watch } = self.state.get()?;
        let arrivals = reader.borrow_mut().take();
        match arrivals {
            None => watch.borrow().poll_gone(cx.waker()).map(Ok),
            Some(arrivals) => Poll::Ready(Ok(Some(arrivals.count))),
        }
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pending = self.state.get().is_ok_and(|state| state.reader.borrow().has_pending());
        f.debug_struct("Signals").field("signal", &self.signal).field("pending", &pending).finish()
    }
}
