//! Writing so that a call which is pending has taken nothing.
//!
//! A pipe, socket or terminal is written to once it has room. A disk cannot be asked for that, so
//! the bytes are copied and reported at once, and nothing more is taken until they are written.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use rustix::io::Errno;

use super::at_once;
use crate::callback::{Awaited, current};
use crate::op::internal::{FileTurn, Turn};
use crate::op::on_thread::OnThread;
use crate::op::plan::OpQueue;
use crate::op::{Install, Operation, WriteNow, write_now};
use crate::resource::ReleaseQueue;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::runtime::turns::{SharedTurn, is_clear, poll_allowance};
use crate::runtime::{buffers, context_is_gone, with_current};
use crate::sys::buffered_write::BufferedWrite;

/// A write that has been reported, and given to a worker thread.
struct Reported {
    write: BufferedWrite,
    /// Tells which context it was given to.
    releases: Rc<ReleaseQueue>,
    has_ended: Cell<bool>,
    /// The handle that made it is there to hear of its error.
    has_owner: Cell<bool>,
    /// By the address of their data, so that a task is here once.
    waiters: RefCell<BTreeMap<usize, Waker>>,
}

impl Reported {
    /// Blocks, unless the worker thread has made the write.
    fn end(&self) {
        let _ = self.write.finish();
        self.has_ended.set(true);
        self.waiters.take().into_values().for_each(Waker::wake);
    }

    fn poll_ended(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_ended.get() {
            return Poll::Ready(());
        }
        // Another context may never run again.
        if !(Rc::ptr_eq(&self.releases, &fd.0.releases)
            && current::with(|ctx| ctx.owns(fd)) == Some(true))
        {
            self.end();
            return Poll::Ready(());
        }
        let replaced =
            self.waiters.borrow_mut().insert(cx.waker().data().addr(), cx.waker().clone());
        drop(replaced);
        Poll::Pending
    }
}

/// In the operation's handler, so the write is made even if there is no thread or the context goes.
struct EndOnDrop(Rc<Reported>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// The latest reported write of the handles that share this, which the next one waits for.
#[derive(Clone, Default)]
pub(in crate::runtime) struct WriteOrder(Rc<RefCell<Option<Rc<Reported>>>>);

#[derive(Default)]
pub(super) struct Writing {
    order: WriteOrder,
    /// This handle's latest write, until its result has been given.
    unchecked: RefCell<Option<Rc<Reported>>>,
    /// For a file on a disk, whose dropped calls must end first.
    turn: RefCell<Option<Awaited>>,
    room: SharedTurn,
    /// The descriptor never closes, so a write may outlive the handle.
    stays_open: bool,
    /// A direct descriptor has no number to write to, and another owner may close a shared one.
    needs_duplicate: bool,
    duplicating: RefCell<Option<Awaited>>,
    duplicate: OnceCell<Descriptor>,
}

/// Polls the operation in `place`, which `make` gives if there is none.
pub(super) fn poll_operation<O: Operation>(
    place: &RefCell<Option<Awaited>>,
    cx: &mut Context<'_>,
    make: impl FnOnce() -> O,
) -> Poll<io::Result<O::Output>> {
    let place = &mut *place.borrow_mut();
    let awaited = match place {
        Some(awaited) => awaited,
        None => place.insert(with_current(|ctx| Awaited::operation(ctx, make()))?),
    };
    let finished = ready!(awaited.poll_finished::<O>(cx.waker()));
    *place = None;
    Poll::Ready(finished.map(O::into_output).ok_or_else(context_is_gone))
}

impl Writing {
    pub(super) fn new(needs_duplicate: bool) -> Self {
        let mut this = Self::default();
        this.needs_duplicate = needs_duplicate;
        this
    }

    pub(super) fn standard(order: WriteOrder) -> Self {
        let mut this = Self::default();
        (this.order, this.stays_open) = (order, true);
        this
    }

    /// Gives up the turn of a pending write, which would be ahead of the call that follows.
    pub(super) fn withdraw(&self) {
        self.turn.take();
        self.room.withdraw();
    }

    /// Lets go of the descriptor, and gives the duplicate if there is one.
    pub(super) fn collect(mut self) -> Option<Descriptor> {
        self.room.collect();
        self.turn.take().into_iter().for_each(Awaited::collect);
        self.duplicate.take()
    }

    /// Waits for this handle's reported write, and keeps its error.
    pub(super) fn poll_ended(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<()> {
        let own = self.unchecked.borrow().clone();
        own.map_or(Poll::Ready(()), |own| own.poll_ended(fd, cx))
    }

    /// Waits for the writes that were reported before this handle's last call, and gives their error.
    pub(super) fn poll_flush(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_ended(fd, cx));
        match self.unchecked.take() {
            Some(own) => Poll::Ready(Ok(own.write.finish()?)),
            None => self.poll_latest(fd, cx),
        }
    }

    /// Waits for any handle's write, and gives its error if that handle has gone.
    fn poll_latest(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(latest) = self.order.0.borrow().clone() else { return Poll::Ready(Ok(())) };
        ready!(latest.poll_ended(fd, cx));
        self.order.0.take();
        Poll::Ready(if latest.has_owner.get() { Ok(()) } else { Ok(latest.write.finish()?) })
    }

    pub(super) fn poll_write(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(fd, cx))?;
        ready!(self.poll_latest(fd, cx))?;
        let piece = buffers::piece_of(bytes);
        ready!(poll_allowance(cx, piece.len()));
        if piece.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let target = ready!(self.poll_target(fd, cx))?;
        if fd.0.kind() == Kind::File {
            ready!(self.poll_turn(fd, cx))?;
            return Poll::Ready(self.report(target, piece));
        }
        loop {
            let has_waited = ready!(self.room.poll(cx, || Turn::to_write(fd)))?;
            let may_try = |ctx: &crate::Context| {
                ctx.owns(fd) && !fd.is_closed() && is_clear(fd, OpQueue::Output)
            };
            if has_waited || with_current(may_try)? {
                match write_now(target, piece) {
                    WriteNow::Made(Err(Errno::AGAIN)) => {}
                    WriteNow::Made(result) => return Poll::Ready(Ok(result?)),
                    WriteNow::NeedsThread(len) => {
                        return Poll::Ready(self.report(target, &piece[..len]));
                    }
                }
            }
            if !self.room.is_requested() {
                self.room.request(Turn::to_write(fd))?;
            }
        }
    }

    /// A descriptor for the file, with a number that lasts as long as this.
    fn poll_target<'a>(
        &'a self,
        fd: &'a Descriptor,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<&'a Descriptor>> {
        if self.needs_duplicate && self.duplicate.get().is_none() {
            let duplicate = ready!(poll_operation(&self.duplicating, cx, || Install::new(fd)))??;
            let _ = self.duplicate.set(with_current(|ctx| ctx.descriptor(duplicate))?);
        }
        Poll::Ready(Ok(self.duplicate.get().unwrap_or(fd)))
    }

    /// Waits until a write, by any thread, would overtake no call on the file.
    fn poll_turn(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut has_waited = self.turn.borrow().is_none() && at_once::may_use(fd);
        while !(has_waited && is_clear(fd, OpQueue::Output)) {
            ready!(poll_operation(&self.turn, cx, || FileTurn::new(fd)))??;
            has_waited = true;
        }
        Poll::Ready(Ok(()))
    }

    fn report(&self, target: &Descriptor, piece: &[u8]) -> io::Result<usize> {
        if !target.0.is_writable() {
            return Err(Errno::BADF.into());
        }
        with_current(|ctx| {
            let alignment = buffers::alignment_for(target).into();
            let reported = Rc::new(Reported {
                write: BufferedWrite::new(target.0.raw(), piece, alignment)?,
                releases: target.0.releases.clone(),
                has_ended: Cell::new(false),
                has_owner: Cell::new(true),
                waiters: RefCell::default(),
            });
            // The operation does not hold the descriptor, so that dropping the file closes it.
            let (job, end) = (reported.write.job(), EndOnDrop(reported.clone()));
            ctx.submit(OnThread::changing(|| Ok(job()?)), |_, _| drop(end)).detach();
            self.order.0.replace(Some(reported.clone()));
            self.unchecked.replace(Some(reported));
            Ok(piece.len())
        })?
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        let Some(own) = self.unchecked.take() else { return };
        own.has_owner.set(false);
        if !self.stays_open {
            own.end();
        }
    }
}

impl fmt::Debug for Writing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_flushed = self.unchecked.borrow().is_none();
        f.debug_struct("Writing").field("is_flushed", &is_flushed).finish_non_exhaustive()
    }
}
