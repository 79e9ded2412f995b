//! Signals for tasks.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::{fmt, io};

use super::with_current;
#[doc(no_inline)]
pub use crate::Signal;
use crate::callback::{SignalWatch, Wakers};

/// The arrivals of one signal. It is caught for as long as this lives.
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
    arrivals: Rc<Arrivals>,
    _watch: SignalWatch,
}

#[derive(Default)]
struct Arrivals {
    count: Cell<u64>,
    wakers: RefCell<Wakers>,
}

impl Signals {
    /// Catches `signal` from now on, as [`Context::signal`](crate::Context::signal) does.
    pub fn new(signal: Signal) -> io::Result<Self> {
        let arrivals = Rc::new(Arrivals::default());
        let theirs = arrivals.clone();
        let watch = with_current(|ctx| {
            ctx.signal(signal, move |_, event| {
                theirs.count.set(theirs.count.get() + event.count());
                theirs.wakers.take().wake();
            })
        })??;
        Ok(Self { arrivals, _watch: watch })
    }

    /// Waits for the signal, and returns how many times it has come. Dropping this loses none.
    pub async fn recv(&self) -> u64 {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    pub(super) fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<u64> {
        match self.arrivals.count.take() {
            0 => {
                let evicted = self.arrivals.wakers.borrow_mut().add(cx.waker());
                evicted.wake();
                Poll::Pending
            }
            count => Poll::Ready(count),
        }
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signals").field("pending", &self.arrivals.count.get()).finish()
    }
}
