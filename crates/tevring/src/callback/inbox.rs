//! Where a context receives posts and wakes, and how posts take turns with everything else.
//!
//! Posts run as immediates, which go before timers, I/O and tasks. So only a few are let in at a
//! time, and the rest stay in the mailbox until the others have had a turn.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::error::Result;
use crate::sys::mailbox::Mailbox;
use crate::sys::notifier::Notifier;

/// How many posts are let in between two waits. They share the cost of one.
const POSTS_PER_TURN: usize = 16;

/// Posts get a turn after this many passes even with no wait, which endless immediates or timers
/// would put off for ever. It is more than a turn's own passes, so the others still advance.
const PASSES_PER_TURN: usize = 4 * POSTS_PER_TURN;

/// What a context shares with its remotes.
pub(super) struct Channel<P> {
    pub(super) mailbox: Mailbox<P>,
    pub(super) notifier: Arc<Notifier>,
    /// How many more posts may be made before one has run.
    pub(super) room: AtomicUsize,
    pub(super) remotes: AtomicUsize,
    pub(super) woken: AtomicBool,
}

/// The context's end. Without a channel, every question costs one load.
pub(super) struct Inbox<P> {
    has_channel: Cell<bool>,
    channel: RefCell<Option<Arc<Channel<P>>>>,
    posts_in_turn: Cell<usize>,
    passes_in_turn: Cell<usize>,
    spare: Cell<Vec<P>>,
    capacity: usize,
}

impl<P> Inbox<P> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            has_channel: Cell::new(false),
            channel: RefCell::new(None),
            posts_in_turn: Cell::new(0),
            passes_in_turn: Cell::new(0),
            spare: Cell::default(),
            capacity,
        }
    }

    /// This process's channel, which is made on first need.
    pub(super) fn open(
        &self,
        notifier: impl FnOnce() -> Result<Arc<Notifier>>,
    ) -> Result<Arc<Channel<P>>> {
        if let Some(channel) = self.channel.borrow().clone().filter(|it| it.mailbox.is_ours()) {
            return Ok(channel);
        }
        let notifier = notifier()?;
        let channel = Arc::new(Channel {
            mailbox: Mailbox::new(notifier.clone()),
            notifier,
            room: AtomicUsize::new(self.capacity),
            remotes: AtomicUsize::new(0),
            woken: AtomicBool::new(false),
        });
        self.channel.replace(Some(channel.clone()));
        self.has_channel.set(true);
        self.begin_turn();
        Ok(channel)
    }

    #[inline(always)]
    fn ask(&self, question: impl FnOnce(&Channel<P>) -> bool) -> bool {
        self.has_channel.get()
            && self.channel.borrow().as_ref().is_some_and(|it| question(it) && it.mailbox.is_ours())
    }

    /// Lets more posts in. The loop calls this after each wait.
    #[inline(always)]
    pub(super) fn begin_turn(&self) {
        self.posts_in_turn.set(0);
        self.passes_in_turn.set(0);
    }

    /// Hands `queue` the posts whose turn it is.
    #[inline(always)]
    pub(super) fn deliver(&self, queue: impl Fn(Arc<Channel<P>>, P)) {
        if self.ask(|channel| channel.mailbox.has_mail()) {
            self.deliver_waiting(queue);
        }
    }

    #[inline(never)]
    fn deliver_waiting(&self, queue: impl Fn(Arc<Channel<P>>, P)) {
        if self.passes_in_turn.replace(self.passes_in_turn.get() + 1) == PASSES_PER_TURN {
            self.begin_turn();
        }
        let allowed = POSTS_PER_TURN - self.posts_in_turn.get();
        if let Some(channel) = self.channel.borrow().as_ref().filter(|_| allowed > 0) {
            let mut posts = self.spare.take();
            channel.mailbox.collect(allowed, &mut posts);
            self.posts_in_turn.set(self.posts_in_turn.get() + posts.len());
            posts.drain(..).for_each(|post| queue(channel.clone(), post));
            self.spare.set(posts);
        }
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

    /// Whether a post or a wake is waiting, so that the loop must not sleep.
    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.ask(|channel| channel.woken.load(Acquire) || channel.mailbox.has_mail())
    }

    pub(super) fn close(&self) -> Vec<P> {
        self.has_channel.set(false);
        self.channel.take().map(|channel| channel.mailbox.close()).unwrap_or_default()
    }
}
