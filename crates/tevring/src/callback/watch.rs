//! Watches are level-triggered, and ready ones take turns.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use super::closure::Closure;
use super::context::{Context, Engine, Handler};
use super::handle::{Registration, handle_methods};
use crate::engine::{Event, Ownership, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::interest::Interest;
use crate::monitor::Origin;

/// The handle of a descriptor watch. Dropping it ends the watch, and drops what the watch owns.
#[derive(Debug)]
#[must_use = "dropping the handle ends the watch; call detach() to keep it"]
#[doc(alias = "tevent_fd")]
pub struct Watch(Registration);

handle_methods!(Watch);

impl Watch {
    /// What it waits for. A watch that has ended waits for nothing.
    #[doc(alias = "tevent_fd_get_flags")]
    pub fn interest(&self) -> Interest {
        self.0.with(Engine::interest).flatten().unwrap_or_default()
    }

    /// Changes what it waits for. Fails with [`ErrorKind::Closed`] if the watch has ended.
    #[doc(alias = "tevent_fd_set_flags")]
    pub fn set_interest(&self, interest: Interest) -> Result<()> {
        still_watching(
            self.0.with(|engine, token| engine.set_interest(token, interest)) == Some(true),
        )
    }

    /// False once it has been cancelled, or its borrowed descriptor has been closed.
    pub fn is_active(&self) -> bool {
        self.0.with(Engine::verify_watch) == Some(true)
    }
}

fn still_watching(active: bool) -> Result<()> {
    let ended =
        || Error::new(ErrorKind::Closed, "the watch was cancelled, or its descriptor was closed");
    active.then_some(()).ok_or_else(ended)
}

/// A watch's turn: what is ready, and the means to change the watch from within.
pub struct WatchEvent<'a, T = ()> {
    engine: &'a Engine,
    token: Token,
    source: &'a T,
    ready: Interest,
}

impl<'a, T> WatchEvent<'a, T> {
    /// What the watch owns. std's files, sockets and pipes can be read and written through `&`.
    pub fn source(&self) -> &'a T {
        self.source
    }

    /// The part of the watch's interest that is ready. It is never empty.
    pub fn ready(&self) -> Interest {
        self.ready
    }

    /// As [`Watch::interest`].
    pub fn interest(&self) -> Interest {
        self.engine.interest(self.token).unwrap_or_default()
    }

    /// As [`Watch::set_interest`].
    pub fn set_interest(&self, interest: Interest) -> Result<()> {
        still_watching(self.engine.set_interest(self.token, interest))
    }

    /// Ends the watch. What it owns is dropped when the handler returns.
    pub fn cancel(&self) {
        self.engine.remove(self.token);
    }
}

impl<T> fmt::Debug for WatchEvent<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchEvent").field("ready", &self.ready).finish_non_exhaustive()
    }
}

impl Context {
    /// Takes over `source`, and runs `handler` again and again while it is ready for `interest`.
    ///
    /// Anything that `poll()` accepts will do; regular files are always ready. To give a descriptor
    /// several watches, or to use it elsewhere too, pass an [`Rc`](std::rc::Rc) of it.
    ///
    /// ```
    /// use std::io::{Read, Write};
    /// use tevring::{Context, Interest};
    ///
    /// let ctx = Context::new()?;
    /// let (reader, mut writer) = std::io::pipe()?;
    /// let _watch = ctx.watch(reader, Interest::READ, |_, event| {
    ///     if !matches!(event.source().read(&mut [0]), Ok(1)) {
    ///         event.cancel();
    ///     }
    /// })?;
    /// writer.write_all(b"abc")?;
    /// drop(writer);
    /// ctx.run()?;
    /// assert_eq!(ctx.counters().handlers, 4); // three bytes and the end
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn watch<T: AsFd + 'static>(
        &self,
        source: T,
        interest: Interest,
        handler: impl FnMut(&Context, &WatchEvent<'_, T>) + 'static,
    ) -> Result<Watch> {
        self.add_watch(source.as_fd().as_raw_fd(), Ownership::Owned, interest, source, handler)
    }

    /// Like [`Context::watch`], for a descriptor that other code may close at any time.
    ///
    /// The watch does not hold the file open, and closing the descriptor ends it. Drop the watch
    /// first if a duplicate will stay open: epoll goes on reporting a file until its last close.
    ///
    /// ```
    /// use tevring::{Context, Interest};
    ///
    /// let ctx = Context::new()?;
    /// let (reader, _writer) = std::io::pipe()?;
    /// let watch = ctx.watch_borrowed(&reader, Interest::READ, |_, _| {})?;
    /// drop(reader);
    /// assert!(!watch.is_active());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "tevent_add_fd")]
    #[track_caller]
    pub fn watch_borrowed(
        &self,
        fd: impl AsFd,
        interest: Interest,
        handler: impl FnMut(&Context, &WatchEvent<'_>) + 'static,
    ) -> Result<Watch> {
        self.add_watch(fd.as_fd().as_raw_fd(), Ownership::Borrowed, interest, (), handler)
    }

    #[track_caller]
    fn add_watch<T: 'static>(
        &self,
        fd: RawFd,
        ownership: Ownership,
        interest: Interest,
        source: T,
        mut handler: impl FnMut(&Context, &WatchEvent<'_, T>) + 'static,
    ) -> Result<Watch> {
        let origin = Origin::of_val(&handler);
        let handler = Closure::recurring(move |ctx: &Context, event| {
            if let Event::Watch(token, ready, _) = event {
                handler(ctx, &WatchEvent { engine: ctx.engine(), token, source: &source, ready });
            }
        });
        Ok(Watch(Registration::of_handler(
            self,
            origin,
            self.engine().add_watch(fd, ownership, interest, Handler::Closure(handler))?,
        )))
    }
}
