//! Finding and opening files by names that the kernel has cached, without waiting.

use std::cell::Cell;
use std::ffi::CStr;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{AtFlags, CWD, FileType, OFlags, Statx, StatxFlags, fcntl_setfl, statx};
use rustix::io::Errno;

use super::SysResult;
use super::call::{SystemCall, address};
use super::file::{MOUNT_ID_UNIQUE, cached_status, mount_number};
use super::medium::Medium;

static HAS_OPENAT2: AtomicBool = AtomicBool::new(true);

/// Refuses any other file before its driver hears of the open. Older kernels give `EINVAL`.
const OPENAT2_REGULAR: u64 = 1 << 32;
static HAS_OPENAT2_REGULAR: AtomicBool = AtomicBool::new(true);

thread_local! {
    /// How many opens are to go without trying one step, since a path has left its first mount.
    static OPENS_IN_TWO_STEPS: Cell<u8> = const { Cell::new(0) };
}

/// A path, the number of the folder that it starts at, and `RESOLVE_*` flags.
#[derive(Clone, Copy)]
pub(crate) struct Location<'a> {
    pub(crate) folder: usize,
    pub(crate) path: &'a CStr,
    pub(crate) resolve: u64,
}

/// An open descriptor, and what is known of its file.
pub(crate) struct Found {
    pub(crate) fd: OwnedFd,
    pub(crate) status: Statx,
    pub(crate) medium: Medium,
}

impl Found {
    pub(crate) fn new(fd: OwnedFd) -> SysResult<Self> {
        let status = cached_status(fd.as_fd())?;
        Ok(Self { medium: Medium::of(fd.as_fd(), &status), fd, status })
    }

    pub(crate) fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.status.stx_mode.into())
    }
}

/// Whether an open with these flags changes nothing, and so waits for no journal.
pub(crate) fn only_reads(flags: i32) -> bool {
    const HARMLESS: i32 = libc::O_CLOEXEC
        | libc::O_NONBLOCK
        | libc::O_NOFOLLOW
        | libc::O_NOCTTY
        | libc::O_NOATIME
        | libc::O_DIRECTORY
        | libc::O_DIRECT;
    flags & !HARMLESS == libc::O_RDONLY
}

impl<'a> Location<'a> {
    pub(crate) fn new(path: &'a CStr) -> Self {
        Self { folder: libc::AT_FDCWD as usize, path, resolve: 0 }
    }

    fn open(self, flags: u64, resolve: u64) -> SysResult<OwnedFd> {
        if !HAS_OPENAT2.load(Relaxed) {
            return Err(Errno::NOSYS);
        }
        let how =
            [flags | libc::O_CLOEXEC as u64, 0, self.resolve | resolve | libc::RESOLVE_CACHED];
        let arguments = [self.folder, address(self.path), address(&how), size_of_val(&how)];
        // SAFETY: the path and the record outlive the call.
        let opened = unsafe { SystemCall::new(libc::SYS_openat2, arguments).make() };
        if opened == Err(Errno::NOSYS) {
            HAS_OPENAT2.store(false, Relaxed);
        }
        // SAFETY: a success is a new descriptor.
        Ok(unsafe { OwnedFd::from_raw_fd(opened? as RawFd) })
    }

    /// The file as an `O_PATH` descriptor, whose close releases no lock. Of `flags`, only
    /// `O_NOFOLLOW` counts. No error but `ENOENT` says anything of the file.
    pub(crate) fn look_up(self, flags: i32) -> SysResult<Found> {
        Found::new(self.open((libc::O_PATH | flags & libc::O_NOFOLLOW) as u64, 0)?)
    }

    /// Opens a local file whose name is cached, if `flags` [only read](only_reads). It is given
    /// `O_NONBLOCK`, so that a lease refuses rather than waits. `folder` says what the folder is on,
    /// unless that is the current one.
    pub(crate) fn open_local(self, flags: i32, folder: Option<Medium>) -> Option<Opened> {
        only_reads(flags).then_some(())?;
        self.open_in_one_step(flags, folder).or_else(|| {
            self.look_up(flags).ok().filter(|found| found.medium.is_local())?;
            let found =
                self.open((flags | libc::O_NONBLOCK) as u64, 0).and_then(Found::new).ok()?;
            // It may have been replaced meanwhile.
            found.medium.is_local().then_some(Opened { fd: found.fd, medium: found.medium })
        })
    }

    /// A regular file on the mount where the path starts needs no look-up, if that mount is local.
    fn open_in_one_step(self, flags: i32, folder: Option<Medium>) -> Option<Opened> {
        let is_due = OPENS_IN_TWO_STEPS.replace(OPENS_IN_TWO_STEPS.get().saturating_sub(1)) == 0;
        if !is_due || flags & libc::O_DIRECTORY != 0 || !HAS_OPENAT2_REGULAR.load(Relaxed) {
            return None;
        }
        let medium = match (folder, self.path.to_bytes().starts_with(b"/")) {
            (Some(_), true) => return None,
            (Some(medium), false) => medium,
            (None, is_absolute) => medium_of_start(if is_absolute { c"/" } else { c"" })?,
        };
        let flags = (flags | libc::O_NONBLOCK) as u64 | OPENAT2_REGULAR;
        match medium.is_local().then(|| self.open(flags, libc::RESOLVE_NO_XDEV)) {
            Some(Ok(fd)) => return Some(Opened { fd, medium }),
            None | Some(Err(Errno::XDEV)) => OPENS_IN_TWO_STEPS.set(64),
            // Flags are checked before the path is.
            Some(Err(Errno::INVAL)) => HAS_OPENAT2_REGULAR.store(
                Location::new(c"").open(OPENAT2_REGULAR, 0).err() != Some(Errno::INVAL),
                Relaxed,
            ),
            Some(Err(_)) => {}
        }
        None
    }
}

/// What the root or the current folder is on, which `chroot` and `chdir` may have changed.
fn medium_of_start(start: &CStr) -> Option<Medium> {
    let ask = |wanted| statx(CWD, start, AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted);
    let number = || ask(StatxFlags::MNT_ID).map(|status| mount_number(&status));
    Some(Medium::of_mount(&ask(StatxFlags::TYPE | MOUNT_ID_UNIQUE).ok()?, number))
}

/// A local file that has been opened with `O_NONBLOCK`.
pub(crate) struct Opened {
    pub(crate) fd: OwnedFd,
    pub(crate) medium: Medium,
}

impl Opened {
    /// Leaves it with just the `flags` that were asked for.
    pub(crate) fn with_flags(self, flags: i32) -> Option<Self> {
        let set = || fcntl_setfl(&self.fd, OFlags::from_bits_retain(flags as u32)).is_ok();
        (flags & libc::O_NONBLOCK != 0 || set()).then_some(self)
    }
}
