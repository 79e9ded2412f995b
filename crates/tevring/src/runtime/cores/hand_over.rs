//! Moving a connection to another core.

use std::{fmt, io};

use super::call::{Unanswered, call};
use super::handle::Core;
use super::queue::WhenFull;
use crate::monitor::Origin;
use crate::runtime::net::moving::{Detached, Movable};
use crate::runtime::task::{JoinHandle, spawn_from};
use crate::runtime::{context_is_gone, with_current};

impl Core {
    /// Moves a stream to the core with that index, where a new task calls `serve` with it.
    ///
    /// What had been written is sent first, and what had arrived and not been read goes along, as
    /// does an error that broke the connection. It ends when that core has the stream, and gives the
    /// task's handle. If the core has stopped, or stops first, the error gives the stream back whole.
    ///
    /// While the core's [queue](super::Launcher::queue_capacity) is full this waits. Dropping it
    /// after its first poll does not stop the move, so under a deadline use [`Core::try_hand_over`].
    ///
    /// ```
    /// use tevring::net::UnixStream;
    ///
    /// tevring::cores::Launcher::new().threads(2).run(async |core| {
    ///     let (client, server) = UnixStream::pair()?;
    ///     client.write_all(b"\x01ping").await?;
    ///     let mut shard = [0];
    ///     server.read_exact(&mut shard).await?;
    ///     let serve = async |server: UnixStream| tevring::io::copy(&server, &server).await;
    ///     core.hand_over(shard[0].into(), server, serve).await?;
    ///     let mut echo = [0; 4];
    ///     client.read_exact(&mut echo).await?;
    ///     assert_eq!(&echo, b"ping");
    ///     std::io::Result::Ok(())
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn hand_over<S, W, F>(
        &self,
        index: usize,
        stream: S,
        serve: W,
    ) -> Result<JoinHandle<F::Output>, HandOverError<S, W>>
    where
        S: Movable,
        W: FnOnce(S) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        self.hand_over_in_task(index, WhenFull::Wait, stream, serve).await
    }

    /// Like [`Core::hand_over`], but if the core's queue is full, the error gives the stream back.
    pub async fn try_hand_over<S, W, F>(
        &self,
        index: usize,
        stream: S,
        serve: W,
    ) -> Result<JoinHandle<F::Output>, HandOverError<S, W>>
    where
        S: Movable,
        W: FnOnce(S) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        self.hand_over_in_task(index, WhenFull::Refuse, stream, serve).await
    }

    /// A task of its own does it, so that a caller who gives up does not close the connection.
    async fn hand_over_in_task<S, W, F>(
        &self,
        index: usize,
        when_full: WhenFull,
        stream: S,
        serve: W,
    ) -> Result<JoinHandle<F::Output>, HandOverError<S, W>>
    where
        S: Movable,
        W: FnOnce(S) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        use HandOverError::{Closed, Failed, Full};
        let core = self.clone();
        let moving = async move {
            let both = (Detached::new(stream).await.map_err(Failed)?, serve);
            let answer =
                call(core.queue(index), when_full, both, |(stream, serve), reply| {
                    reply.send(stream.attach().map(|stream| {
                        spawn_from(Origin::of::<F>(), async { serve(stream).await })
                    }));
                });
            Err(match answer.await {
                Ok(started) => return started.map_err(Failed),
                Err(Unanswered::Full((it, serve))) => Full(it.attach().map_err(Failed)?, serve),
                Err(Unanswered::Closed((it, serve))) => Closed(it.attach().map_err(Failed)?, serve),
                Err(Unanswered::Dropped) => Failed(context_is_gone()),
            })
        };
        let task = with_current(|ctx| ctx.spawn(moving)).map_err(Failed)?;
        task.await.map_err(|error| Failed(error.into()))?
    }
}

/// Why a connection was not [handed over](Core::hand_over), with the stream and what was to serve it.
///
/// ```
/// use tevring::net::UnixStream;
///
/// tevring::cores::Launcher::new().threads(1).run(async |core| {
///     let (_client, server) = UnixStream::pair()?;
///     let greet = async |server: UnixStream| server.write_all(b"hello").await;
///     let error = core.hand_over(7, server, greet).await.unwrap_err();
///     let (server, greet) = error.into_inner()?;
///     greet(server).await // here instead
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[non_exhaustive]
pub enum HandOverError<S, W> {
    /// The core's queue is full. Only [`Core::try_hand_over`] says this.
    Full(S, W),
    /// There is no such core, or it has stopped.
    Closed(S, W),
    /// The call was made outside a task of the stream's context, or that has gone. The stream is closed.
    Failed(io::Error),
}

impl<S, W> HandOverError<S, W> {
    /// The stream and what was to serve it, or why they cannot be had.
    pub fn into_inner(self) -> io::Result<(S, W)> {
        match self {
            Self::Full(stream, serve) | Self::Closed(stream, serve) => Ok((stream, serve)),
            Self::Failed(error) => Err(error),
        }
    }
}

impl<S, W> fmt::Display for HandOverError<S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the connection was not handed over: ")?;
        match self {
            Self::Full(..) => f.write_str("the core's queue is full"),
            Self::Closed(..) => f.write_str("the core has stopped, or does not exist"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl<S, W> fmt::Debug for HandOverError<S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(..) => f.write_str("Full(..)"),
            Self::Closed(..) => f.write_str("Closed(..)"),
            Self::Failed(error) => f.debug_tuple("Failed").field(error).finish(),
        }
    }
}

impl<S, W> std::error::Error for HandOverError<S, W> {}

/// This closes the connection.
impl<S, W> From<HandOverError<S, W>> for io::Error {
    fn from(error: HandOverError<S, W>) -> Self {
        match error {
            HandOverError::Full(..) => Self::new(io::ErrorKind::ResourceBusy, error.to_string()),
            HandOverError::Closed(..) => Self::other(error.to_string()),
            HandOverError::Failed(error) => error,
        }
    }
}
