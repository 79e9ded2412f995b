//! An open file, and how to open one.

use std::ffi::{OsStr, OsString};
use std::future::poll_fn;
use std::io::{self, SeekFrom};
use std::path::Path;
use std::rc::Rc;

use rustix::io::Errno;

use super::at_once;
use super::reading::Reading;
use crate::op::internal::{Pause, Seek, Truncate};
use crate::op::{
    Close, Fsync, GetXattr, Install, ListXattr, Metadata, Open, Read, RemoveXattr, SetXattr, Statx,
    Write,
};
use crate::resource::buffer::{BounceBuffer, Bytes};
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers;
use crate::runtime::task::run;
use crate::runtime::turns::allowance;
use crate::runtime::with_current;

/// An open file.
///
/// A read that is dropped is as if it had never been made. A write that is dropped may still be
/// done, in whole or part, but never after a later call on the file.
///
/// With `O_DIRECT`, slices must be aligned as for std's file.
#[derive(Debug)]
pub struct File {
    reading: Reading,
    fd: Descriptor,
    /// The descriptor has other owners.
    is_shared: bool,
}

impl File {
    fn new(fd: Descriptor) -> Self {
        Self { reading: Reading::default(), is_shared: Rc::strong_count(&fd.0) > 1, fd }
    }

    pub(in crate::runtime) fn descriptor(&self) -> &Descriptor {
        &self.fd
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
        let Self { reading, fd, is_shared } = self;
        reading.collect();
        // Dropped calls hold the descriptor until they end. A duplicate would not do, since
        // closing the original releases the process's locks.
        while !is_shared && Rc::strong_count(&fd.0) > 1 {
            run(Pause::new()).await??;
        }
        if let Some(errno) = fd.0.unread.take_error() {
            return Err(errno.into());
        }
        match fd.into_fd() {
            Ok(fd) => Ok(fd.into()),
            Err(fd) if is_shared || fd.0.unread.is_empty() => {
                run(Install::new(&fd)).await?.map(Into::into)
            }
            Err(_) => {
                let why = "the file holds data that a dropped read took, and cannot seek back";
                Err(io::Error::new(io::ErrorKind::ResourceBusy, why))
            }
        }
    }

    /// Closes the file off the loop's thread, and reports an error that dropping it would not.
    pub async fn close(self) -> io::Result<()> {
        self.reading.withdraw();
        let is_alone = Rc::strong_count(&self.fd.0) == 1 && self.fd.0.unread.is_empty();
        if is_alone && at_once::may_use(&self.fd) && self.fd.0.closes_at_once() {
            drop(self);
            allowance().await;
            return Ok(());
        }
        run(Close::new(&self.fd)).await?
    }

    #[cfg(feature = "futures-io")]
    pub(in crate::runtime) fn poll_read(
        &mut self,
        cx: &mut std::task::Context<'_>,
        target: &mut [u8],
    ) -> std::task::Poll<io::Result<usize>> {
        self.reading.poll_read(&self.fd, cx, target)
    }

    /// Reads up to 256 KiB at the file's position. 0 is the end of the file.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reading.read(&self.fd, buffer).await
    }

    /// Appends the rest of the file to `buffer`, and returns how much that was.
    pub async fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        const PIECE: usize = buffers::LARGEST_PIECE;
        let before = buffer.len();
        self.reading.withdraw();
        if at_once::append_rest(&self.fd, buffer).await {
            return Ok(buffer.len() - before);
        }
        let alignment = usize::from(buffers::alignment_for(&self.fd));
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
        self.reading.withdraw();
        let write = Write::new(&self.fd, buffers::aligned_copy_of(&self.fd, bytes));
        run(offset.into_iter().fold(write, Write::at)).await?.0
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
        self.reading.withdraw();
        allowance().await;
        let to_now = match to {
            _ if !self.fd.0.is_idle() => None,
            SeekFrom::Start(offset) => Some(rustix::fs::SeekFrom::Start(offset)),
            SeekFrom::Current(offset) => Some(rustix::fs::SeekFrom::Current(offset)),
            SeekFrom::End(_) => None,
        };
        let Some(to_now) = to_now else { return run(Seek::new(&self.fd, to)).await? };
        let position = self.fd.with_fd(|fd| rustix::fs::seek(fd, to_now)).ok_or(Errno::BADF)??;
        self.fd.0.note_seek(to);
        Ok(position)
    }

    /// Reads up to 256 KiB at `offset`, leaving the position alone.
    pub async fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let room = buffer.len().min(buffers::LARGEST_PIECE);
        poll_fn(|cx| at_once::poll_read_allowance(cx, room)).await;
        if room == 0 {
            return Ok(0);
        }
        if at_once::may_use(&self.fd)
            && let Some(count) = self.fd.0.read_cached(&mut buffer[..room], Some(offset))
        {
            return Ok(count);
        }
        let (read, piece) =
            run(Read::new(&self.fd, buffers::aligned_like(&self.fd, buffer)).at(offset)).await?;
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
        match at_once::may_use(&self.fd).then(|| Metadata::of_local(&self.fd)).flatten() {
            Some(metadata) => Ok(metadata),
            None => run(Statx::of(&self.fd)).await?,
        }
    }

    /// Cuts or extends the file to `size` bytes.
    pub async fn set_len(&self, size: u64) -> io::Result<()> {
        self.reading.withdraw();
        run(Truncate::new(&self.fd, size)).await?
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
        optional_value(GetXattr::of(&self.fd, name)).await
    }

    /// Sets an extended attribute.
    pub async fn set_xattr(&self, name: impl AsRef<OsStr>, value: &[u8]) -> io::Result<()> {
        run(SetXattr::of(&self.fd, name, BounceBuffer::copy_of(value))).await?.0.map(drop)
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

pub(super) async fn optional_value(get: GetXattr) -> io::Result<Option<Vec<u8>>> {
    match run(get).await? {
        Err(error) if error.raw_os_error() == Some(libc::ENODATA) => Ok(None),
        value => value.map(Some),
    }
}

/// The same choices as [`std::fs::OpenOptions`].
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    read: bool,
    write: bool,
    append: bool,
    truncate: bool,
    create: bool,
    create_new: bool,
    mode: Option<u32>,
    custom_flags: i32,
}

macro_rules! switches {
    ($($name:ident: $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $name(&mut self, $name: bool) -> &mut Self {
            self.$name = $name;
            self
        }
    )*};
}

impl OpenOptions {
    /// Everything off.
    pub fn new() -> Self {
        Self::default()
    }

    switches! {
        read: "Opens it for reading.";
        write: "Opens it for writing.";
        append: "Opens it for writing at its end.";
        truncate: "Empties it. This needs `write`.";
        create: "Creates it if it is not there. This needs `write` or `append`.";
        create_new: "Creates it, and fails if it is there. This needs `write` or `append`.";
    }

    /// Sets a new file's permissions, before the umask. The default is 0o666.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.mode = Some(mode);
        self
    }

    /// Adds `O_*` flags, other than the access mode.
    pub fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.custom_flags = flags & !libc::O_ACCMODE;
        self
    }

    fn flags(&self) -> io::Result<i32> {
        let invalid = |why| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        let access = match (self.read, self.write || self.append) {
            (false, false) => return invalid("a file must be opened to read, write or append"),
            (true, false) if self.truncate || self.create || self.create_new => {
                return invalid("creating or truncating a file needs write or append");
            }
            _ if self.append && self.truncate && !self.create_new => {
                return invalid("append and truncate exclude each other");
            }
            (true, false) => libc::O_RDONLY,
            (false, true) => libc::O_WRONLY,
            (true, true) => libc::O_RDWR,
        };
        let switches = [
            (self.append, libc::O_APPEND),
            (self.truncate, libc::O_TRUNC),
            (self.create, libc::O_CREAT),
            (self.create_new, libc::O_CREAT | libc::O_EXCL),
        ];
        Ok(switches
            .iter()
            .filter(|(on, _)| *on)
            .fold(access | self.custom_flags, |all, (_, flag)| all | flag))
    }

    /// Opens the file at `path`.
    pub async fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        allowance().await;
        if let Some(file) = at_once::open(path.as_ref(), self.flags()?) {
            return Ok(File::new(file));
        }
        let open = Open::new(path, self.flags()?).mode(self.mode.unwrap_or(0o666));
        run(open).await?.map(File::new)
    }
}
