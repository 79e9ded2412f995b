//! An open file.

use std::ffi::{OsStr, OsString};
use std::fs::{FileTimes, Permissions};
use std::future::poll_fn;
use std::io::{self, SeekFrom};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use rustix::io::Errno;

use super::at_once;
use super::open_options::OpenOptions;
use super::state::State;
use super::writing::WriteOrder;
use crate::op::internal::{Pause, Seek, Truncate};
use crate::op::on_thread::OnThread;
use crate::op::{
    Close, Fsync, GetXattr, Install, ListXattr, Metadata, Operation, Read, RemoveXattr, SetXattr,
    Statx, Write,
};
use crate::resource::buffer::{BounceBuffer, Bytes};
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers;
use crate::runtime::task::run;
use crate::runtime::turns::allowance;
use crate::runtime::with_current;
use crate::sys::thread_bound::ThreadBound;

/// An open file.
///
/// A read that is dropped is as if it had never been made. A write that is dropped may still be
/// done, in whole or part, but never after a later call on the file.
///
/// With `O_DIRECT`, slices must be aligned as for std's file.
///
/// Like a [socket](crate::net), it is `Send` and `Sync`, but works only on its context's thread.
///
/// # Writing through `AsyncWrite`
///
/// The methods here report a write once the kernel has it. `poll_write` must take nothing while it
/// is pending, so it copies up to 256 KiB, reports that, and has a worker thread write it. Every
/// later call on this `File` comes after that write, and its error goes to the next write,
/// [`flush`](Self::flush), sync, [`close`](Self::close) or [`into_std`](Self::into_std).
///
/// Flush to hear of that error, and before the file is used by name or through another handle.
/// Dropping the file or its context, or [`std::process::exit`], finishes the write there and then.
#[derive(Debug)]
pub struct File(ThreadBound<State>);

struct WithdrawOnDrop<'a>(&'a File);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.0.0.at_home(State::withdraw);
    }
}

impl File {
    fn new(fd: Descriptor) -> Self {
        Self(ThreadBound::new(State::new(fd)))
    }

    /// For standard input, output or error, whose handles share `fd` and `order`.
    pub(in crate::runtime) fn standard(fd: Descriptor, order: WriteOrder) -> Self {
        Self(ThreadBound::new(State::standard(fd, order)))
    }

    #[inline]
    pub(in crate::runtime) fn state(&self) -> io::Result<&State> {
        self.0.get()
    }

    #[inline]
    pub(in crate::runtime) fn descriptor(&self) -> io::Result<&Descriptor> {
        Ok(&self.0.get()?.fd)
    }

    /// The descriptor, with nothing left over from a trait's call that has yet to succeed.
    fn settled(&self) -> io::Result<&Descriptor> {
        let state = self.0.get()?;
        state.withdraw();
        Ok(&state.fd)
    }

    /// Waits for the write and the seek that a trait's caller has left under way.
    #[inline]
    pub(in crate::runtime) fn catch_up(&self) -> impl Future<Output = io::Result<()>> {
        poll_fn(|cx| self.0.get()?.poll_caught_up(cx))
    }

    /// The same, and reports the write's error.
    fn check_earlier(&self) -> impl Future<Output = io::Result<()>> {
        poll_fn(|cx| self.0.get()?.poll_checked(cx))
    }

    /// Runs the operation that `make` gives.
    async fn run<O: Operation>(
        &self,
        make: impl FnOnce(&Descriptor) -> O,
    ) -> io::Result<O::Output> {
        self.catch_up().await?;
        self.descriptor().map(make).map(run)?.await
    }

    /// Opens a file for reading.
    pub async fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().read(true).open(path).await
    }

    /// Opens a file for writing, creating or emptying it.
    pub async fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(path).await
    }

    /// Creates a file for reading and writing, and fails if it is there.
    pub async fn create_new(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::options().read(true).write(true).create_new(true).open(path).await
    }

    /// Other ways to open a file.
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Takes over a file of std's, at its present position.
    pub fn from_std(file: std::fs::File) -> io::Result<Self> {
        with_current(|ctx| Self::new(ctx.descriptor(file)))
    }

    /// Another handle to the open file, which shares its position.
    pub async fn try_clone(&self) -> io::Result<Self> {
        self.settled()?;
        Self::from_std(self.run(Install::new).await??.into())
    }

    /// Gives the file back to std, at its present position.
    pub async fn into_std(self) -> io::Result<std::fs::File> {
        self.check_earlier().await?;
        let (fd, duplicate, is_shared) = self.0.into_inner().map(|state| {
            let (is_shared, (fd, duplicate)) = (state.is_shared, state.into_descriptors());
            (ThreadBound::new(fd), duplicate.and_then(|it| it.into_fd().ok()), is_shared)
        })?;
        // Dropped calls hold the descriptor until they end. A duplicate would not do, since
        // closing the original releases the process's locks.
        while !is_shared && Rc::strong_count(&fd.get()?.0) > 1 {
            run(Pause::new()).await??;
        }
        if let Some(errno) = fd.get()?.0.unread.take_error() {
            return Err(errno.into());
        }
        let installing = match fd.into_inner()?.into_fd() {
            Ok(fd) => return Ok(fd.into()),
            Err(fd) if is_shared || fd.0.unread.is_empty() => match duplicate {
                Some(duplicate) => return Ok(duplicate.into()),
                None => run(Install::new(&fd)),
            },
            Err(_) => {
                let why = "the file holds data that a dropped read took, and cannot seek back";
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
            }
        };
        installing.await?.map(Into::into)
    }

    /// Gives back a pipe, whose dropped calls can be collected without a wait.
    pub(in crate::runtime) fn into_fd(self) -> io::Result<OwnedFd> {
        self.0.into_inner()?.into_descriptors().0.into_fd().map_err(|_| {
            let why = "a dropped read of the pipe is still under way, or has taken data";
            io::Error::new(io::ErrorKind::ResourceBusy, why)
        })
    }

    /// Closes the file off the loop's thread, and reports an error that dropping it would not.
    pub async fn close(self) -> io::Result<()> {
        let written = self.check_earlier().await;
        let fd = self.settled()?;
        let is_alone = Rc::strong_count(&fd.0) == 1 && fd.0.unread.is_empty();
        if is_alone && at_once::may_use(fd) && fd.0.closes_at_once() {
            drop(self);
            allowance().await;
            return written;
        }
        written.and(self.run(Close::new).await?)
    }

    pub(in crate::runtime) fn poll_read(
        &self,
        cx: &mut std::task::Context<'_>,
        target: &mut [u8],
    ) -> std::task::Poll<io::Result<usize>> {
        self.0.get()?.poll_read(cx, target)
    }

    /// Reads up to 256 KiB at the file's position. 0 is the end of the file.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A read through a trait may have been left, and the file have changed since.
        self.settled()?;
        let file = WithdrawOnDrop(self);
        let read = poll_fn(|cx| file.0.poll_read(cx, buffer)).await;
        // A read that has ended at home leaves nothing behind.
        if read.is_ok() {
            std::mem::forget(file);
        }
        read
    }

    /// Appends the rest of the file to `buffer`, and returns how much that was.
    pub async fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        const PIECE: usize = buffers::LARGEST_PIECE;
        let before = buffer.len();
        self.settled()?;
        self.catch_up().await?;
        if at_once::append_rest(|| self.descriptor(), buffer).await {
            return Ok(buffer.len() - before);
        }
        let alignment = usize::from(buffers::alignment_for(self.descriptor()?));
        let mut memory = vec![0; alignment - 1 + PIECE];
        let padding = memory.as_ptr().align_offset(alignment);
        let piece = &mut memory[padding..][..PIECE];
        loop {
            match self.read(piece).await? {
                0 => return Ok(buffer.len() - before),
                count => buffer.extend_from_slice(&piece[..count]),
            }
        }
    }

    async fn write_piece(&self, bytes: &[u8], offset: Option<u64>) -> io::Result<usize> {
        self.settled()?;
        self.check_earlier().await?;
        let write = |fd: &Descriptor| {
            offset.into_iter().fold(Write::new(fd, buffers::aligned_copy_of(fd, bytes)), Write::at)
        };
        self.run(write).await?.0
    }

    /// Writes as `poll_write` does, and waits until the kernel has the bytes.
    pub(in crate::runtime) async fn write_when_ready(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = WithdrawOnDrop(self);
        let count = poll_fn(|cx| file.0.state()?.poll_write(cx, bytes)).await?;
        file.0.check_earlier().await.map(|()| count)
    }

    async fn write_pieces(&self, mut bytes: &[u8], mut offset: Option<u64>) -> io::Result<()> {
        if bytes.is_empty() {
            allowance().await;
        }
        while !bytes.is_empty() {
            let count = buffers::progress(self.write_piece(bytes, offset).await?)?;
            (bytes, offset) = (&bytes[count..], offset.map(|offset| offset + count as u64));
        }
        Ok(())
    }

    /// Writes up to 256 KiB at the file's position, and returns how much.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_piece(bytes, None).await
    }

    /// Writes all of `bytes` at the file's position.
    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_pieces(bytes, None).await
    }

    /// Waits until the kernel has all that was written through `AsyncWrite`, and reports its error.
    /// It does not wait for the disk, as [`sync_all`](Self::sync_all) does.
    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.0.get()?.poll_flush(cx)).await
    }

    /// Moves the file's position, and returns the new one.
    pub async fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.settled()?;
        self.catch_up().await?;
        allowance().await;
        let fd = self.descriptor()?;
        let to_now = match to {
            _ if !fd.0.is_idle() => None,
            SeekFrom::Start(offset) => Some(rustix::fs::SeekFrom::Start(offset)),
            SeekFrom::Current(offset) => Some(rustix::fs::SeekFrom::Current(offset)),
            SeekFrom::End(_) => None,
        };
        let Some(to_now) = to_now else { return self.run(|fd| Seek::new(fd, to)).await? };
        let position = fd.with_fd(|fd| rustix::fs::seek(fd, to_now)).ok_or(Errno::BADF)??;
        fd.0.note_seek(to);
        Ok(position)
    }

    /// Reads up to 256 KiB at `offset`, leaving the position alone.
    pub async fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let room = buffer.len().min(buffers::LARGEST_PIECE);
        self.catch_up().await?;
        poll_fn(|cx| at_once::poll_read_allowance(cx, room)).await;
        if room == 0 {
            return Ok(0);
        }
        let fd = self.descriptor()?;
        if at_once::may_use(fd)
            && let Some(count) = fd.0.read_cached(&mut buffer[..room], Some(offset))
        {
            return Ok(count);
        }
        let (read, piece) =
            self.run(|fd| Read::new(fd, buffers::aligned_like(fd, buffer)).at(offset)).await?;
        buffers::deliver(piece.bytes(), buffer);
        read
    }

    /// Writes all of `bytes` at `offset`, leaving the position alone.
    pub async fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_pieces(bytes, Some(offset)).await
    }

    /// Examines the file.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        self.catch_up().await?;
        allowance().await;
        let local =
            self.descriptor().map(|fd| at_once::may_use(fd).then(|| Metadata::of_local(fd)))?;
        match local.flatten() {
            Some(metadata) => Ok(metadata),
            None => self.run(Statx::of).await?,
        }
    }

    /// Cuts or extends the file to `size` bytes.
    pub async fn set_len(&self, size: u64) -> io::Result<()> {
        self.settled()?;
        self.run(|fd| Truncate::new(fd, size)).await?
    }

    /// Sets its permission bits.
    #[doc(alias = "fchmod")]
    pub async fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        self.run(|fd| OnThread::changing_file(fd, |file| file.set_permissions(permissions))).await?
    }

    /// Sets when it was last read or changed, or both.
    ///
    /// ```
    /// use std::time::SystemTime;
    /// use tevring::fs::{self, File, FileTimes};
    ///
    /// let path = std::env::temp_dir().join(format!("times-{}", std::process::id()));
    /// tevring::block_on(async {
    ///     let file = File::create(&path).await?;
    ///     file.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH)).await?;
    ///     assert_eq!(file.metadata().await?.accessed()?, SystemTime::UNIX_EPOCH);
    ///     fs::remove_file(&path).await
    /// })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "futimens")]
    pub async fn set_times(&self, times: FileTimes) -> io::Result<()> {
        self.run(|fd| OnThread::changing_file(fd, move |file| file.set_times(times))).await?
    }

    /// Sets when its contents last changed.
    pub async fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.set_times(FileTimes::new().set_modified(time)).await
    }

    /// Flushes its data and metadata to the disk.
    pub async fn sync_all(&self) -> io::Result<()> {
        self.check_earlier().await?;
        self.run(Fsync::new).await?
    }

    /// Flushes its data, and the metadata that reading it back needs.
    pub async fn sync_data(&self) -> io::Result<()> {
        self.check_earlier().await?;
        self.run(|fd| Fsync::new(fd).data_only()).await?
    }

    /// An extended attribute's value, or `None` if the file has none of that name.
    pub async fn get_xattr(&self, name: impl AsRef<OsStr>) -> io::Result<Option<Vec<u8>>> {
        optional_value(self.run(|fd| GetXattr::of(fd, name)).await?)
    }

    /// Sets an extended attribute.
    pub async fn set_xattr(&self, name: impl AsRef<OsStr>, value: &[u8]) -> io::Result<()> {
        self.run(|fd| SetXattr::of(fd, name, BounceBuffer::copy_of(value))).await?.0.map(drop)
    }

    /// The names of its extended attributes.
    pub async fn list_xattr(&self) -> io::Result<Vec<OsString>> {
        self.run(ListXattr::of).await?
    }

    /// Removes an extended attribute.
    pub async fn remove_xattr(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        self.run(|fd| RemoveXattr::of(fd, name)).await?
    }
}

/// For a file that an [`Open`](crate::op::Open) opened, say beneath a folder with `RESOLVE_BENEATH`.
impl From<Descriptor> for File {
    fn from(fd: Descriptor) -> Self {
        Self::new(fd)
    }
}

pub(super) fn optional_value(value: io::Result<Vec<u8>>) -> io::Result<Option<Vec<u8>>> {
    match value {
        Err(error) if error.raw_os_error() == Some(libc::ENODATA) => Ok(None),
        value => value.map(Some),
    }
}

impl OpenOptions {
    /// Opens the file at `path`.
    pub async fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_descriptor(path.as_ref()).await.map(File::new)
    }
}
