//! Finding out what sort of file a path leads to, before it is opened.

use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{FileType, Statx, StatxFlags};
use rustix::io::Errno;

use super::SystemCall;
use super::describe::{Common, Outcome, Plan};
use super::env::Env;
use super::open::OPEN_RESOLVING;
use super::stat::plan_statx;
use crate::sys::SysResult;
use crate::sys::call::address;
use crate::sys::file::identify;
use crate::sys::ring::Sqe;

static HAS_OPENAT2: AtomicBool = AtomicBool::new(true);

/// `struct open_how`.
type How = [u64; 3];

#[derive(Default)]
pub(super) enum Lookup {
    #[default]
    NotBegun,
    /// A worker is filling the record in.
    ByStatx(Box<Statx>),
    /// A worker is opening the path alone, since `statx` takes no `RESOLVE_*` flags.
    ByOpen(How),
    /// `None` if there is no such file, or for any error that the open itself will meet.
    Done(Option<FileType>),
}

/// # Safety
///
/// A success must be a new descriptor.
unsafe fn type_of(opened: SysResult<usize>) -> SysResult<FileType> {
    // SAFETY: the caller vouches that nothing else owns it. Closing an `O_PATH` one releases no lock.
    let file = unsafe { OwnedFd::from_raw_fd(opened? as RawFd) };
    identify(file.as_fd()).map(|(file_type, _)| file_type)
}

impl Lookup {
    pub(super) fn found(&self) -> Option<FileType> {
        if let Self::Done(found) = *self { found } else { None }
    }

    /// The step for a worker, or `None` once it is done. `path` must be the address of a C string,
    /// and `flags` and `resolve` those of the open.
    pub(super) fn plan(
        &mut self,
        env: &Env<'_>,
        folder: &Common,
        path: usize,
        flags: i32,
        resolve: Option<u64>,
    ) -> Option<Plan> {
        let no_follow = flags & libc::O_NOFOLLOW;
        let how = |resolve| [(libc::O_PATH | libc::O_CLOEXEC | no_follow) as u64, 0, resolve];
        let open = |how: &How| {
            SystemCall::new(libc::SYS_openat2, [folder.raw(), path, address(how), size_of::<How>()])
        };
        if let Self::NotBegun = self {
            let cached = how(resolve.unwrap_or(0) | libc::RESOLVE_CACHED);
            // SAFETY: the path and the record outlive the call, which gives a new descriptor.
            let found = HAS_OPENAT2.load(Relaxed).then(|| unsafe { type_of(open(&cached).make()) });
            if found == Some(Err(Errno::NOSYS)) {
                HAS_OPENAT2.store(false, Relaxed);
            }
            *self = match (found.unwrap_or(Err(Errno::NOSYS)), resolve) {
                (found @ (Ok(_) | Err(Errno::NOENT)), _) => Self::Done(found.ok()),
                (_, Some(resolve)) => Self::ByOpen(how(resolve)),
                // SAFETY: the record is all integers, for which zero is valid.
                (_, None) => Self::ByStatx(Box::new(unsafe { std::mem::zeroed() })),
            };
        }
        match self {
            Self::NotBegun | Self::Done(_) => None,
            Self::ByStatx(record) => {
                let follow = if no_follow == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
                let flags = follow | libc::AT_STATX_DONT_SYNC;
                Some(plan_statx(env, folder, path, flags, StatxFlags::TYPE, record))
            }
            Self::ByOpen(how) => {
                let (off, len) = (address(how) as u64, size_of::<How>() as u32);
                let request = Sqe { addr: path as u64, off, len, ..Sqe::default() };
                Some(env.either(&OPEN_RESOLVING, folder, request, open(how)))
            }
        }
    }

    /// Returns whether `outcome` was its own step's, after which the open goes on.
    ///
    /// # Safety
    ///
    /// `outcome` must be that of the last plan.
    pub(super) unsafe fn absorb(&mut self, outcome: Outcome) -> bool {
        let found = match self {
            Self::NotBegun | Self::Done(_) => return false,
            Self::ByStatx(record) => {
                outcome.result.map(|_| FileType::from_raw_mode(record.stx_mode.into()))
            }
            // SAFETY: the caller vouches for the outcome.
            Self::ByOpen(_) => unsafe { type_of(outcome.result) },
        };
        *self = Self::Done(found.ok());
        // A shortage says nothing of the file, so it is the open's own failure.
        !matches!(found, Err(Errno::NOMEM | Errno::MFILE | Errno::NFILE))
    }
}
