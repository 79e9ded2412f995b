//! A context's descriptors, file table and buffers.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::context::Context;
use crate::config::Backend;
use crate::error::Result;
use crate::resource::ReleaseQueue;
use crate::resource::buffer::Buffer;
use crate::resource::descriptor::Descriptor;
use crate::resource::pool::BufferPool;
use crate::sys::splice::Pipe;

impl Context {
    /// Takes over a file, socket or pipe for this context's [operations](crate::op).
    ///
    /// It may be blocking or not. An operation that is submitted to another context gives `EBADF`.
    pub fn descriptor(&self, fd: impl Into<OwnedFd>) -> Descriptor {
        self.engine().adopt_descriptor(self.host(), fd.into())
    }

    /// Takes over some files, and [registers](Context::register) each. If one fails, all are closed.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// let files = ctx.register_files([std::fs::File::open("/dev/zero")?])?;
    /// assert!(files[0].is_registered());
    /// ctx.replace(&files[0], std::fs::File::open("/dev/null")?)?;
    /// ctx.unregister(&files[0])?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn register_files(
        &self,
        files: impl IntoIterator<Item = impl Into<OwnedFd>>,
    ) -> Result<Vec<Descriptor>> {
        files
            .into_iter()
            .map(|file| self.descriptor(file))
            .map(|fd| self.register(&fd).map(|()| fd))
            .collect()
    }

    /// Puts a descriptor in the file table, which spares each operation on it a look-up.
    ///
    /// Fails if the [table](crate::Builder::file_table) is full, or the descriptor has operations.
    pub fn register(&self, fd: &Descriptor) -> Result<()> {
        self.engine().with_operations(self.host(), |core| core.register(fd))
    }

    /// Takes a descriptor out of the file table. Fails if it has operations.
    pub fn unregister(&self, fd: &Descriptor) -> Result<()> {
        self.engine().with_operations(self.host(), |core| core.unregister(fd))
    }

    /// Puts another file behind a descriptor, and in its slot, and closes the old one.
    ///
    /// Fails if it has operations, or is direct.
    pub fn replace(&self, fd: &Descriptor, file: impl Into<OwnedFd>) -> Result<()> {
        let file = file.into();
        self.engine().with_operations(self.host(), |core| core.replace(fd, file))
    }

    /// How many direct descriptors the file table holds, given the descriptor limit.
    pub fn direct_slots(&self) -> u32 {
        self.engine().with_operations(self.host(), |core| core.file_table().direct_slots)
    }

    /// [Cancels](crate::Pending::cancel) every operation on a descriptor, and returns how many there were.
    pub fn cancel_all(&self, fd: &Descriptor) -> usize {
        self.engine().with_operations(self.host(), |core| core.cancel_all(fd))
    }

    /// Cancels a descriptor's operations, collects them and closes it, for all its clones.
    ///
    /// When this returns, a socket's peer sees the end and its port is free. A file that a disk
    /// is still working on closes when that is done. The cancelled handlers run in later passes.
    pub fn close(&self, fd: &Descriptor) {
        self.engine().with_operations(self.host(), |core| core.close(fd));
    }

    /// Makes 1 to 32,768 buffers of `size` bytes for [`RecvMany`](crate::op::RecvMany) to pick from.
    pub fn buffer_pool(&self, count: u16, size: usize) -> Result<BufferPool> {
        BufferPool::new(&self.engine().releases(self.host()), count, size)
    }

    /// The pool that async streams receive into: 16 MiB of address space, touched only as it is used.
    pub(crate) fn stream_pool(&self) -> Result<&BufferPool> {
        match self.shared.stream_pool.get() {
            Some(pool) => Ok(pool),
            None => self
                .buffer_pool(1024, 16 << 10)
                .map(|pool| self.shared.stream_pool.get_or_init(|| pool)),
        }
    }

    /// A whole buffer for a stream to receive into, where the kernel does not pick one, and whether
    /// there are enough for it to be kept.
    pub(crate) fn stream_buffer(&self) -> Result<(Buffer, bool)> {
        let pool = &self.stream_pool()?.0;
        pool.group(self.has_ring(), |_| None);
        Ok(match pool.pick() {
            Some(pool_buf) => (Buffer::pooled(pool_buf, pool.size, None), !pool.is_running_low()),
            None => (Buffer::on_heap(vec![0; pool.size], None), false),
        })
    }

    /// An empty pipe, unless none can be had.
    pub(crate) fn take_pipe(&self) -> Option<Pipe> {
        self.shared.pipe.take().filter(Pipe::is_ours).or_else(|| Pipe::new().ok())
    }

    /// Keeps an empty pipe for the next taker.
    pub(crate) fn keep_pipe(&self, pipe: Pipe) {
        self.shared.pipe.set(Some(pipe));
    }

    /// Whether operations go to a ring, which this sets up if they may.
    pub(crate) fn has_ring(&self) -> bool {
        self.engine().operation_backend() == Backend::IoUring
    }

    /// Whether the running task should send `len` bytes on `fd` itself, rather than by an operation
    /// that would have to copy `copied` of them. The ring pays for what can share a submission.
    #[inline]
    pub(crate) fn should_send_at_once(&self, fd: &Descriptor, len: usize, copied: usize) -> bool {
        /// Copying a larger piece costs more than a system call of its own.
        const LARGEST_BATCHED: usize = 4096;
        let batches = |has_company| has_company || self.scheduler().has_runnable();
        let is_batched =
            copied <= LARGEST_BATCHED && self.engine().ring_has_company().is_some_and(batches);
        !is_batched && self.owns(fd) && self.charge(len)
    }

    /// Whether this context's operations can use `fd`.
    #[inline]
    pub(crate) fn owns(&self, fd: &Descriptor) -> bool {
        self.engine().owns(fd)
    }

    /// Whether a task may make a call on a file itself, as far as abandoned changes go.
    #[inline]
    pub(crate) fn may_use_files_at_once(&self) -> bool {
        !self.engine().has_abandoned_changes()
    }

    /// The same, for an open one.
    #[inline]
    pub(crate) fn may_use_at_once(&self, fd: &Descriptor) -> bool {
        self.owns(fd) && !fd.is_closed() && !fd.is_direct() && self.may_use_files_at_once()
    }

    /// What a new descriptor needs, if `fd`, or with `None` a name, may be used at once.
    pub(crate) fn releases_if_usable_at_once(
        &self,
        fd: Option<&Descriptor>,
    ) -> Option<Rc<ReleaseQueue>> {
        let may = fd.map_or_else(|| self.may_use_files_at_once(), |fd| self.may_use_at_once(fd));
        may.then(|| self.engine().releases(self.host()))
    }

    /// Counts a call of the running task's that need not wait, and moves `len` bytes. False if the
    /// task must first give others a turn: one that never waits would keep the loop to itself.
    #[inline]
    pub(crate) fn charge(&self, len: usize) -> bool {
        const ALLOWANCE: usize = 1 << 20;
        const LEAST_CHARGE: usize = ALLOWANCE / 64;
        let spent = self.shared.spent_in_poll.get();
        // Starting afresh here lets an executor that is nested in a task get on.
        let may_go_on = spent < ALLOWANCE;
        self.shared.spent_in_poll.set(if may_go_on { spent + len.max(LEAST_CHARGE) } else { 0 });
        #[cfg(feature = "tokio")]
        let may_go_on = may_go_on || self.shared.is_new_spender();
        may_go_on
    }

    /// Waits until the ring has let go of abandoned operations' sockets.
    pub(crate) fn collect_abandoned(&self) {
        self.engine().flush_releases(true);
    }

    /// Makes empty buffers, up to 1 GiB in all, that the kernel pins once rather than for each
    /// read or write. The first is page-aligned, and the others follow it without gaps.
    ///
    /// Where they cannot be pinned, as beyond the locked-memory limit, they work as plain ones.
    ///
    /// ```
    /// let ctx = tevring::Context::new()?;
    /// let buffer = ctx.register_buffers(1, 4096)?.remove(0);
    /// let read = tevring::op::Read::new(&ctx.descriptor(std::fs::File::open("/dev/zero")?), buffer);
    /// let _pending = ctx.submit(read, |_, (_, buffer)| assert_eq!(buffer[..], [0; 4096]));
    /// ctx.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn register_buffers(&self, count: usize, size: usize) -> Result<Vec<Buffer>> {
        self.engine().with_operations(self.host(), |core| core.register_buffers(count, size))
    }
}
