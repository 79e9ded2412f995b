//! Files to work on, and the three ways to hold one.

use std::fs::{self, File, Permissions};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, fcntl_getfl, mkfifoat};
use tevring::op::Open;
use tevring::{Context, Descriptor};
use tevring_testkit::skip;

use crate::drive::finish;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Held {
    Plain,
    Registered,
    Direct,
}

impl Held {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Registered, Self::Direct];

    /// A direct descriptor has to be opened anew, so it starts at the beginning of the file.
    pub fn adopt(self, ctx: &Context, file: impl Into<OwnedFd>) -> Descriptor {
        let file = file.into();
        let held = match self {
            Self::Plain => ctx.descriptor(file),
            Self::Registered => ctx.register_files([file]).unwrap().remove(0),
            Self::Direct => {
                let flags = fcntl_getfl(&file).unwrap().bits().cast_signed();
                let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                finish(ctx, Open::new(path, flags).direct()).unwrap()
            }
        };
        assert_eq!(held.is_direct(), self == Self::Direct);
        held
    }

    pub fn open(self, ctx: &Context, path: &Path, flags: i32) -> Descriptor {
        self.adopt(ctx, open(path, flags).unwrap())
    }
}

/// The plain `open`.
pub fn open(path: &Path, flags: i32) -> rustix::io::Result<File> {
    let flags = OFlags::from_bits_retain(flags.cast_unsigned());
    rustix::fs::open(path, flags, Mode::from_raw_mode(0o640)).map(File::from)
}

/// Bytes that show any loss or change of order.
pub fn numbered(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..=250).repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}

/// A directory that goes when it is dropped. Every user may write to it.
pub struct Scratch(PathBuf);

impl Scratch {
    /// On tmpfs, which is quick and takes large attributes.
    pub fn new() -> Self {
        Self::within(Path::new("/dev/shm"))
    }

    pub fn on_disk() -> Self {
        Self::within(Path::new(env!("CARGO_TARGET_TMPDIR")))
    }

    fn within(parent: &Path) -> Self {
        let mut paths = (0..).map(|n| parent.join(format!("tevring-{}-{n}", std::process::id())));
        let path = paths.find(|path| !path.exists()).unwrap();
        if let Err(error) = fs::create_dir(&path) {
            skip(format_args!("cannot write in {}: {error}", parent.display()));
        }
        fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
        Self(path)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn fifo(&self, name: &str) -> PathBuf {
        mkfifoat(CWD, self.path(name), Mode::RWXU).unwrap();
        self.path(name)
    }

    /// Ends the trial as skipped, which runs no destructors.
    pub fn skip(self, reason: impl std::fmt::Display) -> ! {
        drop(self);
        skip(reason)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A failed trial may have lost the right to remove it.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// How many more direct descriptors fit in the table.
pub fn free_slots(ctx: &Context) -> usize {
    let mut held = Vec::new();
    loop {
        match finish(ctx, Open::new("/dev/null", libc::O_RDONLY).direct()) {
            Ok(slot) => held.push(slot),
            Err(error) => {
                assert_eq!(error.raw_os_error(), Some(libc::ENFILE));
                return held.len();
            }
        }
    }
}
