//! An open file.

use std::ffi::{OsStr, OsString};
use std::future::poll_fn;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;

use super::{Metadata, OpenOptions};
use crate::callback::Awaited;
use crate::op::{
    Close, Fsync, GetXattr, Install, ListXattr, Operation, Read, RemoveXattr, SetXattr, Statx,
    Write,
};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::runtime::buffers::{self, LARGEST_PIECE};
use crate::runtime::task::{run, spawn_blocking};
use crate::runtime::{context_is_gone, with_current};

/// An open file. Dropping a read loses nothing; a write that is dropped may still be done.
#[derive(Debug)]
pub struct File {
    /// A read at the file's position, which may have outlived its future.
    reading: Option<Awaited>,
    /// What such a read got beyond what its successor had room for.
    ahead: Vec<u8>,
    /// Likewise a write, which moves the position too.
    writing: Option<Awaited>,
    fd: Descriptor,
}

impl File {
    pub(super) fn new(fd: Descriptor) -> Self {
        Self { reading: None, ahead: Vec::new(), writing: None, fd }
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
    pub async fn into_std(mut self) -> io::Result<std::fs::File> {
        self.settle().await?;
        match self.fd.into_fd() {
            Ok(fd) => Ok(fd.into()),
            // A dropped call is still under way, and keeps the original open.
            Err(fd) => run(Install::new(&fd)).await?.map(Into::into),
        }
    }

    /// Closes the file off the loop's thread, and reports an error that dropping it would not.
    pub async fn close(mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_written(cx)).await?;
        run(Close::new(&self.fd)).await?
    }

    fn poll_received(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(reading) = &self.reading {
            let finished = ready!(reading.poll_finished::<Read<Vec<u8>>>(cx.waker()));
            self.reading = None;
            let result;
            (result, self.ahead) = finished.ok_or_else(context_is_gone)?.into_output();
            result?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_written(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let Some(writing) = &self.writing else { return Poll::Ready(Ok(0)) };
        let finished = ready!(writing.poll_finished::<Write<Vec<u8>>>(cx.waker()));
        self.writing = None;
        let (written, buffer) = finished.ok_or_else(context_is_gone)?.into_output();
        buffers::recycle(buffer);
        Poll::Ready(written)
    }

    pub(in crate::runtime) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        target: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_written(cx))?;
        if self.reading.is_none() && self.ahead.is_empty() && !target.is_empty() {
            let read = Read::new(&self.fd, buffers::with_room(target.len().min(LARGEST_PIECE)));
            self.reading = Some(with_current(|ctx| Awaited::operation(ctx, read))?);
        }
        ready!(self.poll_received(cx))?;
        let rest = self.ahead.split_off(target.len().min(self.ahead.len()));
        Poll::Ready(Ok(buffers::deliver(std::mem::replace(&mut self.ahead, rest), target)))
    }

    fn seek_now(&self, to: SeekFrom) -> io::Result<u64> {
        let to = match to {
            SeekFrom::Start(offset) => rustix::fs::SeekFrom::Start(offset),
            SeekFrom::Current(offset) => rustix::fs::SeekFrom::Current(offset),
            SeekFrom::End(offset) => rustix::fs::SeekFrom::End(offset),
        };
        Ok(self.fd.with_fd(|fd| rustix::fs::seek(fd, to)).ok_or(Errno::BADF)??)
    }

    /// Brings the kernel's position to where the caller has got, after any dropped call.
    async fn settle(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_written(cx)).await?;
        // A pipe or terminal has no position, and its read may never end.
        if (self.reading.is_some() || !self.ahead.is_empty()) && self.fd.0.kind() == Kind::File {
            poll_fn(|cx| self.poll_received(cx)).await?;
            self.seek_now(SeekFrom::Current(-(self.ahead.len() as i64)))?;
            self.ahead.clear();
        }
        Ok(())
    }

    /// Reads up to 256 KiB at the file's position. 0 is the end of the file.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|cx| self.poll_read(cx, buffer)).await
    }

    /// Appends the rest of the file to `buffer`, and returns how much that was.
    pub async fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let (before, mut piece) = (buffer.len(), vec![0; 64 << 10]);
        loop {
            match self.read(&mut piece).await? {
                0 => return Ok(buffer.len() - before),
                count => buffer.extend_from_slice(&piece[..count]),
            }
        }
    }

    /// Writes up to 256 KiB at the file's position, and returns how much.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.settle().await?;
        let write =
            Write::new(&self.fd, buffers::copy_of(&bytes[..bytes.len().min(LARGEST_PIECE)]));
        self.writing = Some(with_current(|ctx| Awaited::operation(ctx, write))?);
        poll_fn(|cx| self.poll_written(cx)).await
    }

    /// Writes all of `bytes` at the file's position.
    pub async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[progress(self.write(bytes).await?)?..];
        }
        Ok(())
    }

    /// Moves the file's position, and returns the new one.
    pub async fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.settle().await?;
        match to {
            // A network file system has to ask its server where the end is.
            SeekFrom::End(_) => self.blocking(move |mut file| file.seek(to)).await,
            _ => self.seek_now(to),
        }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce(std::fs::File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let duplicate = self.fd.with_fd(|fd| fd.try_clone_to_owned()).ok_or(Errno::BADF)??;
        spawn_blocking(move || call(duplicate.into())).await?
    }

    /// Reads up to 256 KiB at `offset`, leaving the position alone.
    pub async fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let (read, piece) = run(Read::new(
            &self.fd,
            buffers::with_room(buffer.len().min(LARGEST_PIECE)),
        )
        .at(offset))
        .await?;
        read.map(|_| buffers::deliver(piece, buffer))
    }

    /// Writes all of `bytes` at `offset`, leaving the position alone.
    pub async fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let piece = buffers::copy_of(&bytes[..bytes.len().min(LARGEST_PIECE)]);
            let count = progress(buffers::write(Write::new(&self.fd, piece).at(offset)).await?)?;
            (bytes, offset) = (&bytes[count..], offset + count as u64);
        }
        Ok(())
    }

    /// Examines the file.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        run(Statx::of(&self.fd)).await?
    }

    /// Cuts or extends the file to `size` bytes.
    pub async fn set_len(&self, size: u64) -> io::Result<()> {
        self.blocking(move |file| file.set_len(size)).await
    }

    /// Flushes its data and metadata to the disk.
    pub async fn sync_all(&self) -> io::Result<()> {
        run(Fsync::new(&self.fd)).await?
    }

    /// Flushes its data, and the metadata that reading it back needs.
    pub async fn sync_data(&self) -> io::Result<()> {
        run(Fsync::new(&self.fd).data_only()).await?
    }

    /// An extended attribute's value, or `None` if the file has none of that name.
    pub async fn get_xattr(&self, name: impl AsRef<OsStr>) -> io::Result<Option<Vec<u8>>> {
        super::optional_value(GetXattr::of(&self.fd, name)).await
    }

    /// Sets an extended attribute.
    pub async fn set_xattr(&self, name: impl AsRef<OsStr>, value: &[u8]) -> io::Result<()> {
        buffers::write(SetXattr::of(&self.fd, name, buffers::copy_of(value))).await.map(drop)
    }

    /// The names of its extended attributes.
    pub async fn list_xattr(&self) -> io::Result<Vec<OsString>> {
        run(ListXattr::of(&self.fd)).await?
    }

    /// Removes an extended attribute.
    pub async fn remove_xattr(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        run(RemoveXattr::of(&self.fd, name)).await?
    }
}

/// For a file that an [`Open`](crate::op::Open) opened, say beneath a folder with `RESOLVE_BENEATH`.
impl From<Descriptor> for File {
    fn from(fd: Descriptor) -> Self {
        Self::new(fd)
    }
}

fn progress(written: usize) -> io::Result<usize> {
    if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) }
}
