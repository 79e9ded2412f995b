//! Finding out what sort of file a path leads to, before it is opened.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use rustix::fs::{FileType, Statx, StatxFlags};
use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Pool;
use super::env::Env;
use super::plan::{Common, Outcome, Plan};
use super::stat::plan_statx;
use super::{Facts, SystemCall};
use crate::sys::call::address;
use crate::sys::fork::PrivateFd;
use crate::sys::lookup::{Found, Location};
use crate::sys::medium::Medium;
use crate::sys::ring::Sqe;

pub(super) const OPEN_RESOLVING: Facts =
    Facts::new("Open::resolve", IoringOp::Openat2, "5.11", Pool).refusing_direct();

/// `struct open_how`.
pub(super) type How = [u64; 3];

/// Both forms of `openat2`. `how` must stay in place until the outcome.
pub(super) fn openat2(folder: &Common, path: usize, how: &How) -> (Sqe, SystemCall) {
    let (how, size) = (address(how), size_of::<How>());
    (Sqe::of(path, size, how), SystemCall::new(libc::SYS_openat2, [folder.raw(), path, how, size]))
}

#[derive(Default)]
pub(super) struct Lookup {
    step: Step,
    /// `None` if there is no such file, or for any error that the open itself will meet.
    pub(super) found: Option<FileType>,
    /// What it is on, if that was found out too.
    pub(super) medium: Option<Medium>,
    /// Whether to keep hold of a FIFO that may have to wait for a reader, and the `O_PATH` descriptor that does.
    wants_path_fd: bool,
    pub(super) path_fd: Option<PrivateFd>,
}

#[derive(Default)]
enum Step {
    #[default]
    NotBegun,
    /// A worker is filling the record in.
    ByStatx(Box<Statx>),
    /// A worker is opening the path alone, since `statx` takes no `RESOLVE_*` flags.
    ByOpen(How),
    /// `statx` has found a FIFO, which is yet to be opened in that way.
    ToOpen,
    Done,
}

impl Step {
    fn by_statx() -> Self {
        // SAFETY: the record is all integers, for which zero is valid.
        Self::ByStatx(Box::new(unsafe { std::mem::zeroed() }))
    }
}

impl Lookup {
    pub(super) fn has_begun(&self) -> bool {
        !matches!(self.step, Step::NotBegun)
    }

    fn type_of(&mut self, found: Found) -> FileType {
        let file_type = found.file_type();
        self.medium = Some(found.medium);
        if self.wants_path_fd && file_type == FileType::Fifo {
            self.path_fd = PrivateFd::new(found.fd).ok();
        }
        file_type
    }

    /// The step for a worker, or `None` once it is done. `flags` and `resolve` are those of the
    /// open. Unless it `must_know`, it settles for what is cached.
    pub(super) fn plan(
        &mut self,
        env: &Env<'_>,
        folder: &Common,
        location: Location<'_>,
        (flags, resolve): (i32, Option<u64>),
        must_know: bool,
    ) -> Option<Plan> {
        let (path, no_follow) = (address(location.path), flags & libc::O_NOFOLLOW);
        let how = |resolve| [(libc::O_PATH | libc::O_CLOEXEC | no_follow) as u64, 0, resolve];
        if let Step::NotBegun = self.step {
            self.wants_path_fd = flags & (libc::O_ACCMODE | libc::O_NONBLOCK) == libc::O_WRONLY;
            let found = location.look_up(flags).map(|found| self.type_of(found));
            self.found = found.ok();
            self.step = match (found, resolve) {
                _ if !must_know => Step::Done,
                (Ok(_) | Err(Errno::NOENT), _) => Step::Done,
                (_, Some(resolve)) => Step::ByOpen(how(resolve)),
                (_, None) => Step::by_statx(),
            };
        }
        if let Step::ToOpen = self.step {
            self.step = Step::ByOpen(how(resolve.unwrap_or(0)));
        }
        match &mut self.step {
            Step::NotBegun | Step::ToOpen | Step::Done => None,
            Step::ByStatx(record) => {
                let follow = if no_follow == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
                let flags = follow | libc::AT_STATX_DONT_SYNC;
                Some(plan_statx(env, folder, path, flags, StatxFlags::TYPE, record))
            }
            Step::ByOpen(how) => {
                let (request, call) = openat2(folder, path, how);
                Some(env.either(&OPEN_RESOLVING, folder, request, call))
            }
        }
    }

    /// Returns whether `outcome` was its own step's, after which the open goes on.
    ///
    /// # Safety
    ///
    /// `outcome` must be that of the last plan.
    pub(super) unsafe fn on_result(&mut self, outcome: Outcome) -> bool {
        let (found, next) = match std::mem::replace(&mut self.step, Step::Done) {
            Step::NotBegun | Step::ToOpen | Step::Done => return false,
            Step::ByStatx(record) => {
                self.medium = outcome.result.ok().map(|_| Medium::of_status(&record));
                let found = outcome.result.map(|_| FileType::from_raw_mode(record.stx_mode.into()));
                (found, (self.wants_path_fd && found == Ok(FileType::Fifo)).then_some(Step::ToOpen))
            }
            // A direct open needs no number. The open itself still keeps to its `RESOLVE_*` flags.
            Step::ByOpen(_) if outcome.result == Err(Errno::MFILE) => {
                (self.step, self.wants_path_fd) = (Step::by_statx(), false);
                return true;
            }
            Step::ByOpen(_) => {
                // SAFETY: the caller vouches for the outcome, so a success is a new descriptor.
                let opened = outcome.result.map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
                (opened.and_then(Found::new).map(|found| self.type_of(found)), None)
            }
        };
        self.step = next.unwrap_or(Step::Done);
        self.found = found.ok().or(self.found.filter(|_| found != Err(Errno::NOENT)));
        // A shortage says nothing of the file, so it is the open's own failure.
        !matches!(found, Err(Errno::NOMEM | Errno::NFILE))
    }
}
