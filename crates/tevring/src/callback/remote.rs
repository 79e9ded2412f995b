//! Reaching a context from other threads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::closure::Closure;
use super::context::{Context, Handler, Post};
use super::inbox::Channel;
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Origin;

/// A way to wake a context, or give it work, from any thread.
///
/// Like the sender of a channel, it keeps [`Context::run`] going until the last clone is dropped.
/// It is closed once its context is dropped or cleared, and in a forked child.
///
/// ```
/// let ctx = tevring::Context::new()?;
/// let remote = ctx.remote()?;
/// std::thread::spawn(move || {
///     let sum: u32 = (1..=100).sum();
///     remote.post(move |_| println!("on the loop's thread: {sum}"))
/// });
/// ctx.run()?;
/// assert_eq!(ctx.counters().handlers, 1);
/// # Ok::<(), tevring::Error>(())
/// ```
#[doc(alias = "tevent_threaded_context")]
pub struct Remote(Arc<Channel<Post>>);

impl Remote {
    fn new(channel: Arc<Channel<Post>>) -> Self {
        channel.remotes.fetch_add(1, Relaxed);
        Self(channel)
    }

    /// Makes the context's present or next wait end with [`Pass::Woken`](crate::Pass::Woken).
    ///
    /// Wakes that come together count as one. Fails with [`ErrorKind::Closed`] if the context is gone.
    pub fn wake(&self) -> Result<()> {
        if !self.0.mailbox.is_open() {
            return Err(Error::new(ErrorKind::Closed, CLOSED));
        }
        self.0.woken.store(true, Release);
        self.0.notifier.notify();
        Ok(())
    }

    /// Has the context run `work` as an immediate. Posts run in order.
    ///
    /// After a few in a row, timers, I/O and tasks get a turn, so a flood of posts starves nothing.
    ///
    /// This never blocks. If too many posts [are waiting](crate::Builder::post_capacity), or the
    /// context is gone, the error gives `work` back.
    #[doc(alias = "tevent_threaded_schedule_immediate")]
    #[track_caller]
    pub fn post<F: FnOnce(&Context) + Send + 'static>(&self, work: F) -> Result<(), PostError<F>> {
        let Channel { mailbox, room, .. } = &*self.0;
        if room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_err() {
            return Err(if mailbox.is_open() {
                PostError::Full(work)
            } else {
                PostError::Closed(work)
            });
        }
        let origin = Origin::of::<F>();
        mailbox.send(Box::new(work), |work| (work, origin)).map_err(|work| PostError::Closed(*work))
    }

    /// Posts a [`Context::stop`], however many posts are waiting.
    pub(crate) fn stop(self) {
        let _ = self.0.mailbox.send((), |()| (Box::new(Context::stop), Origin::of::<Self>()));
    }
}

impl Clone for Remote {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if self.0.remotes.fetch_sub(1, AcqRel) == 1 {
            self.0.notifier.notify();
        }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("open", &self.0.mailbox.is_open()).finish()
    }
}

const CLOSED: &str = "the context is gone, or belongs to the parent process";

/// Why [`Remote::post`] refused, with the work that it was given.
#[non_exhaustive]
pub enum PostError<F> {
    /// Too many posts are waiting. There will be room when the context has run some.
    Full(F),
    /// The context is gone.
    Closed(F),
}

impl<F> PostError<F> {
    /// The work that was not posted.
    pub fn into_inner(self) -> F {
        let (Self::Full(work) | Self::Closed(work)) = self;
        work
    }
}

impl<F> fmt::Display for PostError<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "the context has as many posts waiting as its post capacity allows",
            Self::Closed(_) => CLOSED,
        })
    }
}

impl<F> fmt::Debug for PostError<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Full(_)) { "Full(..)" } else { "Closed(..)" })
    }
}

impl<F> std::error::Error for PostError<F> {}

impl Context {
    /// A handle for other threads. The first one costs an eventfd.
    pub fn remote(&self) -> Result<Remote> {
        self.shared.inbox.open(|| self.engine().notifier()).map(Remote::new)
    }

    /// Makes immediates of the posts whose turn it is.
    #[inline(always)]
    pub(super) fn deliver_posts(&self) {
        self.shared.inbox.deliver(|channel, (post, origin)| {
            let token =
                self.engine().add_immediate(Handler::Closure(Closure::once(move |ctx, _| {
                    channel.room.fetch_add(1, Relaxed);
                    post(ctx);
                })));
            self.shared.note_origin(token, origin);
        });
    }
}
