//! What an open file holds between polls, and the order among its reads, writes and seeks.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use super::reading::Reading;
use super::seeking::Seeking;
use super::writing::{WriteOrder, Writing};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::runtime::turns::poll_allowance;

#[derive(Debug)]
pub(in crate::runtime) struct State {
    reading: Reading,
    /// Made on first need, so that a file which is only read pays nothing. It is dropped before `fd`.
    changes: OnceCell<Box<Changes>>,
    pub(super) fd: Descriptor,
    /// The descriptor has other owners.
    pub(super) is_shared: bool,
}

/// What a trait's caller can leave under way. If there are both, the write came first.
#[derive(Debug)]
struct Changes {
    writing: Writing,
    seeking: Seeking,
}

impl Changes {
    fn new(writing: Writing) -> Box<Self> {
        Box::new(Self { writing, seeking: Seeking::default() })
    }

    /// Gives the new position, if a seek was under way.
    fn poll_ended(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<Option<u64>>> {
        ready!(self.writing.poll_ended(fd, cx));
        self.seeking.poll(fd, cx)
    }
}

impl State {
    pub(super) fn new(fd: Descriptor) -> Self {
        let is_shared = Rc::strong_count(&fd.0) > 1;
        Self { reading: Reading::default(), changes: OnceCell::new(), is_shared, fd }
    }

    pub(super) fn standard(fd: Descriptor, order: WriteOrder) -> Self {
        Self { changes: Changes::new(Writing::standard(order)).into(), ..Self::new(fd) }
    }

    fn changes(&self) -> &Changes {
        self.changes
            .get_or_init(|| Changes::new(Writing::new(self.is_shared || self.fd.is_direct())))
    }

    /// Takes back the calls that were left pending, and so have reported nothing.
    #[inline]
    pub(super) fn withdraw(&self) {
        self.reading.withdraw();
        if let Some(changes) = self.changes.get() {
            changes.writing.withdraw();
        }
    }

    /// The descriptor, and any duplicate of it that writing has needed.
    pub(super) fn into_descriptors(self) -> (Descriptor, Option<Descriptor>) {
        self.reading.collect();
        let duplicate = self.changes.into_inner().and_then(|changes| changes.writing.collect());
        (self.fd, duplicate)
    }

    /// Waits for a reported write and a started seek. The write's error is kept.
    #[inline]
    pub(super) fn poll_caught_up(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.changes.get() {
            None => Poll::Ready(Ok(())),
            Some(changes) => changes.poll_ended(&self.fd, cx).map_ok(drop),
        }
    }

    /// The same, but the write's error is given.
    pub(super) fn poll_checked(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_caught_up(cx))?;
        self.changes.get().map_or(Poll::Ready(Ok(())), |it| it.writing.poll_flush(&self.fd, cx))
    }

    #[inline]
    pub(super) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        target: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_caught_up(cx))?;
        self.reading.poll_read(&self.fd, cx, target)
    }

    pub(in crate::runtime) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_caught_up(cx))?;
        // A read that was left pending may have moved the position.
        if self.fd.0.kind() == Kind::File {
            self.reading.dismiss();
        }
        self.changes().writing.poll_write(&self.fd, cx, bytes)
    }

    pub(in crate::runtime) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(poll_allowance(cx, 0));
        self.poll_checked(cx)
    }

    #[cfg(any(feature = "futures-io", feature = "tokio"))]
    pub(in crate::runtime) fn start_seek(&self, to: io::SeekFrom) -> io::Result<()> {
        let started = &self.changes().seeking.to;
        if started.get().is_some() {
            return Err(io::Error::other("a seek is under way; call poll_complete first"));
        }
        self.reading.dismiss();
        started.set(Some(to));
        Ok(())
    }

    /// The position after the seek that was started, if any, or 0 for a file that has none.
    #[cfg(feature = "tokio")]
    pub(in crate::runtime) fn poll_position(&self, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        let changes = self.changes();
        ready!(poll_allowance(cx, 0));
        // Asking for the position would wait for a dropped call that is using it.
        let is_in_use = self.fd.0.kind() == Kind::File && !self.fd.0.is_idle();
        if is_in_use && changes.seeking.to.get().is_none() {
            self.start_seek(io::SeekFrom::Current(0))?;
        }
        let sought = ready!(changes.poll_ended(&self.fd, cx))?;
        Poll::Ready(Ok(sought.or_else(|| self.fd.0.position()).unwrap_or(0)))
    }

    #[cfg(feature = "futures-io")]
    pub(in crate::runtime) fn poll_seek(
        &self,
        cx: &mut Context<'_>,
        to: io::SeekFrom,
    ) -> Poll<io::Result<u64>> {
        let changes = self.changes();
        if changes.seeking.to.get() != Some(to) {
            ready!(changes.poll_ended(&self.fd, cx))?;
            self.start_seek(to)?;
        }
        changes.poll_ended(&self.fd, cx).map_ok(Option::unwrap_or_default)
    }
}
