//! Lets one test cover owned and borrowed watches.

use std::os::fd::AsFd;

use tevring::{Context, Interest, Watch, WatchEvent};

use super::fds::Fd;
use super::record::{Log, with};

/// A [`WatchEvent`] of either kind.
pub trait Event {
    fn ready(&self) -> Interest;
    fn interest(&self) -> Interest;
    fn set_interest(&self, interest: Interest);
    fn cancel(&self);
}

impl<T> Event for WatchEvent<'_, T> {
    fn ready(&self) -> Interest {
        WatchEvent::ready(self)
    }

    fn interest(&self) -> Interest {
        WatchEvent::interest(self)
    }

    fn set_interest(&self, interest: Interest) {
        WatchEvent::set_interest(self, interest).unwrap();
    }

    fn cancel(&self) {
        WatchEvent::cancel(self);
    }
}

/// A watch, and what was ready at each call of its handler.
pub struct Spy {
    pub watch: Watch,
    pub seen: Log<Interest>,
}

pub trait Kind: 'static {
    const OWNS: bool;

    fn try_watch(
        ctx: &Context,
        fd: &Fd,
        interest: Interest,
        mut handler: impl FnMut(&Context, &dyn Event) + 'static,
    ) -> tevring::Result<Watch> {
        if Self::OWNS {
            ctx.watch(fd.clone(), interest, move |ctx, event| handler(ctx, event))
        } else {
            ctx.watch_borrowed(fd.as_fd(), interest, move |ctx, event| handler(ctx, event))
        }
    }

    fn watch(
        ctx: &Context,
        fd: &Fd,
        interest: Interest,
        handler: impl FnMut(&Context, &dyn Event) + 'static,
    ) -> Watch {
        Self::try_watch(ctx, fd, interest, handler).unwrap()
    }

    fn spy(ctx: &Context, fd: &Fd, interest: Interest) -> Spy {
        let seen = Log::new();
        let watch =
            Self::watch(ctx, fd, interest, with!(seen => move |_, event| seen.push(event.ready())));
        Spy { watch, seen }
    }

    /// Closes a watched descriptor as its owner would: an owned one by dropping the watch, a
    /// borrowed one behind the back of the watch, which is handed back.
    fn close(watch: Watch, fd: Fd) -> Option<Watch> {
        drop(fd);
        (!Self::OWNS).then_some(watch)
    }
}

pub struct Owned;

impl Kind for Owned {
    const OWNS: bool = true;
}

pub struct Borrowed;

impl Kind for Borrowed {
    const OWNS: bool = false;
}
