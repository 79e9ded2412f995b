//! Files for tasks, named and behaving like std's, with extended attributes.
//!
//! The loop never waits for a disk. A task opens, examines and reads a cached local file itself,
//! and any other call is an [operation](crate::op), in the ring or on a worker thread.
//!
//! ```
//! use tevring::fs;
//!
//! let path = std::env::temp_dir().join(format!("greeting-{}", std::process::id()));
//! tevring::block_on(async {
//!     fs::write(&path, "hello").await?;
//!     assert_eq!(fs::read_to_string(&path).await?, "hello");
//!     fs::remove_file(&path).await
//! })??;
//! # Ok::<(), std::io::Error>(())
//! ```

mod at_once;
mod copy;
mod dir_builder;
mod file;
mod open_options;
mod read_dir;
mod reading;
mod remove_dir_all;
mod seeking;
mod state;
mod writing;

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::io;
use std::path::{Path, PathBuf};

pub use crate::op::Metadata;
pub use crate::op::metadata::FileType;
pub use copy::copy;
pub use dir_builder::{DirBuilder, create_dir_all};
pub use file::File;
pub use open_options::OpenOptions;
pub use read_dir::{DirEntry, ReadDir, read_dir};
pub use remove_dir_all::remove_dir_all;
#[doc(no_inline)]
pub use std::fs::FileTimes;
pub(super) use writing::WriteOrder;

use super::task::run;
use super::turns::allowance;
use crate::op::on_thread::OnThread;
use crate::op::whole_file::{self, WholeFile};
use crate::op::{GetXattr, ListXattr, Mkdir, RemoveXattr, Rename, SetXattr, Statx, Unlink};
use crate::resource::buffer::BounceBuffer;

/// Reads a whole file.
pub async fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let path = path.as_ref();
    allowance().await;
    if let Some(contents) = at_once::read(path, whole_file::LARGEST).await {
        return Ok(contents);
    }
    if let Some(contents) = run(WholeFile::read(path)).await? {
        return contents;
    }
    let mut contents = Vec::new();
    let mut file = File::open(path).await?;
    file.read_to_end(&mut contents).await?;
    // As with std, an error in closing it takes nothing from what was read.
    let _ = file.close().await;
    Ok(contents)
}

/// Reads a whole file of UTF-8.
pub async fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    String::from_utf8(read(path).await?)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Makes `contents` the whole of a file, which is created if need be.
pub async fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    if contents.len() <= whole_file::LARGEST
        && let Some(written) = run(WholeFile::write(path, contents)).await?
    {
        return written.map(drop);
    }
    let mut file = File::create(path).await?;
    file.write_all(contents).await?;
    file.close().await
}

/// Examines a file, following symbolic links.
pub async fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    allowance().await;
    match at_once::metadata(path.as_ref(), 0) {
        Some(metadata) => Ok(metadata),
        None => run(Statx::path(path)).await?,
    }
}

/// Examines a file, or a symbolic link itself.
pub async fn symlink_metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    allowance().await;
    match at_once::metadata(path.as_ref(), libc::O_NOFOLLOW) {
        Some(metadata) => Ok(metadata),
        None => run(Statx::path(path).no_follow()).await?,
    }
}

/// Whether `path` leads to something. Any error but its absence is passed on.
///
/// ```
/// use tevring::{block_on, fs};
///
/// assert!(block_on(fs::exists("/dev/null"))??);
/// assert!(!block_on(fs::exists("/proc/self/missing"))??);
/// assert!(block_on(fs::exists("/dev/null/beneath"))?.is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
pub async fn exists(path: impl AsRef<Path>) -> io::Result<bool> {
    match metadata(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        found => found.map(|_| true),
    }
}

/// tokio's name for [`exists`].
pub async fn try_exists(path: impl AsRef<Path>) -> io::Result<bool> {
    exists(path).await
}

/// The absolute path of a file, with no symbolic link, `.` or `..` in it.
///
/// ```
/// let path = tevring::block_on(tevring::fs::canonicalize("/dev/../dev/./null"))??;
/// assert_eq!(path, std::path::Path::new("/dev/null"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[doc(alias = "realpath")]
pub async fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let path = path.as_ref().to_owned();
    run(OnThread::examining(|| std::fs::canonicalize(path))).await?
}

/// Where a symbolic link points.
pub async fn read_link(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let path = path.as_ref().to_owned();
    run(OnThread::examining(|| std::fs::read_link(path))).await?
}

/// Makes `link` a symbolic link to `original`.
///
/// ```
/// use tevring::fs;
///
/// let link = std::env::temp_dir().join(format!("link-{}", std::process::id()));
/// tevring::block_on(async {
///     fs::symlink("nowhere", &link).await?;
///     assert_eq!(fs::read_link(&link).await?.as_os_str(), "nowhere");
///     fs::remove_file(&link).await
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub async fn symlink(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    let (original, link) = (original.as_ref().to_owned(), link.as_ref().to_owned());
    run(OnThread::changing(|| std::os::unix::fs::symlink(original, link))).await?
}

/// Makes `link` another name for `original`, which is not followed if it is a symbolic link.
pub async fn hard_link(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    let (original, link) = (original.as_ref().to_owned(), link.as_ref().to_owned());
    run(OnThread::changing(|| std::fs::hard_link(original, link))).await?
}

/// Sets a file's permission bits, following symbolic links.
#[doc(alias = "chmod")]
pub async fn set_permissions(path: impl AsRef<Path>, permissions: Permissions) -> io::Result<()> {
    let path = path.as_ref().to_owned();
    run(OnThread::changing(|| std::fs::set_permissions(path, permissions))).await?
}

/// Renames a file, replacing what is at `to`.
pub async fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    run(Rename::new(from, to)).await?
}

/// Removes a file.
pub async fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    run(Unlink::new(path)).await?
}

/// Removes an empty directory.
pub async fn remove_dir(path: impl AsRef<Path>) -> io::Result<()> {
    run(Unlink::new(path).directory()).await?
}

/// Makes a directory.
pub async fn create_dir(path: impl AsRef<Path>) -> io::Result<()> {
    run(Mkdir::new(path, 0o777)).await?
}

/// An extended attribute's value, or `None` if the file has none of that name.
pub async fn get_xattr(
    path: impl AsRef<Path>,
    name: impl AsRef<OsStr>,
) -> io::Result<Option<Vec<u8>>> {
    file::optional_value(run(GetXattr::path(path, name)).await?)
}

/// Sets an extended attribute.
pub async fn set_xattr(
    path: impl AsRef<Path>,
    name: impl AsRef<OsStr>,
    value: &[u8],
) -> io::Result<()> {
    run(SetXattr::path(path, name, BounceBuffer::copy_of(value))).await?.0.map(drop)
}

/// The names of a file's extended attributes.
pub async fn list_xattr(path: impl AsRef<Path>) -> io::Result<Vec<OsString>> {
    run(ListXattr::path(path)).await?
}

/// Removes an extended attribute.
pub async fn remove_xattr(path: impl AsRef<Path>, name: impl AsRef<OsStr>) -> io::Result<()> {
    run(RemoveXattr::path(path, name)).await?
}
