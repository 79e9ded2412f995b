//! Writing to a stream. A byte is reported as written only once the kernel has it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

use crate::callback::{Awaited, current};
use crate::engine::Status;
use crate::op::internal::Turn;
use crate::op::plan::OpQueue;
use crate::op::{Operation, Send, Source};
use crate::resource::buffer::{BounceBuffer, Buffer};
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::{LARGEST_PIECE, piece_of};
use crate::runtime::task::yield_now;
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
fn send_now(fd: &Descriptor, piece: &[u8]) -> SysResult<usize> {
    fd.0.lend(|fd| rustix::net::send(fd, piece, AT_ONCE)).unwrap_or(Err(Errno::BADF))
}

#[inline]
fn send_slices_now(fd: &Descriptor, piece: &[IoSlice<'_>], len: usize) -> SysResult<usize> {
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
fn piece_of_slices<'a>(slices: &'a [IoSlice<'a>]) -> (Cow<'a, [IoSlice<'a>]>, usize) {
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
    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    #[inline]
    pub(super) fn poll_write(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(poll_allowance(cx, piece_of(bytes).len()));
        self.poll_send(fd, cx, &self.room, || send_now(fd, piece_of(bytes)))
    }

    #[cfg(any(feature = "futures-io", feature = "hyper"))]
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

    pub(super) async fn write(&self, fd: &Descriptor, bytes: &[u8]) -> io::Result<usize> {
        let piece = piece_of(bytes);
        self.write_piece(fd, piece.len(), || send_now(fd, piece)).await
    }

    pub(super) async fn write_vectored(
        &self,
        fd: &Descriptor,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        let (piece, len) = piece_of_slices(slices);
        self.write_piece(fd, len, || send_slices_now(fd, &piece, len)).await
    }

    /// Waits until `send`, which offers `len` bytes, may go and the socket takes some.
    async fn write_piece(
        &self,
        fd: &Descriptor,
        len: usize,
        send: impl Fn() -> SysResult<usize>,
    ) -> io::Result<usize> {
        let room = SharedTurn::default();
        let count = poll_fn(|cx| self.poll_send(fd, cx, &room, &send)).await?;
        // A caller that drops this while it yields must be able to count on the whole piece.
        if count == len && current::with(|ctx| ctx.charge(count)) == Some(false) {
            yield_now().await;
        }
        Ok(count)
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
    fn try_at_once(&self, fd: &Descriptor, bytes: &[u8], copied: usize) -> io::Result<usize> {
        if !(self.is_clear(fd)
            && with_current(|ctx| ctx.should_send_at_once(fd, bytes.len(), copied))?)
        {
            return Ok(0);
        }
        // The operation meets any error again.
        Ok(send_now(fd, bytes).inspect_err(|&errno| _ = fd.keep_send_error(errno)).unwrap_or(0))
    }

    /// Returns after a system call are mispredicted, so this is made to be inlined into its caller.
    #[inline(always)]
    pub(super) fn write_all<'a>(
        &'a self,
        fd: &'a Descriptor,
        mut bytes: &'a [u8],
    ) -> impl Future<Output = io::Result<()>> {
        let (mut sending, flush) =
            (None::<Sending<'a>>, bytes.is_empty().then(Box::<SharedTurn>::default));
        poll_fn(
            #[inline(always)]
            move |cx| {
                loop {
                    if let Some(send) = &mut sending {
                        ready!(send.poll::<BounceBuffer>(fd, cx))?;
                        sending = None;
                    }
                    if bytes.is_empty() {
                        return flush
                            .as_ref()
                            .map_or(Poll::Ready(Ok(())), |turn| self.poll_flush_by(turn, fd, cx));
                    }
                    let piece = piece_of(bytes);
                    bytes = &bytes[piece.len()..];
                    let rest = &piece[self.try_at_once(fd, piece, piece.len())?..];
                    if !rest.is_empty() {
                        sending = Some(self.submit_copy(fd, rest)?);
                    }
                }
            },
        )
    }

    #[inline(never)]
    fn submit_copy(&self, fd: &Descriptor, piece: &[u8]) -> io::Result<Sending<'_>> {
        self.submit(Send::new(fd, BounceBuffer::copy_of(piece)))
    }

    #[inline]
    pub(super) async fn write_all_owned<B: Source>(
        &self,
        fd: &Descriptor,
        buffer: B,
    ) -> io::Result<B> {
        if buffer.bytes().is_empty() {
            return self.flush(fd).await.map(|()| buffer);
        }
        let sent = self.try_at_once(fd, buffer.bytes(), 0)?;
        if sent == buffer.bytes().len() {
            return Ok(buffer);
        }
        let mut sending = self.submit(Send::new(fd, buffer).after(sent))?;
        poll_fn(|cx| sending.poll(fd, cx)).await
    }

    /// Like `write_all_owned`, but if it is dropped while behind another write, `put_back` gets the bytes.
    #[inline]
    pub(super) async fn pass_on(
        &self,
        fd: &Descriptor,
        buffer: Buffer,
        put_back: impl Fn(&[u8]),
    ) -> io::Result<()> {
        struct Passing<'a, F: Fn(&[u8])>(Sending<'a>, Option<Box<[u8]>>, F);
        impl<F: Fn(&[u8])> Drop for Passing<'_, F> {
            fn drop(&mut self) {
                if let (Some(send), Some(bytes)) = (&self.0.send, &self.1)
                    && send.status() == Some(Status::Waiting)
                {
                    self.2(bytes);
                }
            }
        }
        let sent = self.try_at_once(fd, &buffer, 0)?;
        if sent == buffer.len() {
            return Ok(());
        }
        let spare = (!self.is_clear(fd)).then(|| buffer[sent..].into());
        let mut passing = Passing(self.submit(Send::new(fd, buffer).after(sent))?, spare, put_back);
        poll_fn(|cx| passing.0.poll::<Buffer>(fd, cx)).await.map(drop)
    }

    #[inline(always)]
    fn submit(&self, send: Send<impl Source>) -> io::Result<Sending<'_>> {
        let send = with_current(|ctx| Awaited::operation(ctx, send))?;
        self.awaited_sends.set(self.awaited_sends.get() + 1);
        Ok(Sending { output: self, send: Some(send) })
    }

    /// Waits for the sends of other calls of `write_all`, and reports the failure of a dropped one.
    pub(super) async fn flush(&self, fd: &Descriptor) -> io::Result<()> {
        let turn = SharedTurn::default();
        poll_fn(|cx| self.poll_flush_by(&turn, fd, cx)).await
    }

    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    #[inline]
    pub(super) fn poll_flush(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush_by(&self.flushing, fd, cx)
    }

    /// Like `poll_flush`, but it leaves no write under way, even one that began later.
    #[cfg(any(feature = "futures-io", feature = "hyper"))]
    pub(super) fn poll_idle(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(fd, cx))?;
            if self.awaited_sends.get() == 0 || is_clear(fd, OpQueue::Output) {
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn poll_flush_by(
        &self,
        turn: &SharedTurn,
        fd: &Descriptor,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(poll_allowance(cx, 0));
        // Later sends are not waited for. But the turn may be one that an earlier flush asked for.
        let mut must_wait = turn.is_requested() || self.awaited_sends.get() > 0;
        while must_wait || self.unfinished.borrow().as_ref().is_some_and(|send| !has_ended(send)) {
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

/// One piece of a `write_all` on its way to the kernel.
struct Sending<'a> {
    output: &'a Output,
    send: Option<Awaited>,
}

impl Sending<'_> {
    #[inline(always)]
    fn poll<B: Source>(&mut self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<B>> {
        let finished = self.send.as_ref().map(|send| send.poll_finished::<Send<B>>(cx.waker()));
        let finished = ready!(finished.unwrap_or(Poll::Ready(None)));
        if let Some(a) = self.send.take() {
            Awaited::forget(a)
        }
        let (sent, piece) = finished.ok_or_else(context_is_gone)?.into_output();
        // A send stops short only for an error, which it keeps.
        let is_whole = sent? == piece.bytes().len();
        Poll::Ready(if is_whole { Ok(piece) } else { Err(fd.cause_of(Errno::PIPE).into()) })
    }
}

impl Drop for Sending<'_> {
    #[inline]
    fn drop(&mut self) {
        self.output.awaited_sends.set(self.output.awaited_sends.get() - 1);
        // One that has yet to have its turn is withdrawn whole, so at most one goes on.
        if let Some(send) = self.send.take().filter(|send| send.status() == Some(Status::UnderWay))
        {
            self.output.unfinished.replace(Some(send));
        }
    }
}
