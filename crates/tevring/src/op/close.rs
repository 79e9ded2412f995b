//! Closing a descriptor, and making an ordinary one of a direct one.

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::io_uring::IoringOp;
use rustix::net::sockopt::socket_linger;

use super::Fallback::{Inline, ReadinessOrPool};
use super::env::{Env, made};
use super::op_impl::{OpImpl, op_fields};
use super::operation::without_output;
use super::plan::{Common, Outcome, Plan, Progress};
use super::{Facts, Operation, SystemCall};
use crate::config::Feature;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::ring::Sqe;

pub(super) const CLOSE: Facts =
    Facts::new("Close", IoringOp::Close, "5.11", ReadinessOrPool).unstoppable();
pub(super) const INSTALL: Facts = Facts::new("Install", IoringOp::FixedFdInstall, "6.15", Inline)
    .needing(Feature::DirectDescriptors);

/// Cancels a descriptor's other operations, waits for them, and closes it for all its clones.
///
/// Unlike dropping it, this keeps a slow close off the loop's thread and reports its error.
pub struct Close {
    common: Common,
    drained: bool,
    released: bool,
    /// The file once its descriptor has let go of it, and whether only a worker thread will do.
    taken: Option<(OwnedFd, bool)>,
    /// A failure to write back, which a dropped flush was told of.
    earlier: Option<Errno>,
    /// The number, while a request to close it has no outcome.
    offered_to_ring: Option<RawFd>,
}

impl Close {
    /// Closes `fd`.
    pub fn new(fd: &Descriptor) -> Self {
        Self {
            common: Common::on(fd),
            drained: false,
            released: false,
            taken: None,
            earlier: None,
            offered_to_ring: None,
        }
    }

    /// The number, if the ring was given up before it saw the request. Whatever a close that did
    /// run may have answered, its number is free and must not be closed again.
    fn take_unsent(&mut self, env: &Env<'_>) -> Option<RawFd> {
        self.offered_to_ring.take().filter(|_| env.ring.is_none())
    }
}

/// Whether its close waits for the peer to take what is unsent.
fn lingers(socket: BorrowedFd<'_>) -> bool {
    socket_linger(socket).is_ok_and(|span| span.is_some_and(|span| !span.is_zero()))
}

// SAFETY: the plans point to no memory, and close a number that nothing else owns.
unsafe impl OpImpl for Close {
    op_fields!(CLOSE);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let unsent = self.take_unsent(env);
        let Some(fd) = self.common.fd.as_ref().map(|fd| &fd.0) else {
            return Plan::Fail(Errno::BADF);
        };
        if !std::mem::replace(&mut self.drained, true) || fd.is_in_flight() {
            return Plan::Drain;
        }
        let is_file = fd.kind() == Kind::File;
        if !std::mem::replace(&mut self.released, true) {
            self.earlier = is_file.then(|| fd.unread.take_error()).flatten();
            // The ring's worker would let go of a file only after it had reported the close, and
            // the ring leaves any other to the loop's thread.
            let needs_thread = match fd.kind() {
                Kind::File => fd.is_writable() || fd.medium().is_local() && !fd.closes_at_once(),
                Kind::Device => true,
                kind => kind.is_socket() && fd.lend(lingers) == Some(true),
            };
            self.taken = fd.take_fd().map(|file| (file, needs_thread));
            // Its slot is released before anything is planned, so that our close is the last.
            return Plan::Again;
        }
        let taken =
            self.taken.take().map(|(file, needs_thread)| (file.into_raw_fd(), needs_thread));
        let Some((number, needs_thread)) = taken.or(unsent.map(|number| (number, false))) else {
            self.common.result = self.earlier.map_or(Ok(0), Err);
            return Plan::Done;
        };
        let call = SystemCall::new(libc::SYS_close, [number as usize]);
        match env.in_ring(&CLOSE, &self.common, Sqe::default()).filter(|_| !needs_thread) {
            Some(request) => {
                self.offered_to_ring = Some(number);
                Plan::Ring(Sqe { fd: number, ..request })
            }
            None if needs_thread || is_file && !fd.medium().is_local() => Plan::Thread(call),
            None => Plan::Inline(call),
        }
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        // The kernel cancels a close that it can start no worker for.
        let unrun = self.offered_to_ring.take_if(|_| outcome.result == Err(Errno::CANCELED));
        if let Some(number) = unrun.or_else(|| self.take_unsent(env)) {
            // SAFETY: we took the number from its owner, and the kernel never ran the request.
            drop(unsafe { OwnedFd::from_raw_fd(number) });
        }
        // An interrupted close has closed all the same.
        let result = if outcome.result == Err(Errno::INTR) { Ok(0) } else { outcome.result };
        self.common.result = self.earlier.map_or(result, Err);
        Progress::Done
    }
}

without_output!(Close);

/// Makes an ordinary close-on-exec descriptor for the file behind a direct one, or any other.
pub struct Install {
    common: Common,
    installed: Option<OwnedFd>,
}

impl Install {
    /// `fd` itself stays as it is.
    pub fn new(fd: &Descriptor) -> Self {
        Self { common: Common::on(fd), installed: None }
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Install {
    op_fields!(INSTALL);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let arguments = [self.common.raw(), libc::F_DUPFD_CLOEXEC as usize, 0];
        let in_table = env
            .in_ring(&INSTALL, &self.common, Sqe::default())
            .filter(|request| request.flags & Sqe::FIXED_FILE != 0);
        in_table.map_or(Plan::Inline(SystemCall::new(libc::SYS_fcntl, arguments)), Plan::Ring)
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        self.common.result = outcome.result;
        // SAFETY: a success is a new descriptor, which nothing else owns.
        self.installed = outcome.result.ok().map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
        if let (Some(installed), Some(fd)) = (&self.installed, &self.common.fd)
            && let Err(errno) = fd.0.share_position(installed)
        {
            (self.common.result, self.installed) = (Err(errno), None);
        }
        Progress::Done
    }

    fn release_descriptors(&mut self) {
        (self.common.fd, self.installed) = (None, None);
    }
}

impl Operation for Install {
    type Output = io::Result<OwnedFd>;

    fn into_output(self) -> Self::Output {
        made(&self.common, self.installed)
    }
}
