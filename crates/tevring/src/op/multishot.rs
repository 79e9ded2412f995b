//! Operations with many results.

use std::collections::VecDeque;
use std::io;

use rustix::io::Errno;

use super::env::Env;
use super::op_impl::OpImpl;
use super::plan::Common;

/// An operation that goes on giving results. It arms itself again whenever the kernel stops it.
pub trait Multishot: OpImpl + Sized {
    /// One result.
    type Item;

    #[doc(hidden)]
    fn next_shot(&mut self) -> Shot<Self::Item>;

    #[doc(hidden)]
    fn has_shot(&self) -> bool;

    /// Whether it has stopped until an item is taken.
    #[doc(hidden)]
    fn is_full(&self) -> bool {
        false
    }
}

/// One call of a [`Multishot`] operation's handler.
#[derive(Debug)]
#[non_exhaustive]
pub enum Shot<T> {
    /// A connection, or a buffer of data.
    Item(T),
    /// It is out of descriptors (`EMFILE`), table slots (`ENFILE`), buffers (`ENOBUFS`) or memory.
    /// Nothing is lost, and it goes on by itself when it can. This comes once for each shortage.
    Stalled(io::Error),
    /// The last call: `Ok` at the end of the stream, or `ECANCELED` after a cancel.
    End(io::Result<()>),
}

/// A multishot operation's results that its handler has yet to see.
pub(super) struct Shots<T> {
    /// An error is a shortage.
    queue: VecDeque<Result<T, Errno>>,
    stalled: bool,
}

impl<T> Shots<T> {
    pub(super) fn new() -> Self {
        Self { queue: VecDeque::new(), stalled: false }
    }

    #[inline]
    pub(super) fn push(&mut self, item: T, env: &mut Env<'_>) {
        // Most never hold a second item, and there may be very many of them.
        self.queue.reserve_exact(usize::from(self.queue.capacity() == 0));
        self.queue.push_back(Ok(item));
        self.stalled = false;
        env.shots += 1;
    }

    /// Reports a shortage, unless it is the one last reported.
    pub(super) fn stall(&mut self, errno: Errno, env: &mut Env<'_>) {
        if !std::mem::replace(&mut self.stalled, true) {
            self.queue.push_back(Err(errno));
            env.shots += 1;
        }
    }

    #[inline]
    pub(super) fn next(&mut self, common: &Common) -> Shot<T> {
        match self.queue.pop_front() {
            Some(Ok(item)) => Shot::Item(item),
            Some(Err(errno)) => Shot::Stalled(errno.into()),
            None => Shot::End(common.count().map(drop)),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Takes the items out, newest first.
    pub(super) fn unwind(&mut self) -> impl Iterator<Item = T> {
        self.queue.drain(..).rev().flatten()
    }
}
