//! What each core is given.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use super::call::call;
use super::ports::Ports;
use super::queue::{Queue, WhenFull};
use super::shutdown::ShutdownHandle;
use crate::monitor::Origin;
use crate::runtime::net::{TcpListener, ToSocketAddrs, each_address};
use crate::runtime::task::{JoinError, catch_panic, spawn_from};

/// What a launcher's cores have in common.
pub(super) struct Shared {
    pub(super) queues: Vec<Arc<Queue>>,
    pub(super) ports: Ports,
    pub(super) shutdown: ShutdownHandle,
    /// Empty unless the cores are pinned.
    pub(super) cpus: Vec<usize>,
}

/// One of a [`Launcher`](super::Launcher)'s threads, and its way to the others.
///
/// It is cheap to clone, and it and its futures are `Send`.
#[derive(Clone)]
pub struct Core {
    pub(super) index: usize,
    pub(super) shared: Arc<Shared>,
}

impl Core {
    /// Which one this is, from 0. Core 0 is the thread that called the launcher.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.shared.queues.len()
    }

    /// The CPU that it is [pinned](super::Launcher::pin) to, if it is.
    pub fn cpu(&self) -> Option<usize> {
        self.shared.cpus.get(self.index).copied()
    }

    /// The shutdown that all the cores share.
    pub fn shutdown_handle(&self) -> ShutdownHandle {
        self.shared.shutdown.clone()
    }

    /// Listens on an address together with the other cores that ask for it, by `SO_REUSEPORT`.
    ///
    /// The kernel shares out new clients among the listeners that are open. Those in the backlog of
    /// one that closes are reset, unless `net.ipv4.tcp_migrate_req` is set. With port 0, each core's
    /// first call gets one port, each one's second call another, and so on.
    ///
    /// The first to ask gets `AddrInUse` if anything else listens there, even with `SO_REUSEPORT`.
    /// A name is looked up by each core, so it should have the same addresses in the same order.
    ///
    /// ```
    /// let ports = tevring::cores::Launcher::new().threads(2).run(async |core| {
    ///     core.bind("127.0.0.1:0").await?.local_addr()
    /// })?;
    /// assert_eq!(ports[0], ports[1]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "SO_REUSEPORT")]
    pub async fn bind(&self, address: impl ToSocketAddrs) -> io::Result<TcpListener> {
        TcpListener::from_std(each_address(address, |it| ready(self.bind_std(it))).await?)
    }

    /// Like [`Core::bind`], for [callbacks](super::Launcher::run_callbacks). The socket is blocking.
    pub fn bind_std(&self, address: SocketAddr) -> io::Result<std::net::TcpListener> {
        self.shared.ports.listen(self.index, address)
    }

    /// Calls `work` on the core with that index, runs its future there as a task, and gives the result.
    ///
    /// The future need not be `Send`, and can find that core's state in a thread-local. Calls start
    /// in the order in which they were made. While the core's [queue](super::Launcher::queue_capacity)
    /// is full this waits, and dropping it then withdraws the work. Dropped later, it lets the work run.
    ///
    /// A panic of the work's comes back as the error. If there is no such core, or it stops first,
    /// the error says that the task was cancelled.
    ///
    /// ```
    /// use std::cell::Cell;
    ///
    /// thread_local!(static VISITS: Cell<u32> = Cell::new(0));
    ///
    /// let mut earlier = tevring::cores::Launcher::new().threads(3).run(async |core| {
    ///     let visit = || async { VISITS.replace(VISITS.get() + 1) };
    ///     std::io::Result::Ok(core.run_on(2, visit).await?)
    /// })?;
    /// earlier.sort();
    /// assert_eq!(earlier, [0, 1, 2]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn run_on<W, F>(&self, index: usize, work: W) -> Result<F::Output, JoinError>
    where
        W: FnOnce() -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let answer = call(self.queue(index), WhenFull::Wait, work, |work, reply| {
            spawn_from(Origin::of::<F>(), async {
                reply.send(catch_panic(async { work().await }).await)
            });
        });
        answer.await.map_err(|_| JoinError::without_core(index))?.map_err(JoinError::from_panic)
    }

    pub(super) fn queue(&self, index: usize) -> Option<&Queue> {
        self.shared.queues.get(index).map(|queue| &**queue)
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core")
            .field("index", &self.index)
            .field("count", &self.count())
            .field("cpu", &self.cpu())
            .finish()
    }
}
