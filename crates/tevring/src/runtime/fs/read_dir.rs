//! Listing a directory.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir, StatxFlags, openat, statx};
use rustix::io::Errno;

use super::at_once;
use crate::op::Metadata;
use crate::op::metadata::FileType;
use crate::op::on_thread::OnThread;
use crate::runtime::task::run;
use crate::runtime::turns::{allowance, poll_allowance};

/// How many bytes of the kernel's records are asked for at a time.
const BATCH: usize = 32 << 10;
/// With fewer entries it asks again, which spares a small directory a trip just to find its end.
const FEW: usize = 64;

/// Lists a directory, without `.` and `..`, in no particular order.
///
/// ```
/// tevring::block_on(async {
///     let (mut entries, mut folders) = (tevring::fs::read_dir("/").await?, Vec::new());
///     while let Some(entry) = entries.next_entry().await? {
///         if entry.file_type().await?.is_dir() {
///             folders.push(entry.path());
///         }
///     }
///     assert!(folders.contains(&"/dev".into()));
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub async fn read_dir(path: impl AsRef<Path>) -> io::Result<ReadDir> {
    let path = path.as_ref().to_owned();
    let begin = || {
        let fd = openat(
            CWD,
            &path,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let folder = Arc::new(Folder { fd, path });
        let mut listing = Listing { folder, batch: VecDeque::new(), has_ended: false };
        listing.fetch();
        Ok(listing)
    };
    let listing = run(OnThread::examining(begin)).await??;
    Ok(ReadDir { listing: Arc::new(Mutex::new(listing)), fetch: None })
}

struct Folder {
    fd: OwnedFd,
    path: PathBuf,
}

struct Listing {
    folder: Arc<Folder>,
    batch: VecDeque<io::Result<DirEntry>>,
    has_ended: bool,
}

impl Listing {
    /// Gets the next batch, unless a dropped call has. As with std, an error is the last item.
    fn fetch(&mut self) {
        let mut memory = Vec::with_capacity(BATCH);
        let mut records = RawDir::new(self.folder.fd.as_fd(), memory.spare_capacity_mut());
        while !(self.has_ended || records.is_buffer_empty() && self.batch.len() >= FEW) {
            match records.next() {
                Some(Ok(record)) if [c".", c".."].contains(&record.file_name()) => {}
                Some(Ok(record)) => self.batch.push_back(Ok(DirEntry {
                    folder: self.folder.clone(),
                    name: OsStr::from_bytes(record.file_name().to_bytes()).to_owned(),
                    ino: record.ino(),
                    file_type: (record.file_type() != rustix::fs::FileType::Unknown)
                        .then(|| FileType::of_mode(record.file_type().as_raw_mode())),
                })),
                Some(Err(Errno::INTR)) => {}
                // A directory that has been removed gives that error.
                None | Some(Err(Errno::NOENT)) => self.has_ended = true,
                Some(Err(errno)) => {
                    self.batch.push_back(Err(errno.into()));
                    self.has_ended = true;
                }
            }
        }
    }
}

type Fetch = Pin<Box<dyn Future<Output = io::Result<io::Result<()>>> + Send + Sync>>;

/// The entries of a directory, from [`read_dir`]. It holds at most about 1,400 at a time.
pub struct ReadDir {
    /// The worker thread leaves its batch here, so that whatever becomes of the call, none is lost.
    listing: Arc<Mutex<Listing>>,
    fetch: Option<Fetch>,
}

impl ReadDir {
    /// The next entry, or `None` after the last. Dropping this loses none.
    pub async fn next_entry(&mut self) -> io::Result<Option<DirEntry>> {
        poll_fn(|cx| self.poll_next_entry(cx)).await
    }

    /// [`next_entry`](Self::next_entry), for a future or stream of your own.
    pub fn poll_next_entry(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<DirEntry>>> {
        ready!(poll_allowance(cx, 0));
        loop {
            if let Some(fetch) = &mut self.fetch {
                let fetched = ready!(fetch.as_mut().poll(cx));
                self.fetch = None;
                fetched??;
            }
            // It is locked only if the call of a context that has gone is still waiting for the disk.
            if let Ok(mut listing) = self.listing.try_lock()
                && (listing.has_ended || !listing.batch.is_empty())
            {
                return Poll::Ready(listing.batch.pop_front().transpose());
            }
            let listing = self.listing.clone();
            self.fetch = Some(Box::pin(run(OnThread::examining(move || {
                listing.lock().unwrap_or_else(PoisonError::into_inner).fetch();
                Ok(())
            }))));
        }
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.listing.try_lock().map(|listing| listing.folder.path.clone());
        f.debug_tuple("ReadDir").field(&path.unwrap_or_default()).finish()
    }
}

/// An entry of a directory. As with std, it keeps the directory open.
pub struct DirEntry {
    folder: Arc<Folder>,
    name: OsString,
    ino: u64,
    /// Some file systems do not say.
    file_type: Option<FileType>,
}

impl DirEntry {
    /// Its name, joined to the path that [`read_dir`] was given.
    pub fn path(&self) -> PathBuf {
        self.folder.path.join(&self.name)
    }

    /// Its name alone.
    pub fn file_name(&self) -> OsString {
        self.name.clone()
    }

    /// The inode number that the directory has for it.
    pub fn ino(&self) -> u64 {
        self.ino
    }

    /// Examines the file, or a symbolic link itself, even if the directory has been moved.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        allowance().await;
        if let Some(metadata) = at_once::metadata_in(self.folder.fd.as_fd(), self.name.as_ref()) {
            return Ok(metadata);
        }
        let (folder, name) = (self.folder.clone(), self.name.clone());
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let examine = move || Ok(statx(&folder.fd, name, AtFlags::SYMLINK_NOFOLLOW, wanted)?);
        run(OnThread::examining(examine)).await?.map(Metadata)
    }

    /// What sort of file it is. A symbolic link is not followed.
    pub async fn file_type(&self) -> io::Result<FileType> {
        allowance().await;
        match self.file_type {
            Some(file_type) => Ok(file_type),
            None => Ok(self.metadata().await?.file_type()),
        }
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DirEntry").field(&self.path()).finish()
    }
}
