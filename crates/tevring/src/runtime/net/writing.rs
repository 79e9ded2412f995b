//! Writing to a stream. A byte is reported as written only once the kernel has it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::task::{Context, Poll, Waker, ready};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

use crate::callback::Awaited;
use crate::engine::Status;
use crate::op::internal::Turn;
use crate::op::plan::OpQueue;
use crate::op::{Send, Source};
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::LARGEST_PIECE;
use crate::runtime::turns::{SharedTurn, is_clear, poll_allowance};
use crate::runtime::{context_is_gone, with_current};
use crate::sys::SysResult;

/// A stream's sending side.
#[derive(Default)]
pub(super) struct Output {
    /// For callers of `poll_write` that wait until the socket has room.
    room: SharedTurn,
    flushing: SharedTurn,
    /// The send of a `write_all` that was dropped. It goes on, since half a piece would tear the stream.
    unfinished: RefCell<Option<Awaited>>,
    /// How many calls of `write_all` have a send.
    awaited_sends: Cell<u32>,
}

const AT_ONCE: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

#[inline]
pub(super) fn send_now(fd: &Descriptor, piece: &[u8]) -> SysResult<usize> {
    fd.0.lend(|fd| rustix::net::send(fd, piece, AT_ONCE)).unwrap_or(Err(Errno::BADF))
}

#[inline]
pub(super) fn send_slices_now(
    fd: &Descriptor,
    piece: &[IoSlice<'_>],
    len: usize,
) -> SysResult<usize> {
    /// Up to this, joining the slices costs less than the kernel's fetching a list of them.
    const LARGEST_JOINED: usize = 8 << 10;
    thread_local!(static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    if let [only] = piece {
        return send_now(fd, only);
    }
    let join = |joined: &RefCell<Vec<u8>>| {
        let joined = &mut *joined.borrow_mut();
        joined.clear();
        piece.iter().for_each(|slice| joined.extend_from_slice(slice));
        send_now(fd, joined)
    };
    if len <= LARGEST_JOINED
        && let Ok(sent) = JOINED.try_with(join)
    {
        return sent;
    }
    fd.0.lend(|fd| sendmsg(fd, piece, &mut SendAncillaryBuffer::default(), AT_ONCE))
        .unwrap_or(Err(Errno::BADF))
}

/// As much of `slices` as one call moves, and its length.
#[inline]
pub(super) fn piece_of_slices<'a>(slices: &'a [IoSlice<'a>]) -> (Cow<'a, [IoSlice<'a>]>, usize) {
    // A piece of only empty slices would pass for a stream that takes nothing.
    let slices = &slices[slices.iter().take_while(|slice| slice.is_empty()).count()..];
    let (slices, mut len) = (&slices[..slices.len().min(libc::UIO_MAXIOV as usize)], 0);
    for (index, slice) in slices.iter().enumerate() {
        if slice.len() > LARGEST_PIECE - len {
            let last = IoSlice::new(&slice[..LARGEST_PIECE - len]);
            return ([&slices[..index], &[last]].concat().into(), LARGEST_PIECE);
        }
        len += slice.len();
    }
    (slices.into(), len)
}

/// Makes a socket non-blocking, since a splice has no flag for that. False if it must not be used.
pub(super) fn may_splice(ctx: &crate::Context, socket: &Descriptor) -> bool {
    socket.0.make_nonblocking();
    socket.0.was_made_nonblocking() && ctx.owns(socket)
}

fn has_ended(send: &Awaited) -> bool {
    send.status().is_none_or(|status| status == Status::Finished)
}

impl Output {
    /// Whether a direct send would overtake no other.
    #[inline]
    pub(super) fn is_clear(&self, fd: &Descriptor) -> bool {
        let ended = self.unfinished.borrow_mut().take_if(|send| has_ended(send));
        drop(ended);
        is_clear(fd, OpQueue::Output)
    }

    /// Sends what the socket has room for. While this is pending it has taken nothing.
    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(super) fn poll_write(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let piece = crate::runtime::buffers::piece_of(bytes);
        ready!(poll_allowance(cx, piece.len()));
        self.poll_send(fd, cx, &self.room, || send_now(fd, piece))
    }

    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(super) fn poll_write_vectored(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (piece, len) = piece_of_slices(slices);
        ready!(poll_allowance(cx, len));
        self.poll_send(fd, cx, &self.room, || send_slices_now(fd, &piece, len))
    }

    /// Calls `send` when it would overtake no other, and again after `EAGAIN` once there is room.
    #[inline]
    pub(super) fn poll_send(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        room: &SharedTurn,
        mut send: impl FnMut() -> SysResult<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let has_waited = ready!(room.poll(cx, || Turn::to_write(fd)))?;
            if has_waited || with_current(|ctx| ctx.owns(fd))? && self.is_clear(fd) {
                match send() {
                    Ok(count) => return Poll::Ready(Ok(count)),
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    Err(errno) if has_waited => return Poll::Ready(Err(fd.cause_of(errno).into())),
                    // The wait takes in the cause, if reading ahead has had it from the kernel. It
                    // also keeps a loop of failing writes from holding up other tasks.
                    Err(errno) => _ = fd.keep_send_error(errno),
                }
            }
            if !room.is_requested() {
                room.request(Turn::to_write(fd))?;
            }
        }
    }

    /// Sends what the socket has room for, unless an operation would do better, and returns how much.
    #[inline(always)]
    pub(super) fn try_at_once(
        &self,
        fd: &Descriptor,
        bytes: &[u8],
        copied: usize,
    ) -> io::Result<usize> {
        if !(self.is_clear(fd)
            && with_current(|ctx| ctx.should_send_at_once(fd, bytes.len(), copied))?)
        {
            return Ok(0);
        }
        // The operation meets any error again.
        Ok(send_now(fd, bytes).inspect_err(|&errno| _ = fd.keep_send_error(errno)).unwrap_or(0))
    }

    /// Sends what the socket has room for, unless that would split another write's piece.
    ///
    /// It may pass tasks that only wait for room: two that took turns at that would never write.
    pub(super) fn try_send(
        &self,
        fd: &Descriptor,
        send: impl FnOnce() -> SysResult<usize>,
    ) -> io::Result<usize> {
        let may_send = self.is_clear(fd)
            || self.awaited_sends.get() == 0 && self.unfinished.borrow().is_none();
        match may_send.then(send) {
            None | Some(Err(Errno::INTR)) => Err(Errno::AGAIN.into()),
            Some(sent) => Ok(sent.map_err(|errno| fd.cause_of(errno))?),
        }
    }

    /// Holds a clone of `waker` until the send of a dropped `write_all` has ended, if there is one.
    pub(super) fn wake_after_unfinished(&self, waker: &Waker) {
        if let Some(send) = self.unfinished.borrow().as_ref().filter(|send| !has_ended(send)) {
            _ = send.poll_gone::<()>(waker);
        }
    }

    #[inline]
    pub(super) fn has_unfinished(&self) -> bool {
        self.unfinished.borrow().as_ref().is_some_and(|send| !has_ended(send))
    }

    /// Starts a send, for which [`Output::end_send`] must be called.
    #[inline(always)]
    pub(super) fn begin_send(&self, send: Send<impl Source>) -> io::Result<Awaited> {
        let send = with_current(|ctx| Awaited::operation(ctx, send))?;
        self.awaited_sends.set(self.awaited_sends.get() + 1);
        Ok(send)
    }

    /// Notes that a send is no longer awaited. It is given if it has not been seen to finish.
    #[inline]
    pub(super) fn end_send(&self, send: Option<Awaited>) {
        self.awaited_sends.set(self.awaited_sends.get() - 1);
        // One that has yet to have its turn is withdrawn whole, so at most one goes on.
        if let Some(send) = send.filter(|send| send.status() == Some(Status::UnderWay)) {
            self.unfinished.replace(Some(send));
        }
    }

    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(super) fn poll_flush(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush_by(&self.flushing, fd, cx)
    }

    /// Like `poll_flush`, but it leaves no write under way, even one that began later.
    #[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
    pub(super) fn poll_idle(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(fd, cx))?;
            if self.awaited_sends.get() == 0 || is_clear(fd, OpQueue::Output) {
                return Poll::Ready(Ok(()));
            }
        }
    }

    pub(super) fn poll_flush_by(
        &self,
        turn: &SharedTurn,
        fd: &Descriptor,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(poll_allowance(cx, 0));
        // Later sends are not waited for. But the turn may be one that an earlier flush asked for.
        let mut must_wait = turn.is_requested() || self.awaited_sends.get() > 0;
        while must_wait || self.has_unfinished() {
            if !turn.is_requested() {
                turn.request(Turn::after_writes(fd))?;
            }
            ready!(turn.poll(cx, || Turn::after_writes(fd)))?;
            must_wait = false;
        }
        let Some(send) = self.unfinished.take() else { return Poll::Ready(Ok(())) };
        Poll::Ready(match send.poll_outcome(cx.waker()) {
            Poll::Ready(Some(Ok(true))) => Ok(()),
            Poll::Ready(Some(outcome)) => {
                Err(outcome.err().unwrap_or_else(|| fd.cause_of(Errno::PIPE)).into())
            }
            _ => Err(context_is_gone()),
        })
    }

    /// Lets go of the socket, after a flush.
    pub(super) fn collect(self) {
        self.room.collect();
        self.flushing.collect();
    }
}
