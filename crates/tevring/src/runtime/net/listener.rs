//! What TCP and Unix listeners share.

use std::cell::RefCell;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use super::Unbinding;
use crate::callback::Awaited;
use crate::op::{AcceptMany, Shot};
use crate::resource::descriptor::Descriptor;
use crate::runtime::{context_is_gone, with_current};
use crate::sys::thread_bound::ThreadBound;

/// With this many connections accepted ahead, further clients wait in the kernel's backlog.
const ACCEPT_AHEAD: usize = 64;

pub(super) struct Listener {
    accepting: RefCell<Option<Awaited>>,
    pub(super) fd: Descriptor,
    _unbinding: Unbinding,
}

pub(super) type BoundListener = ThreadBound<Listener>;

impl BoundListener {
    pub(super) fn adopt(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = super::adopt(fd)?;
        Ok(Self::new(Listener { accepting: RefCell::new(None), fd, _unbinding: Unbinding }))
    }

    pub(super) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Descriptor>> {
        self.get()?.poll_accept(cx)
    }
}

impl Listener {
    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Descriptor>> {
        let accepting = &mut *self.accepting.borrow_mut();
        let awaited = match accepting {
            Some(awaited) => awaited,
            None => accepting.insert(with_current(|ctx| {
                Awaited::operation(ctx, AcceptMany::new(&self.fd).at_most_ahead(ACCEPT_AHEAD))
            })?),
        };
        let end = match ready!(awaited.poll_shot::<AcceptMany>(cx.waker())) {
            Some(Shot::Item(connection)) => return Poll::Ready(Ok(connection)),
            Some(Shot::Stalled(error)) => return Poll::Ready(Err(error)),
            Some(Shot::End(end)) => end.err(),
            None => None,
        };
        *accepting = None;
        Poll::Ready(Err(end.unwrap_or_else(context_is_gone)))
    }

    pub(super) fn into_std<L: From<OwnedFd>, S: From<OwnedFd>>(self) -> io::Result<(L, Vec<S>)> {
        self.accepting.take().into_iter().for_each(Awaited::collect);
        let ahead = std::iter::from_fn(|| self.fd.0.unread.take_connection());
        let ahead =
            ahead.map(|(connection, _)| super::release(connection)).collect::<io::Result<_>>()?;
        Ok((super::release(self.fd)?, ahead))
    }
}

/// A listener's connections, one after another.
pub struct Incoming<'a, S> {
    pub(super) listener: &'a BoundListener,
    pub(super) wrap: fn(Descriptor) -> S,
}

impl<S> Incoming<'_, S> {
    /// The next connection, or an error as from `accept`. It is never `None`.
    pub async fn next(&mut self) -> Option<io::Result<S>> {
        Some(poll_fn(|cx| self.poll_connection(cx)).await)
    }

    pub(in crate::runtime) fn poll_connection(&self, cx: &mut Context<'_>) -> Poll<io::Result<S>> {
        self.listener.poll_accept(cx).map_ok(self.wrap)
    }
}

impl<S> fmt::Debug for Incoming<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Incoming").field(&self.listener.get().ok().map(|it| &it.fd)).finish()
    }
}

/// Gives a type that wraps a [`Listener`] its methods.
macro_rules! listener_methods {
    ($listener:ident, $std:ty, $stream:ident, $std_stream:ty) => {
        super::socket_methods!($listener, |this| this.0.get().map(|listener| &listener.fd));

        impl $listener {
            /// Takes over a listener of std's, blocking or not.
            pub fn from_std(listener: $std) -> io::Result<Self> {
                super::listener::BoundListener::adopt(listener).map(Self)
            }

            /// Gives the listener back to std, with the connections that had been accepted ahead.
            pub async fn into_std(self) -> io::Result<($std, Vec<$std_stream>)> {
                self.0.into_inner()?.into_std()
            }

            /// The connections, without the cost of asking for each one's address.
            pub fn incoming(&self) -> super::Incoming<'_, $stream> {
                super::Incoming { listener: &self.0, wrap: $stream::from_descriptor }
            }
        }
    };
}
pub(super) use listener_methods;
