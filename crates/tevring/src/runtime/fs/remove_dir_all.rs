//! Removing a tree. std's way recurses, for which a worker thread's stack is too small, and cannot
//! be stopped.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

use crate::op::on_thread::OnThread;
use crate::runtime::task::run;
use crate::sys::SysResult;

/// How many entries one trip to a worker thread removes, and so all that a dropped call goes on with.
const LARGEST_STEP: usize = 256;

/// Removes a directory and all that is in it.
///
/// A symbolic link is removed and never followed, even if it takes a directory's place meanwhile.
/// As with std, it needs a descriptor for each level. If this is dropped, a part of the tree is left.
pub async fn remove_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    let path = path.as_ref().to_owned();
    let mut removal = run(OnThread::changing(move || Removal::begin(&path))).await??;
    while !removal.levels.is_empty() {
        removal = run(OnThread::changing(|| Ok(removal.step()?))).await??;
    }
    Ok(())
}

struct Removal {
    /// The directories that are being emptied, each with its name in the one before.
    levels: Vec<(Dir, CString)>,
}

fn open(parent: BorrowedFd<'_>, name: &CStr) -> SysResult<(Dir, CString)> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok((Dir::new(openat(parent, name, flags, Mode::empty())?)?, name.to_owned()))
}

impl Removal {
    fn begin(path: &Path) -> io::Result<Self> {
        if std::fs::symlink_metadata(path)?.is_symlink() {
            return std::fs::remove_file(path).map(|()| Self { levels: Vec::new() });
        }
        let top = open(CWD, &CString::new(path.as_os_str().as_bytes())?)?;
        Ok(Self { levels: vec![top] }.step()?)
    }

    fn step(mut self) -> SysResult<Self> {
        for _ in 0..LARGEST_STEP {
            match self.remove_next() {
                // Somebody else has removed it.
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(self)
    }

    fn remove_next(&mut self) -> SysResult<()> {
        let Some((folder, name)) = self.levels.last_mut() else { return Ok(()) };
        let Some(entry) = folder.read().transpose()? else {
            let name = std::mem::take(name);
            self.levels.pop();
            let parent = self.levels.last().map_or(Ok(CWD), |(parent, _)| parent.fd())?;
            return unlinkat(parent, name, AtFlags::REMOVEDIR);
        };
        let (folder, name) = (folder.fd()?, entry.file_name());
        let opened = match entry.file_type() {
            _ if name == c"." || name == c".." => return Ok(()),
            FileType::Directory | FileType::Unknown => open(folder, name),
            _ => Err(Errno::NOTDIR),
        };
        match opened {
            Err(Errno::NOTDIR | Errno::LOOP) => unlinkat(folder, name, AtFlags::empty()),
            opened => opened.map(|level| self.levels.push(level)),
        }
    }
}
