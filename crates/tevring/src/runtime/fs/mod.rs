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
mod file;
mod open_options;
mod reading;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

pub use crate::op::Metadata;
pub use file::File;
pub use open_options::OpenOptions;

use super::task::run;
use super::turns::allowance;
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
