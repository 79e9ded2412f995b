//! The other way to join the two runtimes: our loop does the waiting, and one of our tasks runs
//! tokio's. It takes tokio's `EventLoop`, which needs `--cfg tokio_unstable`.

use std::cell::RefCell;
use std::future::poll_fn;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use anyhow::{Context, Result};
use tevring::{Interest, Trace};
use tokio::runtime::Builder;

/// Never ends, and serves no timer of tokio's: the app has none.
pub fn block_on(future: impl Future<Output: Send> + Send + 'static) -> Result<()> {
    let tokio = Builder::new_current_thread().enable_all().build_event_loop()?;
    tokio.handle().spawn(future);
    let fd = tokio.event_fd().context("tokio has no descriptor")?;
    #[allow(unsafe_code)]
    // SAFETY: the runtime keeps it open.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?;
    let ctx = tevring::Context::new()?;
    let shared = Rc::new((RefCell::new(tokio), RefCell::new(Waker::noop().clone())));
    let (on_io, before_wait) = (shared.clone(), shared.clone());
    let _watch = ctx.watch(fd, Interest::READ, move |_, _| on_io.1.borrow().wake_by_ref())?;
    // One tick for all that a wait has brought.
    ctx.set_trace(move |point| {
        if point == Trace::BeforeWait && before_wait.0.borrow().next_sleep() == Some(Duration::ZERO)
        {
            before_wait.1.borrow().wake_by_ref();
        }
    });
    Ok(ctx.block_on(poll_fn(|cx| {
        shared.1.borrow_mut().clone_from(cx.waker());
        shared.0.borrow_mut().tick(usize::MAX);
        Poll::Pending
    }))?)
}
