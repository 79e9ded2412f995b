//! An open file.

use std::ffi::{OsStr, OsString};
use std::future::poll_fn;
use std::io::{self, SeekFrom};
use std::path::Path;
use std::rc::Rc;

use rustix::io::Errno;

use super::at_once;
use super::open_options::OpenOptions;
use super::reading::Reading;
use crate::op::internal::{Pause, Seek, Truncate};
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
#[derive(Debug)]
pub struct File(ThreadBound<State>);

#[derive(Debug)]
struct State {
    reading: Reading,
    fd: Descriptor,
    /// The descriptor has other owners.
    is_shared: bool,
}

impl File {
    fn new(fd: Descriptor) -> Self {
        let is_shared = Rc::strong_count(&fd.0) > 1;
        Self(ThreadBound::new(State { reading: Reading::default(), is_shared, fd }))
    }

    #[inline]
    pub(in crate::runtime) fn descriptor(&self) -> io::Result<&Descriptor> {
        Ok(&self.0.get()?.fd)
    }

    /// The descriptor, with no read left over from a trait's caller.
    fn settled(&self) -> io::Result<&Descriptor> {
        let state = self.0.get()?;
        state.reading.withdraw();
        Ok(&state.fd)
    }

    /// Runs the operation that `make` gives.
    async fn run<O: Operation>(
        &self,
        make: impl FnOnce(&Descriptor) -> O,
    ) -> io::Result<O::Output> {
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

    /// Gives the file back to std, at its present position.
    pub async fn into_std(self) -> io::Result<std::fs::File> {
        let (fd, is_shared) = self.0.into_inner().map(|State { reading, fd, is_shared }| {
            reading.collect();
            (ThreadBound::new(fd), is_shared)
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
            Err(fd) if is_shared || fd.0.unread.is_empty() => run(Install::new(&fd)),
            Err(_) => {
                let why = "the file holds data that a dropped read took, and cannot seek back";
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
            }
        };
        installing.await?.map(Into::into)
    }

    /// Closes the file off the loop's thread, and reports an error that dropping it would not.
    pub async fn close(self) -> io::Result<()> {
        let fd = self.settled()?;
        let is_alone = Rc::strong_count(&fd.0) == 1 && fd.0.unread.is_empty();
        if is_alone && at_once::may_use(fd) && fd.0.closes_at_once() {
            drop(self);
            allowance().await;
            return Ok(());
        }
        self.run(Close::new).await?
    }

    pub(in crate::runtime) fn poll_read(
        &self,
        cx: &mut std::task::Context<'_>,
        target: &mut [u8],
    ) -> std::task::Poll<io::Result<usize>> {
        let State { reading, fd, .. } = self.0.get()?;
        reading.poll_read(fd, cx, target)
    }

    /// Reads up to 256 KiB at the file's position. 0 is the end of the file.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        struct WithdrawOnDrop<'a>(&'a File);
        impl Drop for WithdrawOnDrop<'_> {
            fn drop(&mut self) {
                self.0.0.at_home(|state| state.reading.withdraw());
            }
        }
        // A read through a trait may have been left, and the file have changed since.
        self.settled()?;
        let file = WithdrawOnDrop(self);
        poll_fn(|cx| file.0.poll_read(cx, buffer)).await
    }

    /// Appends the rest of the file to `buffer`, and returns how much that was.
    pub async fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        const PIECE: usize = buffers::LARGEST_PIECE;
        let before = buffer.len();
        self.settled()?;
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
        let write = |fd: &Descriptor| {
            offset.into_iter().fold(Write::new(fd, buffers::aligned_copy_of(fd, bytes)), Write::at)
        };
        self.run(write).await?.0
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

    /// Moves the file's position, and returns the new one.
    pub async fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.settled()?;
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

    /// Flushes its data and metadata to the disk.
    pub async fn sync_all(&self) -> io::Result<()> {
        self.run(Fsync::new).await?
    }

    /// Flushes its data, and the metadata that reading it back needs.
    pub async fn sync_data(&self) -> io::Result<()> {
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
