//! Making a directory, with its parents or with chosen permissions.

use std::io;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkdirat};

use crate::op::Mkdir;
use crate::op::on_thread::OnThread;
use crate::runtime::task::run;

/// Makes a directory and any parents that are missing. It is no error if it is there.
pub async fn create_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    DirBuilder::new().recursive(true).create(path).await
}

/// The same choices as [`std::fs::DirBuilder`].
///
/// ```
/// use tevring::fs;
///
/// let top = std::env::temp_dir().join(format!("builder-{}", std::process::id()));
/// tevring::block_on(async {
///     fs::DirBuilder::new().recursive(true).mode(0o700).create(top.join("a/b")).await?;
///     assert_eq!(fs::metadata(top.join("a")).await?.mode() & 0o777, 0o700);
///     fs::remove_dir_all(&top).await
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct DirBuilder {
    recursive: bool,
    mode: Option<u32>,
}

impl DirBuilder {
    /// For one directory, with the default permissions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes missing parents too, and accepts a directory that is there.
    pub fn recursive(&mut self, recursive: bool) -> &mut Self {
        self.recursive = recursive;
        self
    }

    /// Sets the permissions of new directories, before the umask. The default is 0o777.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.mode = Some(mode);
        self
    }

    /// Makes the directory at `path`.
    pub async fn create(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mode = self.mode.unwrap_or(0o777);
        if !self.recursive {
            return run(Mkdir::new(path, mode)).await?;
        }
        let path = path.as_ref().to_owned();
        run(OnThread::changing(move || create_with_parents(&path, mode))).await?
    }
}

/// std's recurses, for which a worker thread's stack is too small.
fn create_with_parents(path: &Path, mode: u32) -> io::Result<()> {
    let create = |path: &Path| match mkdirat(CWD, path, Mode::from(mode)).map_err(io::Error::from) {
        Err(error) if error.kind() != io::ErrorKind::NotFound && path.is_dir() => Ok(()),
        created => created,
    };
    let mut missing = Vec::new();
    for ancestor in path.ancestors().filter(|ancestor| !ancestor.as_os_str().is_empty()) {
        match create(ancestor) {
            Ok(()) => break,
            Err(error) if error.kind() == io::ErrorKind::NotFound => missing.push(ancestor),
            Err(error) => return Err(error),
        }
    }
    missing.into_iter().rev().try_for_each(create)
}
