//! What a file is kept on, which decides the calls on it that cannot wait.
//!
//! Asking the file system would itself wait on FUSE or NFS, so its type comes from the mount table.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, statx};

use super::SysResult;
use super::call::{SystemCall, address};
use super::file::{MOUNT_ID_UNIQUE, cached_status, mount_number};
use crate::clock::real_time;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Medium {
    /// A file system of the kernel's own on a disk. It answers from memory for an open file.
    Disk,
    /// The same, but it has refused `RWF_NOWAIT` for a read.
    DiskWithoutNowait,
    /// tmpfs, which refuses that too, and waits only for swap.
    Memory,
    /// FUSE, or a mount that the table does not name. It polls as ready, so the ring takes it for one
    /// that will not wait; and the ring may go on after a short count without moving the offset.
    MayBeFuse,
    Other,
}

/// A mount's number and device. Where numbers are reused, also the second in which it was seen.
type Mount = (u64, u32, u32, i64);

const MOST_REMEMBERED: usize = 64;

thread_local! {
    static MOUNTS: RefCell<Vec<(Mount, Medium)>> = const { RefCell::new(Vec::new()) };
}

fn mount_of(status: &Statx) -> Mount {
    let is_unique = status.stx_mask & MOUNT_ID_UNIQUE.bits() != 0;
    let second = if is_unique { 0 } else { real_time() / 1_000_000_000 };
    (status.stx_mnt_id, status.stx_dev_major, status.stx_dev_minor, second)
}

fn remember(mount: Mount, medium: Medium) {
    let _ = MOUNTS.try_with(|mounts| {
        let mounts = &mut *mounts.borrow_mut();
        mounts.truncate(MOST_REMEMBERED - 1);
        mounts.insert(0, (mount, medium));
    });
}

impl Medium {
    /// `status` is the [`cached_status`] of `fd`.
    pub(crate) fn of(fd: BorrowedFd<'_>, status: &Statx) -> Self {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        Self::of_mount(status, || Ok(mount_number(&statx(fd, c"", flags, StatxFlags::MNT_ID)?)))
    }

    /// The same for a `status` that was not asked for the mount's unique number.
    pub(crate) fn of_status(status: &Statx) -> Self {
        Self::of_mount(status, || Ok(mount_number(status)))
    }

    pub(super) fn of_mount(
        status: &Statx,
        number: impl FnOnce() -> SysResult<Option<u64>>,
    ) -> Self {
        let file_type = FileType::from_raw_mode(status.stx_mode.into());
        if !(file_type.is_file() || file_type.is_dir()) {
            return Self::Other;
        }
        let mount = mount_of(status);
        let known =
            MOUNTS.try_with(|all| all.borrow().iter().find(|it| it.0 == mount).map(|it| it.1));
        let learn = || Self::from_mount_table(number().ok()?).inspect(|&it| remember(mount, it));
        known.ok().flatten().or_else(learn).unwrap_or(Self::MayBeFuse)
    }

    /// `None` after a failure that may pass.
    #[cold]
    fn from_mount_table(number: Option<u64>) -> Option<Self> {
        let Some(number) = number else { return Some(Self::MayBeFuse) };
        let table = match std::fs::read("/proc/thread-self/mountinfo") {
            Ok(table) => table,
            Err(error) => {
                return matches!(error.raw_os_error()?, libc::ENOENT | libc::EACCES)
                    .then_some(Self::MayBeFuse);
            }
        };
        let (table, start) = (String::from_utf8_lossy(&table), format!("{number} "));
        let line = table.lines().find(|line| line.starts_with(&start));
        let name = line.and_then(|line| line.split_once(" - ")?.1.split([' ', '.']).next());
        Some(match name.unwrap_or_default() {
            "ext2" | "ext3" | "ext4" | "xfs" | "btrfs" | "f2fs" | "bcachefs" | "zfs" | "erofs" => {
                // These may answer `RWF_NOWAIT` with 0 before the end of the file; see readv(2).
                let release = rustix::system::uname().release().to_string_lossy().into_owned();
                let misleads = release.starts_with("5.9.") || release.starts_with("5.10.");
                if misleads { Self::DiskWithoutNowait } else { Self::Disk }
            }
            "tmpfs" => Self::Memory,
            "fuse" | "fuseblk" | "virtiofs" | "" => Self::MayBeFuse,
            _ => Self::Other,
        })
    }

    /// Whether opening a file whose name is cached to read it, examining it and closing it never wait.
    #[inline]
    pub(crate) fn is_local(self) -> bool {
        matches!(self, Self::Disk | Self::DiskWithoutNowait | Self::Memory)
    }
}

/// Spares the other files on the mount of `fd` the same refusal.
#[cold]
pub(crate) fn note_nowait_refused(fd: BorrowedFd<'_>) {
    // A folder refuses it on any mount.
    if let Ok(status) = cached_status(fd)
        && FileType::from_raw_mode(status.stx_mode.into()).is_file()
    {
        remember(mount_of(&status), Medium::DiskWithoutNowait);
    }
}

/// Whether none of a range of a file in [`Medium::Memory`] is in swap. Linux 6.5 can say.
pub(crate) fn is_unswapped(fd: BorrowedFd<'_>, offset: u64, len: u64) -> bool {
    const SYS_CACHESTAT: libc::c_long = 451;
    const EVICTED: usize = 3;
    let (range, mut counts) = ([offset, len], [0u64; 5]);
    let arguments = [fd.as_raw_fd() as usize, address(&range), address(&raw mut counts)];
    // SAFETY: both records have the kernel's layout, and outlive the call.
    unsafe { SystemCall::new(SYS_CACHESTAT, arguments).make() }.is_ok() && counts[EVICTED] == 0
}
