//! The calls that a task makes itself, since they cannot wait. Each gives `None` if it might, or if
//! anything goes wrong, and then the operation does the job.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::task::{Context, Poll};

use rustix::fs::FileType;
use rustix::path::Arg;

use crate::callback::current;
use crate::op::Metadata;
use crate::op::plan::OpQueue;
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::LARGEST_PIECE;
use crate::runtime::turns::{is_clear, poll_allowance};
use crate::sys::file::cached_status;
use crate::sys::lookup::{Location, Opened};
use crate::sys::thread_bound::ThreadBound;

#[inline]
pub(super) fn may_use(fd: &Descriptor) -> bool {
    current::with(|ctx| ctx.may_use_at_once(fd)) == Some(true)
}

/// A file's bytes count four times. So what passes them on, as hyper does, gets its turn while they
/// are in the processor's cache, and before so many pile up that `malloc` gives their pages back.
#[inline]
pub(super) fn poll_read_allowance(cx: &mut Context<'_>, len: usize) -> Poll<()> {
    poll_allowance(cx, 4 * len)
}

/// Whether a read at the file's position would overtake nothing.
#[inline]
pub(super) fn may_read(fd: &Descriptor) -> bool {
    may_use(fd) && is_clear(fd, OpQueue::Output) && fd.0.unread.is_empty()
}

fn at<T>(path: &Path, work: impl FnOnce(Location<'_>) -> Option<T>) -> Option<T> {
    current::with(crate::Context::may_use_files_at_once)?.then_some(())?;
    path.into_with_c_str(|path| Ok(work(Location::new(path)))).ok()?
}

pub(super) fn metadata(path: &Path, flags: i32) -> Option<Metadata> {
    let found = at(path, |location| location.look_up(flags).ok())?;
    found.medium.is_local().then_some(Metadata(found.status))
}

/// The same for an entry of `folder`, which is not followed.
pub(super) fn metadata_in(folder: BorrowedFd<'_>, name: &Path) -> Option<Metadata> {
    let folder = folder.as_raw_fd() as usize;
    let found = at(name, |name| Location { folder, ..name }.look_up(libc::O_NOFOLLOW).ok())?;
    found.medium.is_local().then_some(Metadata(found.status))
}

fn open_nonblocking(path: &Path, flags: i32) -> Option<Opened> {
    at(path, |location| location.open_local(flags, None))
}

fn adopt(opened: Opened, flags: i32) -> Option<Descriptor> {
    let file = current::with(|ctx| ctx.descriptor(opened.fd))?;
    file.0.note_opened(opened.medium, flags);
    Some(file)
}

pub(super) fn open(path: &Path, flags: i32) -> Option<Descriptor> {
    adopt(open_nonblocking(path, flags)?.with_flags(flags)?, flags)
}

/// A whole file, if it is local and all of it is cached.
pub(super) async fn read(path: &Path, most: usize) -> Option<Vec<u8>> {
    let opened = open_nonblocking(path, libc::O_RDONLY)?;
    let status = cached_status(opened.fd.as_fd()).ok()?;
    let is_file = FileType::from_raw_mode(status.stx_mode.into()).is_file();
    let size = usize::try_from(status.stx_size).ok().filter(|&size| is_file && size <= most)?;
    let (file, mut contents) = (ThreadBound::new(adopt(opened, libc::O_RDONLY)?), Vec::new());
    contents.try_reserve_exact(size).ok()?;
    // A local file's size is exact, so no further read need look for the end.
    while contents.len() < size {
        let room = (size - contents.len()).min(LARGEST_PIECE);
        if append_piece(|| file.get(), &mut contents, room).await? == 0 {
            break;
        }
    }
    Some(contents)
}

async fn append_piece<'a>(
    fd: impl Fn() -> io::Result<&'a Descriptor>,
    target: &mut Vec<u8>,
    room: usize,
) -> Option<usize> {
    poll_fn(|cx| poll_allowance(cx, room)).await;
    let fd = fd().ok()?;
    may_read(fd).then(|| fd.0.append_cached(target, room, None))?
}

/// Appends what is cached from the file's position on. Returns whether that was the rest of it.
pub(super) async fn append_rest<'a>(
    fd: impl Fn() -> io::Result<&'a Descriptor> + Copy,
    target: &mut Vec<u8>,
) -> bool {
    loop {
        if target.len() == target.capacity() && target.try_reserve(4096).is_err() {
            return false;
        }
        let room = (target.capacity() - target.len()).min(LARGEST_PIECE);
        match append_piece(fd, target, room).await {
            Some(1..) => {}
            count => return count.is_some(),
        }
    }
}
