//! A file's metadata.

use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use rustix::fs::{StatxFlags, StatxTimestamp};
use rustix::io_uring::IoringOp;

use super::Fallback::Pool;
use super::env::{Env, made};
use super::fs::relative_to;
use super::op_impl::{Name, OpImpl, name_address, op_fields};
use super::plan::{Common, Plan};
use super::{Facts, Operation, SystemCall};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::call::address;
use crate::sys::file::cached_status;
use crate::sys::ring::Sqe;

pub(super) const STATX: Facts =
    Facts::new("Statx", IoringOp::Statx, "5.11", Pool).refusing_direct();

/// Gets a file's [`Metadata`], as `statx(2)` does.
///
/// ```
/// let ctx = tevring::Context::new()?;
/// let _pending = ctx.submit(tevring::op::Statx::path("/"), |_, root| assert!(root.unwrap().is_dir()));
/// ctx.run()?;
/// # Ok::<(), tevring::Error>(())
/// ```
pub struct Statx {
    common: Common,
    path: Name,
    flags: i32,
    metadata: Metadata,
}

impl Statx {
    /// Examines the file at `path`.
    pub fn path(path: impl AsRef<Path>) -> Self {
        // SAFETY: the record is all integers, for which zero is valid.
        let metadata = Metadata(unsafe { std::mem::zeroed() });
        Self { common: Common::new(None), path: Name::new(path.as_ref()), flags: 0, metadata }
    }

    /// Examines an open file. A direct descriptor gives `EBADF`.
    pub fn of(file: &Descriptor) -> Self {
        Self { common: Common::on(file), flags: libc::AT_EMPTY_PATH, ..Self::path("") }
    }

    /// Examines a symbolic link itself.
    pub fn no_follow(mut self) -> Self {
        self.flags |= libc::AT_SYMLINK_NOFOLLOW;
        self
    }
}

relative_to!(Statx);

// SAFETY: the plans point only to the record and the path, which the operation owns.
unsafe impl OpImpl for Statx {
    op_fields!(STATX);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (path, wanted) =
            (name_address!(self.path), StatxFlags::BASIC_STATS | StatxFlags::BTIME);
        let open_file = self.common.fd.as_ref().filter(|_| self.flags & libc::AT_EMPTY_PATH != 0);
        if let Some(metadata) = open_file.and_then(Metadata::of_local) {
            self.metadata = metadata;
            return Plan::Succeed(0);
        }
        plan_statx(env, &self.common, path, self.flags, wanted, &mut self.metadata.0)
    }
}

/// `record` and the C string at `path` must stay in place until the plan's outcome.
pub(super) fn plan_statx(
    env: &Env<'_>,
    common: &Common,
    path: usize,
    flags: i32,
    wanted: StatxFlags,
    record: &mut rustix::fs::Statx,
) -> Plan {
    let (record, mask) = (address(&raw mut *record), wanted.bits());
    let request = Sqe::of(path, mask as usize, record).with_op_flags(flags as u32);
    let call = [common.raw(), path, flags as usize, mask as usize, record];
    env.either(&STATX, common, request, SystemCall::new(libc::SYS_statx, call))
}

impl Operation for Statx {
    type Output = io::Result<Metadata>;

    fn into_output(self) -> Self::Output {
        made(&self.common, Some(self.metadata))
    }
}

/// What [`Statx`] found.
#[derive(Clone, Copy)]
pub struct Metadata(pub(crate) rustix::fs::Statx);

// The kernel writes the whole record, whichever fields are asked for.
const _: () = assert!(size_of::<Metadata>() >= 256);

#[expect(clippy::len_without_is_empty, reason = "named as in std")]
impl Metadata {
    /// `None` if finding it out might wait.
    pub(crate) fn of_local(file: &Descriptor) -> Option<Self> {
        let is_local = file.0.kind() == Kind::File && file.0.medium().is_local();
        is_local.then(|| file.0.lend(cached_status))??.ok().map(Self)
    }

    /// The size in bytes.
    pub fn len(&self) -> u64 {
        self.0.stx_size
    }

    /// The type and permission bits.
    pub fn mode(&self) -> u32 {
        self.0.stx_mode.into()
    }

    /// The owner.
    pub fn uid(&self) -> u32 {
        self.0.stx_uid
    }

    /// The group.
    pub fn gid(&self) -> u32 {
        self.0.stx_gid
    }

    /// The inode number.
    pub fn ino(&self) -> u64 {
        self.0.stx_ino
    }

    /// The number of hard links.
    pub fn nlink(&self) -> u64 {
        self.0.stx_nlink.into()
    }

    /// The space that it takes, in units of 512 bytes.
    pub fn blocks(&self) -> u64 {
        self.0.stx_blocks
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.mode() & libc::S_IFMT == libc::S_IFREG
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.mode() & libc::S_IFMT == libc::S_IFDIR
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.mode() & libc::S_IFMT == libc::S_IFLNK
    }

    /// When its contents last changed. Each time is an error if the file system does not keep it.
    pub fn modified(&self) -> io::Result<SystemTime> {
        self.time(StatxFlags::MTIME, self.0.stx_mtime)
    }

    /// When it was last read.
    pub fn accessed(&self) -> io::Result<SystemTime> {
        self.time(StatxFlags::ATIME, self.0.stx_atime)
    }

    /// When it was made.
    pub fn created(&self) -> io::Result<SystemTime> {
        self.time(StatxFlags::BTIME, self.0.stx_btime)
    }

    fn time(&self, field: StatxFlags, time: StatxTimestamp) -> io::Result<SystemTime> {
        let (epoch, seconds) =
            (SystemTime::UNIX_EPOCH, Duration::from_secs(time.tv_sec.unsigned_abs()));
        let whole =
            if time.tv_sec < 0 { epoch.checked_sub(seconds) } else { epoch.checked_add(seconds) };
        whole
            .and_then(|whole| whole.checked_add(Duration::from_nanos(time.tv_nsec.into())))
            .filter(|_| self.0.stx_mask & field.bits() != 0)
            .ok_or_else(|| {
                io::Error::new(
                    io::ErrorKind::Unsupported,
                    "the file system does not keep this time",
                )
            })
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metadata")
            .field("len", &self.len())
            .field("mode", &format_args!("{:#o}", self.mode()))
            .finish_non_exhaustive()
    }
}
