//! Copying from one stream to another.
//!
//! Small messages go as a read and a write would take them. Bulk is spliced through the context's
//! one pipe, which is emptied within the same poll: what the target has no room for is copied out.
//! So a copy that waits holds no pipe, and one that is dropped leaves nothing in it.

use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;

use super::calls::{BoundStream, Sending};
use super::reading::Target;
use super::stream::Stream;
use super::tcp_stream::TcpStream;
use super::unix_stream::UnixStream;
use super::writing::may_splice;
use crate::resource::buffer::Buffer;
use crate::runtime::with_current;
use crate::sys::splice::Pipe;

/// A read of this much is a sign of bulk. It fills one of the buffers that streams receive into.
const LARGE: usize = 16 << 10;
/// How many reads in a row it takes to change between splicing and copying.
const STREAK: u8 = 4;

/// A stream that can be [copied](copy) from and to: a [`TcpStream`], a [`UnixStream`] or a half of one.
pub trait Connection: Sealed {}

pub trait Sealed {
    fn stream(&self) -> &BoundStream;
}

macro_rules! connections {
    ($($stream:ty),*) => {$(
        impl Connection for $stream {}

        impl Sealed for $stream {
            fn stream(&self) -> &BoundStream {
                &self.0
            }
        }
    )*};
}

connections!(TcpStream, UnixStream);

/// Writes to `to` what comes from `from`, until that ends, and returns how much it was.
///
/// It does not shut `to` down, so more can follow. It holds no buffer while it has nothing to send.
///
/// Dropping it loses nothing. A byte that it has taken is either left for the next read of `from`,
/// or goes on to `to` before any later write, for as long as `to` lives. A flush waits for those,
/// and so does the next copy before it ends.
///
/// ```
/// use tevring::{io, net::UnixStream};
///
/// tevring::block_on(async {
///     let ((client, from), (to, server)) = (UnixStream::pair()?, UnixStream::pair()?);
///     client.write_all(b"ping").await?;
///     drop(client);
///     assert_eq!(io::copy(&from, &to).await?, 4);
///     assert_eq!(server.read_buffer().await?.as_deref(), Some(&b"ping"[..]));
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[doc(alias = "splice")]
pub async fn copy(from: &impl Connection, to: &impl Connection) -> io::Result<u64> {
    Copying::new(from.stream(), to.stream()).run().await
}

/// [Copies](copy) both ways until both have ended, and returns how much went from `a` to `b` and
/// from `b` to `a`.
///
/// When one stream ends, the other is shut down for writing, and the opposite direction goes on.
/// An error ends both directions. Dropping it loses nothing, as for [`copy`].
///
/// ```
/// use tevring::{io, net::UnixStream};
///
/// tevring::block_on(async {
///     let ((client, a), (b, server)) = (UnixStream::pair()?, UnixStream::pair()?);
///     for (end, words) in [(&client, "ping"), (&server, "pong!")] {
///         end.write_all(words.as_bytes()).await?;
///         end.shutdown(std::net::Shutdown::Write).await?;
///     }
///     assert_eq!(io::copy_bidirectional(&a, &b).await?, (4, 5));
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub async fn copy_bidirectional(
    a: &impl Connection,
    b: &impl Connection,
) -> io::Result<(u64, u64)> {
    let (a, b) = (a.stream(), b.stream());
    let mut directions = [(pin!(copy_and_close(a, b)), None), (pin!(copy_and_close(b, a)), None)];
    poll_fn(|cx| {
        for (direction, count) in directions.iter_mut().filter(|(_, count)| count.is_none()) {
            if let Poll::Ready(copied) = Pin::as_mut(direction).poll(cx) {
                *count = Some(copied?);
            }
        }
        directions[0].1.zip(directions[1].1).map_or(Poll::Pending, |counts| Poll::Ready(Ok(counts)))
    })
    .await
}

async fn copy_and_close(from: &BoundStream, to: &BoundStream) -> io::Result<u64> {
    let count = Copying::new(from, to).run().await?;
    match to.shutdown(Shutdown::Write).await {
        // If that was a reset, the other direction has heard of it or will.
        Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(count),
        result => result.map(|()| count),
    }
}

struct Copying<'a> {
    from: &'a BoundStream,
    to: &'a BoundStream,
    sending: Option<Sending<'a>>,
    /// A copy of what `sending` has, if that began behind another write.
    spare: Option<Box<[u8]>>,
    count: u64,
    is_bulk: bool,
    /// How many reads in a row have spoken against `is_bulk`.
    streak: u8,
}

impl<'a> Copying<'a> {
    fn new(from: &'a BoundStream, to: &'a BoundStream) -> Self {
        Self { from, to, sending: None, spare: None, count: 0, is_bulk: false, streak: 0 }
    }

    async fn run(&mut self) -> io::Result<u64> {
        poll_fn(|cx| self.poll_to_end(cx)).await?;
        // The last bytes may be on their way from an earlier copy that was dropped.
        self.to.flush().await.map(|()| self.count)
    }

    #[inline]
    fn poll_to_end(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            if let Some(sending) = &mut self.sending {
                ready!(sending.poll::<Buffer>(cx))?;
                (self.sending, self.spare) = (None, None);
            }
            let Some(buffer) = ready!(self.poll_next(cx))? else { return Poll::Ready(Ok(())) };
            let (sent, to) = (self.to.try_at_once(&buffer)?, self.to.get()?);
            if sent < buffer.len() {
                self.spare = (!to.output.is_clear(&to.fd)).then(|| buffer[sent..].into());
                self.sending = Some(self.to.submit(buffer, sent)?);
            }
        }
    }

    /// Both ends, so that nothing is taken from one if the other is another thread's.
    #[inline]
    fn ends(&self) -> io::Result<(&'a Stream, &'a Stream)> {
        Ok((self.from.get()?, self.to.get()?))
    }

    /// The next bytes that could not be spliced, or `None` at the end.
    #[inline]
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Buffer>>> {
        let (from, _) = self.ends()?;
        while self.is_bulk
            && let Some(pipe) = self.prepare_splice()?
        {
            let spliced = self.poll_splice(&pipe, cx)?;
            with_current(|ctx| ctx.keep_pipe(pipe))?;
            match ready!(spliced) {
                (0, _) => return Poll::Ready(Ok(None)),
                (count, rest) => {
                    self.note(from, count);
                    if !rest.is_empty() {
                        return Poll::Ready(Ok(Some(Buffer::on_heap(rest, None))));
                    }
                }
            }
        }
        let buffer = ready!(from.input.poll_buffer(&from.fd, cx))?;
        buffer.iter().for_each(|buffer| self.note(from, buffer.len()));
        Poll::Ready(Ok(buffer))
    }

    #[inline]
    fn note(&mut self, from: &Stream, count: usize) {
        self.count += count as u64;
        self.streak = if (count >= LARGE) == self.is_bulk { 0 } else { self.streak + 1 };
        if self.streak == STREAK {
            (self.is_bulk, self.streak) = (!self.is_bulk, 0);
            from.input.resume_reading_ahead();
        }
    }

    /// An empty pipe, if a splice would overtake no bytes on either stream.
    fn prepare_splice(&self) -> io::Result<Option<Pipe>> {
        let (from, to) = self.ends()?;
        with_current(|ctx| {
            let pipe = ctx.take_pipe()?;
            let is_ready = [from, to].iter().all(|end| may_splice(ctx, &end.fd))
                && from.input.stop_reading_ahead(ctx, &from.fd)
                && to.output.is_clear(&to.fd);
            if !is_ready {
                ctx.keep_pipe(pipe);
                return None;
            }
            Some(pipe)
        })
    }

    /// How much it took from the source, and the part of that which is still to be sent.
    fn poll_splice(&self, pipe: &Pipe, cx: &mut Context<'_>) -> Poll<io::Result<(usize, Vec<u8>)>> {
        let (from, to) = self.ends()?;
        let mut rest = Vec::new();
        let count = ready!(from.input.poll_socket(&from.fd, cx, Pipe::SIZE, |socket| {
            match pipe.fill(socket) {
                // A splice stops at urgent data as if nothing followed, and may be refused.
                Ok(0)
                | Err(Errno::AGAIN | Errno::INVAL | Errno::NOMEM | Errno::NOSYS | Errno::PERM) => {
                    rest.reserve(4 * LARGE);
                    rest.receive(socket)
                }
                result => result,
            }
        }))?;
        if rest.len() < count {
            let (sent, error) = super::lend(&to.fd, |to| io::Result::Ok(pipe.send(to, count)))?;
            // The write of the rest meets it again.
            error.map(|errno| to.fd.keep_send_error(errno));
            rest = pipe.drain(count - sent)?;
        }
        Poll::Ready(Ok((count, rest)))
    }
}

impl Drop for Copying<'_> {
    fn drop(&mut self) {
        if let Some((bytes, sending)) = self.spare.take().zip(self.sending.take()) {
            sending.put_back_if_withdrawn(bytes, self.from);
        }
        self.from.at_home(|from| from.input.resume_reading_ahead());
    }
}
