//! The futures of a stream's methods. They are `Send`, since all that they hold is bound to the
//! stream's thread, and they lose nothing wherever they are dropped.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;

use super::reading::keep_for_next_call;
use super::stream::Stream;
use super::writing::{piece_of_slices, send_now, send_slices_now};
use crate::callback::{Awaited, current};
use crate::engine::Status;
use crate::interest::Interest;
use crate::op::{Operation, Send, Source};
use crate::resource::buffer::BounceBuffer;
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::piece_of;
use crate::runtime::context_is_gone;
use crate::runtime::task::yield_now;
use crate::runtime::turns::{SharedTurn, allowance};
use crate::sys::SysResult;
use crate::sys::poll::is_ready;
use crate::sys::thread_bound::ThreadBound;

pub(super) type BoundStream = ThreadBound<Stream>;

/// The start of a slice that is being filled. It is put back, unless that is all of it.
struct Gathered<'a> {
    stream: &'a BoundStream,
    target: &'a mut [u8],
    len: usize,
}

impl Drop for Gathered<'_> {
    fn drop(&mut self) {
        if self.len < self.target.len() {
            let bytes = self.target[..self.len].to_vec();
            self.stream.at_home(move |stream| stream.input.put_back(&bytes));
        }
    }
}

impl BoundStream {
    pub(super) async fn read_exact(&self, target: &mut [u8]) -> io::Result<()> {
        if target.is_empty() {
            allowance().await;
        }
        let mut gathered = Gathered { stream: self, target, len: 0 };
        // One that is retried under a timeout would copy all that it has, each time.
        poll_fn(|cx| {
            let Stream { input, fd, .. } = self.get()?;
            input.poll_top_up(fd, cx, gathered.target.len())
        })
        .await?;
        while gathered.len < gathered.target.len() {
            let rest = &mut gathered.target[gathered.len..];
            match poll_fn(|cx| self.get()?.poll_read(cx, rest)).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => gathered.len += count,
            }
        }
        Ok(())
    }

    pub(super) async fn read_to_end(&self, target: &mut Vec<u8>) -> io::Result<usize> {
        let before = target.len();
        while poll_fn(|cx| self.get()?.poll_read(cx, target)).await? > 0 {}
        Ok(target.len() - before)
    }

    pub(super) async fn peek(&self, target: &mut [u8]) -> io::Result<usize> {
        if target.is_empty() {
            allowance().await;
            return self.get().map(|_| 0);
        }
        poll_fn(|cx| {
            let Stream { input, fd, .. } = self.get()?;
            input.poll_fill(fd, cx).map_ok(|()| input.peek(fd, target))
        })
        .await
    }

    pub(super) async fn readable(&self) -> io::Result<()> {
        poll_fn(|cx| {
            let Stream { input, fd, .. } = self.get()?;
            input.poll_fill(fd, cx).map(|filled| filled.or_else(|it| keep_for_next_call(fd, it)))
        })
        .await
    }

    pub(super) fn try_read(&self, target: &mut [u8]) -> io::Result<usize> {
        let Stream { input, fd, .. } = self.get()?;
        if target.is_empty() { Ok(0) } else { input.try_read(fd, target) }
    }

    pub(super) async fn writable(&self) -> io::Result<()> {
        allowance().await;
        let look = |fd: &Descriptor| is_ready(fd.0.raw(), Interest::WRITE).then_some(0);
        self.send_in_turn(|fd| look(fd).ok_or(Errno::AGAIN)).await.map(drop)
    }

    pub(super) fn try_write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (Stream { output, fd, .. }, (piece, len)) = (self.get()?, piece_of_slices(slices));
        output.try_send(fd, || send_slices_now(fd, &piece, len))
    }

    pub(super) async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let piece = piece_of(bytes);
        self.write_piece(piece.len(), |fd| send_now(fd, piece)).await
    }

    pub(super) async fn write_vectored(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (piece, len) = piece_of_slices(slices);
        self.write_piece(len, |fd| send_slices_now(fd, &piece, len)).await
    }

    /// Like [`Self::send_in_turn`], for a `send` that offers `len` bytes.
    async fn write_piece(
        &self,
        len: usize,
        send: impl FnMut(&Descriptor) -> SysResult<usize>,
    ) -> io::Result<usize> {
        let count = self.send_in_turn(send).await?;
        // A caller that drops this while it yields must be able to count on the whole piece.
        if count == len && current::with(|ctx| ctx.charge(count)) == Some(false) {
            yield_now().await;
        }
        Ok(count)
    }

    /// Waits until `send` may go, and the socket takes some.
    pub(super) fn send_in_turn(
        &self,
        mut send: impl FnMut(&Descriptor) -> SysResult<usize>,
    ) -> impl Future<Output = io::Result<usize>> {
        let room = ThreadBound::new(SharedTurn::default());
        poll_fn(move |cx| {
            let Stream { output, fd, .. } = self.get()?;
            output.poll_send(fd, cx, room.get()?, || send(fd))
        })
    }

    /// Returns after a system call are mispredicted, so this is made to be inlined into its caller.
    #[inline(always)]
    pub(super) fn write_all<'a>(
        &'a self,
        mut bytes: &'a [u8],
    ) -> impl Future<Output = io::Result<()>> {
        let mut sending = None::<Sending<'a>>;
        let mut flush = bytes.is_empty().then(|| Box::pin(self.flush()));
        poll_fn(
            #[inline(always)]
            move |cx| {
                loop {
                    if let Some(send) = &mut sending {
                        ready!(send.poll::<BounceBuffer>(cx))?;
                        sending = None;
                    }
                    if bytes.is_empty() {
                        return flush
                            .as_mut()
                            .map_or(Poll::Ready(Ok(())), |it| it.as_mut().poll(cx));
                    }
                    let (piece, Stream { output, fd, .. }) = (piece_of(bytes), self.get()?);
                    bytes = &bytes[piece.len()..];
                    let rest = &piece[output.try_at_once(fd, piece, piece.len())?..];
                    if !rest.is_empty() {
                        sending = Some(self.submit_copy(rest)?);
                    }
                }
            },
        )
    }

    #[inline(never)]
    fn submit_copy(&self, piece: &[u8]) -> io::Result<Sending<'_>> {
        self.submit(BounceBuffer::copy_of(piece), 0)
    }

    #[inline]
    pub(super) async fn write_all_owned<B: Source>(&self, buffer: B) -> io::Result<B> {
        if buffer.bytes().is_empty() {
            return self.flush().await.map(|()| buffer);
        }
        let sent = self.try_at_once(buffer.bytes())?;
        if sent == buffer.bytes().len() {
            return Ok(buffer);
        }
        let mut sending = self.submit(buffer, sent)?;
        poll_fn(|cx| sending.poll(cx)).await
    }

    /// Sends what it can of a buffer that an operation would not have to copy.
    #[inline(always)]
    pub(super) fn try_at_once(&self, bytes: &[u8]) -> io::Result<usize> {
        let Stream { output, fd, .. } = self.get()?;
        output.try_at_once(fd, bytes, 0)
    }

    /// Gives an operation a buffer, of which `sent` bytes have gone.
    #[inline(always)]
    pub(super) fn submit(&self, buffer: impl Source, sent: usize) -> io::Result<Sending<'_>> {
        let Stream { output, fd, .. } = self.get()?;
        let send = output.begin_send(Send::new(fd, buffer).after(sent))?;
        Ok(Sending { stream: self, send: Some(ThreadBound::new(send)) })
    }

    /// Waits for the sends of other calls of `write_all`, and reports the failure of a dropped one.
    pub(super) async fn flush(&self) -> io::Result<()> {
        let turn = ThreadBound::new(SharedTurn::default());
        poll_fn(|cx| {
            let Stream { output, fd, .. } = self.get()?;
            output.poll_flush_by(turn.get()?, fd, cx)
        })
        .await
    }

    pub(super) async fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        match how {
            Shutdown::Read => allowance().await,
            Shutdown::Write | Shutdown::Both => self.flush().await?,
        }
        self.get()?.shut_down_now(how)
    }
}

/// One piece of a `write_all` on its way to the kernel.
pub(super) struct Sending<'a> {
    stream: &'a BoundStream,
    send: Option<ThreadBound<Awaited>>,
}

impl Sending<'_> {
    #[inline(always)]
    pub(super) fn poll<B: Source>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<B>> {
        let fd = &self.stream.get()?.fd;
        let send = self.send.as_ref().ok_or_else(context_is_gone)?.get()?;
        let finished = ready!(send.poll_finished::<Send<B>>(cx.waker()));
        if let Some(send) = self.send.take() {
            send.into_inner()?.forget();
        }
        let (sent, piece) = finished.ok_or_else(context_is_gone)?.into_output();
        // A send stops short only for an error, which it keeps.
        let is_whole = sent? == piece.bytes().len();
        Poll::Ready(if is_whole { Ok(piece) } else { Err(fd.cause_of(Errno::PIPE).into()) })
    }

    /// Drops it. If it has yet to have its turn, its `bytes` go back to the stream they came `from`.
    pub(super) fn put_back_if_withdrawn(self, bytes: Box<[u8]>, from: &BoundStream) {
        let mut this = ManuallyDrop::new(self);
        // After a drop on another thread, either stream may be the first to hear of it.
        let dropped =
            Arc::new(Mutex::new(DroppedSend { send: this.send.take(), is_withdrawn: false }));
        let for_source = dropped.clone();
        from.at_home(move |from| {
            if DroppedSend::settle(&for_source).is_withdrawn {
                from.input.put_back(&bytes);
            }
        });
        this.stream.at_home(move |to| {
            let send = DroppedSend::settle(&dropped).send.take();
            to.output.end_send(send.and_then(|send| send.into_inner().ok()));
        });
    }
}

struct DroppedSend {
    send: Option<ThreadBound<Awaited>>,
    is_withdrawn: bool,
}

impl DroppedSend {
    /// Withdraws the send if it has not begun.
    fn settle(this: &Mutex<Self>) -> MutexGuard<'_, Self> {
        let mut this = this.lock().unwrap_or_else(PoisonError::into_inner);
        let waiting = this
            .send
            .take_if(|send| send.get().is_ok_and(|send| send.status() == Some(Status::Waiting)));
        this.is_withdrawn |= waiting.is_some();
        this
    }
}

impl Drop for Sending<'_> {
    #[inline]
    fn drop(&mut self) {
        let send = self.send.take();
        self.stream.at_home(|stream| {
            stream.output.end_send(send.and_then(|send| send.into_inner().ok()));
        });
    }
}
