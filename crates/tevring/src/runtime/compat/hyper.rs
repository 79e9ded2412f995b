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
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt::{self, ReadBufCursor};
use rustix::net::{RecvFlags, recv};

use crate::runtime::net::{Target, TcpStream, UnixStream};
use crate::runtime::{task, time};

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
/// Its sleeps are those of [`time::sleep`]: they never end early, and panic outside a task.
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
        Box::pin(time::sleep(duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(time::sleep_until(deadline))
    }

    /// hyper puts off a connection's timeout at each request, so that must cost no new timer.
    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<time::Sleep>() {
            Some(sleep) => sleep.reset(deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }

    fn now(&self) -> Instant {
        time::now()
    }
}

impl rt::Sleep for time::Sleep {}
