//! Reaching a context from other threads.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::Context;
use super::handler::Handler;
use crate::engine::{Engine, Mailbox};
use crate::error::{Error, ErrorKind, Result};

type Post = Box<dyn FnOnce(&Context) + Send>;

struct Channel {
    mailbox: Mailbox<Post>,
    /// How many more posts may be made before one has run.
    room: AtomicUsize,
    remotes: AtomicUsize,
    woken: AtomicBool,
}

/// The context's end.
pub(super) struct Inbox {
    channel: RefCell<Option<Arc<Channel>>>,
    spare: Cell<Vec<Post>>,
    capacity: usize,
}

impl Inbox {
    pub(super) fn new(capacity: usize) -> Self {
        Self { channel: RefCell::new(None), spare: Cell::default(), capacity }
    }

    #[inline(always)]
    fn ask(&self, question: impl FnOnce(&Arc<Channel>) -> bool) -> bool {
        self.channel
            .borrow()
            .as_ref()
            .filter(|channel| channel.mailbox.notifier().is_ours())
            .is_some_and(question)
    }

    /// Turns waiting posts into immediates.
    #[inline(always)]
    pub(super) fn deliver(&self, engine: &Engine<Handler>) {
        self.ask(|channel| channel.mailbox.has_mail() && self.deliver_from(channel, engine));
    }

    #[inline(never)]
    fn deliver_from(&self, channel: &Arc<Channel>, engine: &Engine<Handler>) -> bool {
        let mut posts = self.spare.take();
        channel.mailbox.collect(&mut posts);
        for post in posts.drain(..) {
            let channel = channel.clone();
            engine.add_immediate(Handler::once(move |ctx| {
                channel.room.fetch_add(1, Relaxed);
                post(ctx);
            }));
        }
        self.spare.set(posts);
        true
    }

    /// Whether a post may yet come. The last remote's posts are visible once it is gone.
    #[inline]
    pub(super) fn is_expecting(&self) -> bool {
        self.ask(|channel| channel.remotes.load(Acquire) > 0 || channel.mailbox.has_mail())
    }

    #[inline]
    pub(super) fn take_wake(&self) -> bool {
        self.ask(|channel| channel.woken.load(Relaxed) && channel.woken.swap(false, Acquire))
    }

    /// Whether a pass would find something here.
    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.ask(|channel| channel.woken.load(Acquire) || channel.mailbox.has_mail())
    }

    pub(super) fn close(&self) -> Vec<Post> {
        self.channel.take().map(|channel| channel.mailbox.close()).unwrap_or_default()
    }
}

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
pub struct Remote(Arc<Channel>);

impl Remote {
    fn new(channel: Arc<Channel>) -> Self {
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
        self.0.mailbox.notifier().notify();
        Ok(())
    }

    /// Has the context run `work` as an immediate. Posts run in order.
    ///
    /// This never blocks. If too many posts [are waiting](crate::Builder::post_capacity), or the
    /// context is gone, the error gives `work` back.
    #[doc(alias = "tevent_threaded_schedule_immediate")]
    pub fn post<F: FnOnce(&Context) + Send + 'static>(&self, work: F) -> Result<(), PostError<F>> {
        let Channel { mailbox, room, .. } = &*self.0;
        if room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_err() {
            return Err(if mailbox.is_open() {
                PostError::Full(work)
            } else {
                PostError::Closed(work)
            });
        }
        mailbox.send(Box::new(work), |work| work).map_err(|work| PostError::Closed(*work))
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
            self.0.mailbox.notifier().notify();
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
        let inbox = &self.shared.inbox;
        let ours =
            inbox.channel.borrow().clone().filter(|channel| channel.mailbox.notifier().is_ours());
        if let Some(channel) = ours {
            return Ok(Remote::new(channel));
        }
        let channel = Arc::new(Channel {
            mailbox: Mailbox::new(self.engine().notifier()?),
            room: AtomicUsize::new(inbox.capacity),
            remotes: AtomicUsize::new(0),
            woken: AtomicBool::new(false),
        });
        inbox.channel.replace(Some(channel.clone()));
        Ok(Remote::new(channel))
    }
}
