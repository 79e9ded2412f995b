//! hyper 1's runtime traits. The [streams](crate::net) can be given to hyper as they are, or lent.
//!
//! ```
//! use hyper::rt::Timer as _;
//!
//! let pause = std::time::Duration::from_millis(1);
//! tevring::block_on(async { tevring::hyper::Timer::new().sleep(pause).await })?;
//! # Ok::<(), tevring::Error>(())
//! ```

use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use hyper::rt::{self, ReadBufCursor};
use rustix::net::{RecvFlags, recv};

use crate::callback::{Deadline, current};
use crate::runtime::net::{Target, TcpStream, UnixStream};
use crate::runtime::task::{self, AbortOnDrop};
use crate::runtime::{time, with_current};

impl Target for ReadBufCursor<'_> {
    fn room(&mut self) -> usize {
        self.remaining()
    }

    fn put(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.remaining());
        self.put_slice(&bytes[..count]);
        count
    }

    #[allow(unsafe_code)]
    fn receive(&mut self, socket: BorrowedFd<'_>) -> rustix::io::Result<usize> {
        // SAFETY: the kernel only writes bytes, and we advance over no more than it has.
        unsafe {
            let count = recv(socket, self.as_mut(), RecvFlags::DONTWAIT)?.0.0.len();
            self.advance(count);
            Ok(count)
        }
    }
}

macro_rules! streams {
    ($($stream:ty),*) => {$(
        impl rt::Read for $stream {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, mut buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
                self.0.get()?.poll_read(cx, &mut buffer).map_ok(drop)
            }
        }

        impl rt::Write for $stream {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                self.0.get()?.poll_write(cx, bytes)
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, slices: &[io::IoSlice<'_>]) -> Poll<io::Result<usize>> {
                self.0.get()?.poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.0.get()?.poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.0.get()?.poll_close(cx)
            }
        }
    )*};
}

streams!(TcpStream, &TcpStream, UnixStream, &UnixStream);

/// Spawns hyper's futures as [`task::spawn`] does, and so panics where no context is running.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Executor;

impl Executor {
    /// The executor.
    pub fn new() -> Self {
        Self
    }
}

impl<F: Future<Output: 'static> + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        task::spawn(future);
    }
}

/// Times hyper's timeouts on the calling task's context.
///
/// Like [`time::sleep`], a sleep never ends early, and panics if it has to start outside a task.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timer;

impl Timer {
    /// The timer.
    pub fn new() -> Self {
        Self
    }
}

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Sleep::until(duration.into()))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Sleep { instant: Some(deadline), ..Sleep::until(deadline.into()) })
    }

    /// hyper puts off a connection's timeout at each request, so that must cost no new task.
    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Sleep>().map(Pin::get_mut) {
            Some(sleep) if sleep.instant.is_some_and(|earlier| earlier <= deadline) => {
                (sleep.deadline, sleep.instant) = (deadline.into(), Some(deadline));
                (sleep.is_put_off, sleep.over) = (sleep.task.0.is_some(), false);
            }
            _ => *sleep = self.sleep_until(deadline),
        }
    }

    fn now(&self) -> Instant {
        time::now()
    }
}

/// hyper wants a sleep that is `Send`, which a timer is not and a task's handle is.
struct Sleep {
    deadline: Deadline,
    /// The deadline, if it was given as an instant.
    instant: Option<Instant>,
    task: AbortOnDrop<()>,
    /// The task sleeps until an earlier deadline.
    is_put_off: bool,
    over: bool,
}

impl Sleep {
    fn until(deadline: Deadline) -> Self {
        let deadline = current::with(|ctx| deadline.fixed(ctx)).unwrap_or(deadline);
        Self { deadline, instant: None, task: AbortOnDrop(None), is_put_off: false, over: false }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { deadline, task, is_put_off, over, .. } = self.get_mut();
        while !*over {
            let sleeper = task.0.get_or_insert_with(|| {
                let sleeper = with_current(|ctx| {
                    *deadline = deadline.fixed(ctx);
                    ctx.spawn(time::sleep_until(*deadline))
                });
                sleeper.unwrap_or_else(|error| panic!("{error}"))
            });
            // A task that went with its context is replaced.
            *over = ready!(Pin::new(sleeper).poll(cx)).is_ok() && !*is_put_off;
            (task.0, *is_put_off) = (None, false);
        }
        Poll::Ready(())
    }
}

impl rt::Sleep for Sleep {}
