//! Reading from a stream.
//!
//! On the ring, a multishot receive fills buffers ahead of the reads. Without it, each read asks the
//! socket itself, straight into the caller's memory, and a watch says when to ask again.

use std::cell::RefCell;
use std::io;
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll, Waker, ready};

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use crate::callback::Awaited;
use crate::engine::Ownership;
use crate::interest::Interest;
use crate::op::{RecvMany, Shot};
use crate::resource::buffer::Buffer;
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::LARGEST_PIECE;
use crate::runtime::turns::poll_allowance;
use crate::runtime::{context_is_gone, with_current};
use crate::sys::SysResult;
use crate::sys::fork::Process;

/// What a read fills.
pub(crate) trait Target {
    /// How much a receive may bring.
    fn room(&mut self) -> usize;
    /// Takes as many of `bytes` as fit.
    fn put(&mut self, bytes: &[u8]) -> usize;
    /// Receives without waiting.
    fn receive(&mut self, socket: BorrowedFd<'_>) -> SysResult<usize>;
}

impl Target for [u8] {
    #[inline]
    fn room(&mut self) -> usize {
        self.len()
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.len());
        self[..count].copy_from_slice(&bytes[..count]);
        count
    }

    #[inline]
    fn receive(&mut self, socket: BorrowedFd<'_>) -> SysResult<usize> {
        recv(socket, self, RecvFlags::DONTWAIT).map(|(count, _)| count)
    }
}

/// It grows.
impl Target for Vec<u8> {
    fn room(&mut self) -> usize {
        self.reserve(4096);
        self.capacity() - self.len()
    }

    fn put(&mut self, bytes: &[u8]) -> usize {
        self.extend_from_slice(bytes);
        bytes.len()
    }

    fn receive(&mut self, socket: BorrowedFd<'_>) -> SysResult<usize> {
        recv(socket, spare_capacity(self), RecvFlags::DONTWAIT).map(|(count, _)| count)
    }
}

/// For a call that only looks: leaves the socket's error for the next call, and gives any other back.
pub(super) fn keep_for_next_call(fd: &Descriptor, error: io::Error) -> io::Result<()> {
    let is_kept = Errno::from_io_error(&error).is_some_and(|errno| fd.keep_receive_error(errno));
    if is_kept { Ok(()) } else { Err(error) }
}

#[derive(Default)]
enum Source {
    #[default]
    Undecided,
    Ring(Awaited),
    Socket(Socket),
}

struct Socket {
    /// Made by the first read that has to wait.
    watch: Option<Awaited>,
    /// The last receive left nothing. If it did after all, the watch says so.
    is_drained: bool,
    /// It is only in place of the ring for a while.
    is_stand_in: bool,
    process: Process,
}

#[derive(Default)]
struct State {
    /// Bytes that have been received, and come first.
    unread: Option<Buffer>,
    source: Source,
}

/// A stream's receiving side.
#[derive(Default)]
pub(super) struct Input(RefCell<State>);

impl Input {
    /// 0 is the end of the stream.
    #[inline]
    pub(super) fn poll_read(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        target: &mut (impl Target + ?Sized),
    ) -> Poll<io::Result<usize>> {
        let State { unread, source } = &mut *self.0.borrow_mut();
        let buffer = match unread.take() {
            Some(buffer) => buffer,
            None => match source.decide(fd)? {
                Source::Socket(socket) => {
                    ready!(socket.poll_ready(fd, cx))?;
                    return socket.poll_receive(fd, cx, target.room(), |fd| target.receive(fd));
                }
                source => match ready!(source.poll_ring(fd, cx))? {
                    Some(buffer) => buffer,
                    None => return Poll::Ready(Ok(0)),
                },
            },
        };
        let count = target.put(&buffer);
        *unread = buffer.after(count);
        Poll::Ready(Ok(count))
    }

    #[inline]
    pub(super) fn poll_buffer(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        let State { unread, source } = &mut *self.0.borrow_mut();
        let mut buffer = match unread.take() {
            None => ready!(source.poll_buffer(fd, cx))?,
            unread => unread,
        };
        // A caller that keeps many must not stop the stream.
        buffer.iter_mut().for_each(|buffer| buffer.held = None);
        Poll::Ready(Ok(buffer))
    }

    /// Adds to a long run of unread bytes until there are `wanted`.
    #[inline]
    pub(super) fn poll_top_up(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<io::Result<()>> {
        const LONG: usize = 32 << 10;
        let State { unread, source } = &mut *self.0.borrow_mut();
        while unread.as_ref().is_some_and(|unread| (LONG..wanted).contains(&unread.len())) {
            let more = ready!(source.poll_buffer(fd, cx))?.ok_or(io::ErrorKind::UnexpectedEof)?;
            *unread = unread.take().map(|unread| unread.joined(&more));
        }
        Poll::Ready(Ok(()))
    }

    /// Waits until there are unread bytes, or the stream has ended.
    pub(super) fn poll_fill(&self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.borrow_mut();
        if state.unread.is_some() {
            return poll_allowance(cx, 0).map(Ok);
        }
        state.unread = ready!(state.source.poll_buffer(fd, cx))?;
        drop(state);
        self.tell_readers();
        Poll::Ready(Ok(()))
    }

    /// Copies the unread bytes, after adding what has come since if `target` has room for more.
    pub(super) fn peek(&self, fd: &Descriptor, target: &mut [u8]) -> usize {
        let State { unread, source } = &mut *self.0.borrow_mut();
        while unread.as_ref().is_some_and(|unread| unread.len() < target.len()) {
            match source.try_buffer(fd) {
                Ok(Some(more)) => *unread = unread.take().map(|unread| unread.joined(&more)),
                Ok(None) => break,
                Err(error) => {
                    // The bytes come first.
                    _ = keep_for_next_call(fd, error);
                    break;
                }
            }
        }
        target.put(unread.as_deref().unwrap_or_default())
    }

    /// Like `poll_read`, with `WouldBlock` in place of a wait.
    pub(super) fn try_read(&self, fd: &Descriptor, target: &mut [u8]) -> io::Result<usize> {
        let State { unread, source } = &mut *self.0.borrow_mut();
        if unread.is_none() {
            match source.decide(fd)? {
                Source::Socket(socket) => return socket.try_receive(fd, target),
                source => *unread = source.try_buffer(fd)?,
            }
        }
        let count = target.put(unread.as_deref().unwrap_or_default());
        *unread = unread.take().and_then(|unread| unread.after(count));
        Ok(count)
    }

    pub(super) fn put_back(&self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let unread = &mut self.0.borrow_mut().unread;
            let all = [bytes, unread.as_deref().unwrap_or_default()].concat();
            *unread = Some(Buffer::on_heap(all, None));
        }
        self.tell_readers();
    }

    /// Any other readers get their turn at what is unread.
    fn tell_readers(&self) {
        let state = self.0.borrow();
        let wake = state.source.awaited().filter(|_| state.unread.is_some()).map(Awaited::notify);
        drop(state);
        wake.into_iter().for_each(|wake| wake());
    }

    /// Whether the next bytes are still in the socket. If not, they will be after some more reads.
    pub(super) fn stop_reading_ahead(&self, ctx: &crate::Context, fd: &Descriptor) -> bool {
        let State { unread, source } = &mut *self.0.borrow_mut();
        match source {
            _ if !fd.0.unread.is_empty() => return false,
            Source::Ring(receiving) => receiving.cancel(),
            Source::Undecided => {
                *source = Source::Socket(Socket { is_stand_in: ctx.has_ring(), ..Socket::new() });
            }
            Source::Socket(_) => {}
        }
        unread.is_none() && matches!(source, Source::Socket(_))
    }

    pub(super) fn resume_reading_ahead(&self) {
        let mut state = self.0.borrow_mut();
        if let Source::Socket(Socket { is_stand_in: true, watch, .. }) = &mut state.source {
            let watch = watch.take();
            state.source = Source::Undecided;
            drop(state);
            watch.into_iter().for_each(Awaited::dismiss);
        }
    }

    /// Reads by `receive`, which takes up to `room` bytes. Reading ahead must have stopped.
    pub(super) fn poll_socket(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        room: usize,
        receive: impl FnMut(BorrowedFd<'_>) -> SysResult<usize>,
    ) -> Poll<io::Result<usize>> {
        let Source::Socket(socket) = &mut self.0.borrow_mut().source else {
            unreachable!("the ring is still reading ahead")
        };
        ready!(socket.poll_ready(fd, cx))?;
        socket.poll_receive(fd, cx, room, receive)
    }

    /// Lets go of the socket, and gives the bytes that had been received and not read.
    pub(super) fn collect(self, fd: &Descriptor) -> io::Result<Vec<u8>> {
        let State { unread, source } = self.0.into_inner();
        let mut ahead = unread.as_deref().unwrap_or_default().to_vec();
        if let Source::Ring(receiving) = source {
            receiving.collect();
        }
        while let Some(received) = fd.0.unread.take_data(usize::MAX, || false) {
            ahead.extend(received?.bytes);
        }
        Ok(ahead)
    }
}

impl Source {
    #[inline(always)]
    fn decide(&mut self, fd: &Descriptor) -> io::Result<&mut Self> {
        if let Self::Undecided = self {
            *self = with_current(|ctx| Self::new(ctx, fd))??;
        }
        Ok(self)
    }

    fn new(ctx: &crate::Context, fd: &Descriptor) -> crate::Result<Self> {
        // The operation is also what fails for another context's socket.
        if ctx.owns(fd) && !ctx.has_ring() && fd.0.unread.is_empty() {
            return Ok(Self::Socket(Socket::new()));
        }
        Ok(Self::Ring(Awaited::operation(
            ctx,
            RecvMany::new(fd, ctx.stream_pool()?).reading_ahead(),
        )))
    }

    fn awaited(&self) -> Option<&Awaited> {
        match self {
            Self::Undecided => None,
            Self::Ring(receiving) => Some(receiving),
            Self::Socket(socket) => socket.watch.as_ref(),
        }
    }

    #[inline]
    fn poll_buffer(
        &mut self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        let Self::Socket(socket) = self.decide(fd)? else { return self.poll_ring(fd, cx) };
        ready!(socket.poll_ready(fd, cx))?;
        let (mut buffer, may_keep) = with_current(|ctx| ctx.stream_buffer())??;
        let count = ready!(socket.poll_receive(fd, cx, buffer.len(), |fd| buffer.receive(fd)))?;
        buffer.set_len(count);
        let buffer = if may_keep { buffer } else { Buffer::on_heap(buffer.to_vec(), None) };
        Poll::Ready(Ok((count > 0).then_some(buffer)))
    }

    /// Like `poll_buffer`, with `WouldBlock` in place of a wait. It leaves no waker behind, which
    /// would tell the tasks that wait that nothing is left for them.
    fn try_buffer(&mut self, fd: &Descriptor) -> io::Result<Option<Buffer>> {
        match self.decide(fd)? {
            Self::Socket(socket) => {
                let (mut buffer, _) = with_current(|ctx| ctx.stream_buffer())??;
                let count = socket.try_receive(fd, &mut buffer)?;
                Ok((count > 0).then(|| Buffer::on_heap(buffer[..count].to_vec(), None)))
            }
            Self::Ring(receiving) if !receiving.has_shot::<RecvMany>() => Err(Errno::AGAIN.into()),
            ring => match ring.poll_ring(fd, &mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => result,
                Poll::Pending => Err(Errno::AGAIN.into()),
            },
        }
    }

    #[inline]
    fn poll_ring(
        &mut self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        let end = loop {
            let shot = self.awaited().map(|receiving| receiving.poll_shot::<RecvMany>(cx.waker()));
            match ready!(shot.unwrap_or(Poll::Ready(None))) {
                Some(Shot::Item(buffer)) => return Poll::Ready(Ok(Some(buffer))),
                Some(Shot::Stalled(_)) => {}
                Some(Shot::End(end)) => break end,
                None => break Err(context_is_gone()),
            }
        };
        *self = Self::Undecided;
        // Only reading ahead was stopped, and the next poll decides how to go on.
        if end.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ECANCELED)) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        end?;
        // Whoever else is waiting can find the end there at once.
        *self = Self::Socket(Socket::new());
        Poll::Ready(fd.unless_broken(Ok(0)).map(|_| None).map_err(Into::into))
    }
}

impl Socket {
    fn new() -> Self {
        Self { watch: None, is_drained: false, is_stand_in: false, process: Process::current() }
    }

    #[inline(always)]
    fn poll_ready(&mut self, fd: &Descriptor, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.process.is_current() {
            // As on the ring, a read that may have been waiting at a fork is the parent's.
            *self = Self::new();
            return Poll::Ready(Err(Errno::CHILD.into()));
        }
        if !self.is_drained {
            return Poll::Ready(Ok(()));
        }
        let watch = match &self.watch {
            Some(watch) => watch,
            None => self.watch.insert(with_current(|ctx| match ctx.owns(fd) {
                true => Ok(Awaited::watch(ctx, fd.0.raw(), Ownership::Task, Interest::READ)?),
                false => io::Result::Err(Errno::BADF.into()),
            })??),
        };
        let ready = ready!(watch.poll_ready(cx.waker()));
        self.is_drained = false;
        if ready.is_none() {
            self.watch = None;
            return Poll::Ready(Err(context_is_gone()));
        }
        Poll::Ready(Ok(()))
    }

    fn try_receive(&mut self, fd: &Descriptor, target: &mut [u8]) -> io::Result<usize> {
        if !self.process.is_current() {
            *self = Self::new();
            return Err(Errno::CHILD.into());
        }
        let result = fd.0.lend(|socket| target.receive(socket)).unwrap_or(Err(Errno::BADF));
        let result =
            result.map_err(|errno| if errno == Errno::INTR { Errno::AGAIN } else { errno });
        self.is_drained = result == Err(Errno::AGAIN);
        Ok(fd.unless_broken(result)?)
    }

    #[inline(always)]
    fn poll_receive(
        &mut self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        room: usize,
        mut receive: impl FnMut(BorrowedFd<'_>) -> SysResult<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(poll_allowance(cx, room.min(LARGEST_PIECE)));
            match fd.0.lend(&mut receive).unwrap_or(Err(Errno::BADF)) {
                Err(Errno::AGAIN | Errno::INTR) => self.is_drained = true,
                result => {
                    self.is_drained = result.is_ok_and(|count| (1..room).contains(&count));
                    return Poll::Ready(fd.unless_broken(result).map_err(Into::into));
                }
            }
            ready!(self.poll_ready(fd, cx))?;
        }
    }
}
