//! Calls on files that wait for neither a disk nor a server.

use std::io::Read;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxFlags, openat, statx};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::fork::PrivateFd;
use super::poll::is_ready;
use super::{SysResult, check};
use crate::interest::Interest;

/// A device's two numbers, and an inode on it.
pub(crate) type Inode = (u32, u32, u64);

/// Since Linux 6.8. Earlier ones give a number that a later mount may get too.
pub(super) const MOUNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

/// What the kernel knows without asking a server, which for a local file is everything.
pub(crate) fn cached_status(fd: BorrowedFd<'_>) -> SysResult<Statx> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | MOUNT_ID_UNIQUE;
    statx(fd, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)
}

/// The number of its mount in `mountinfo`, which Linux 5.8 gives unless asked for the unique one.
pub(super) fn mount_number(status: &Statx) -> Option<u64> {
    (status.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(status.stx_mnt_id)
}

pub(crate) fn identify(fd: BorrowedFd<'_>) -> SysResult<(FileType, Inode)> {
    let status = cached_status(fd)?;
    let inode = (status.stx_dev_major, status.stx_dev_minor, status.stx_ino);
    Ok((FileType::from_raw_mode(status.stx_mode.into()), inode))
}

pub(crate) fn is_own(fd: BorrowedFd<'_>) -> bool {
    cached_status(fd).is_ok_and(|status| status.stx_uid == geteuid().as_raw())
}

/// A path that opens the same file anew.
pub(crate) fn link_to(fd: BorrowedFd<'_>) -> String {
    format!("/proc/thread-self/fd/{}", fd.as_raw_fd())
}

/// One that has been hung up no longer is.
pub(crate) fn is_terminal(fd: BorrowedFd<'_>) -> bool {
    std::io::IsTerminal::is_terminal(&fd)
}

/// A non-blocking descriptor for a pipe or the slave of a pseudo-terminal, with flags of its own.
/// Opening any other device may give a new one, or disturb the hardware.
pub(crate) fn reopen(fd: BorrowedFd<'_>, flags: OFlags) -> Option<PrivateFd> {
    const SLAVE_MAJORS: std::ops::RangeInclusive<u32> = 136..=143;
    let status = cached_status(fd).ok()?;
    let is_slave = || SLAVE_MAJORS.contains(&status.stx_rdev_major) && is_terminal(fd);
    if !FileType::from_raw_mode(status.stx_mode.into()).is_fifo() && !is_slave() {
        return None;
    }
    let flags = flags & (OFlags::RWMODE | OFlags::DIRECT);
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    openat(CWD, link_to(fd), flags, Mode::empty()).and_then(PrivateFd::new).ok()
}

/// `None` if it is no eventfd, or there is no `/proc`.
pub(crate) fn eventfd_count(fd: BorrowedFd<'_>) -> Option<u64> {
    let (path, mut text) = (format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd()), [0; 256]);
    let len = std::fs::File::open(path).ok()?.read(&mut text).ok()?;
    let mut lines = str::from_utf8(&text[..len]).ok()?.lines();
    u64::from_str_radix(lines.find_map(|line| line.strip_prefix("eventfd-count:"))?.trim(), 16).ok()
}

/// Whether it is a regular file that ends by `offset`. Those of `/proc` claim to be empty.
pub(crate) fn ends_by(fd: BorrowedFd<'_>, offset: u64) -> bool {
    cached_status(fd).is_ok_and(|status| {
        FileType::from_raw_mode(status.stx_mode.into()).is_file() && status.stx_size <= offset
    })
}

/// Whether a FIFO that was opened for reading has had a writer since, which is what a blocking
/// `open` waits for.
pub(crate) fn has_had_writer(fifo: BorrowedFd<'_>) -> bool {
    // With no data, a read gives 0 if there is no writer, and would wait if there is one.
    let has_silent_writer = || {
        // SAFETY: the kernel can copy nothing to a null buffer, and so leaves any data in the FIFO.
        let read = check(unsafe { libc::read(fifo.as_raw_fd(), std::ptr::null_mut(), 1) });
        matches!(read, Err(Errno::AGAIN | Errno::FAULT))
    };
    is_ready(fifo.as_raw_fd(), Interest::READ) || has_silent_writer()
}
