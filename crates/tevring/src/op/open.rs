//! Opening and closing descriptors.

use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::io::Errno;

use super::Fallback::{Inline, Pool, ReadinessOrPool};
use super::describe::{
    Common, Describe, Name, Outcome, Plan, Progress, described_by, name_address, without_output,
};
use super::env::{Destination, Env, made};
use super::fs::relative_to;
use super::{Facts, Operation, SystemCall};
use crate::config::Feature;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::call::{Care, address};
use crate::sys::ring::Sqe;

pub(super) const OPEN: Facts = Facts::new("Open", 18, "5.11", Pool).refusing_direct();
pub(super) const OPEN_RESOLVING: Facts =
    Facts::new("Open::resolve", 28, "5.11", Pool).refusing_direct();
pub(super) const CLOSE: Facts = Facts::new("Close", 19, "5.11", ReadinessOrPool).unstoppable();
pub(super) const INSTALL: Facts =
    Facts::new("Install", 54, "6.15", Inline).needing(Feature::DirectDescriptors);

/// A slot cannot be asked its type, but advice that changes nothing gives `ESPIPE` on a FIFO.
const ADVISE: Facts = Facts::new("Open", 24, "5.11", Pool);

/// Opens a file, close-on-exec, as `openat(2)` does.
///
/// With `O_NONBLOCK`, the ring opens a file whose name is cached without handing it to a worker.
///
/// ```
/// use tevring::{Context, op};
///
/// let ctx = Context::new()?;
/// let open = op::Open::new("/dev/null", libc::O_WRONLY).direct();
/// let _pending = ctx.submit(open, |ctx, file| {
///     let write = op::Write::new(&file.unwrap(), "gone");
///     ctx.submit(write, |_, (written, _)| assert_eq!(written.unwrap(), 4)).detach();
/// });
/// ctx.run()?;
/// # Ok::<(), tevring::Error>(())
/// ```
#[doc(alias = "openat2")]
pub struct Open {
    common: Common,
    path: Name,
    flags: i32,
    mode: Option<u32>,
    resolve: Option<u64>,
    /// `struct open_how`.
    how: [u64; 3],
    destination: Destination,
    file: Option<Descriptor>,
}

impl Open {
    /// Opens `path` with `O_*` flags.
    pub fn new(path: impl AsRef<Path>, flags: i32) -> Self {
        Self {
            common: Common::new(None),
            path: Name::new(path.as_ref()),
            flags,
            mode: None,
            resolve: None,
            how: [0; 3],
            destination: Destination::default(),
            file: None,
        }
    }

    /// Sets the permissions of a new file, before the umask. The default is 0o666.
    pub fn mode(mut self, mode: u32) -> Self {
        self.mode = Some(mode);
        self
    }

    /// Restricts the path with `RESOLVE_*` flags, as `openat2(2)` does.
    pub fn resolve(mut self, flags: u64) -> Self {
        self.resolve = Some(flags);
        self
    }

    /// Makes it a direct descriptor. A full file table gives `ENFILE`.
    pub fn direct(mut self) -> Self {
        self.destination.direct = true;
        self
    }
}

relative_to!(Open);

// SAFETY: the plans point only to the operation's own fields, and to the path that it owns.
unsafe impl Describe for Open {
    described_by!(|this| if this.resolve.is_some() { &OPEN_RESOLVING } else { &OPEN });

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        if let Some(file) = &self.file {
            return env
                .in_ring(&ADVISE, &Common::on(file), Sqe::default())
                .map_or(Plan::Done, Plan::Ring);
        }
        let path = name_address!(self.path);
        if !self.destination.prepare(env) {
            return Plan::Fail(Errno::NFILE);
        }
        let creates =
            self.flags & libc::O_CREAT != 0 || self.flags & libc::O_TMPFILE == libc::O_TMPFILE;
        let (flags, mode) = (
            self.destination.flags(self.flags),
            self.mode.unwrap_or(if creates { 0o666 } else { 0 }),
        );
        let (folder, request) = (
            self.common.raw(),
            Sqe { addr: path as u64, file_index: self.destination.file_index(), ..Sqe::default() },
        );
        // The ring's first try adds O_NONBLOCK, with which a FIFO does not wait for its other end.
        let may_wait = self.flags & (libc::O_NONBLOCK | libc::O_DIRECTORY | libc::O_PATH) == 0;
        let request = Sqe { flags: if may_wait { Sqe::ASYNC } else { 0 }, ..request };
        let (request, call) = match self.resolve {
            None => (
                Sqe { len: mode, op_flags: flags, ..request },
                SystemCall::new(libc::SYS_openat, [folder, path, flags as usize, mode as usize]),
            ),
            Some(resolve) => {
                self.how = [flags.into(), mode.into(), resolve];
                let (how, size) = (address(&self.how), size_of_val(&self.how));
                (
                    Sqe { off: how as u64, len: size as u32, ..request },
                    SystemCall::new(libc::SYS_openat2, [folder, path, how, size]),
                )
            }
        };
        env.either(self.facts(), &self.common, request, call)
    }

    fn absorb(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        if let Some(file) = &self.file {
            file.0.kind.set((outcome.result == Err(Errno::SPIPE)).then_some(Kind::Pipe));
            return Progress::Done;
        }
        self.common.result = outcome.result;
        // SAFETY: a success is the new file.
        self.file = unsafe { self.destination.finish(&self.common, None, env) };
        match &self.file {
            Some(file) if file.0.raw() < 0 => Progress::Again,
            _ => Progress::Done,
        }
    }

    fn release_descriptors(&mut self) {
        (self.common.fd, self.file) = (None, None);
    }
}

impl Operation for Open {
    type Output = io::Result<Descriptor>;

    fn into_output(self) -> Self::Output {
        made(&self.common, self.file)
    }
}

/// Cancels a descriptor's other operations, waits for them, and closes it for all its clones.
///
/// Unlike dropping it, this keeps a slow close off the loop's thread and reports its error.
pub struct Close {
    common: Common,
    drained: bool,
    /// The number, while a request to close it has no outcome.
    offered_to_ring: Option<RawFd>,
}

impl Close {
    /// Closes `fd`.
    pub fn new(fd: &Descriptor) -> Self {
        Self { common: Common::on(fd), drained: false, offered_to_ring: None }
    }

    /// The number, if the ring was given up before it saw the request. Whatever a close that did
    /// run may have answered, its number is free and must not be closed again.
    fn take_unsent(&mut self, env: &Env<'_>) -> Option<RawFd> {
        self.offered_to_ring.take().filter(|_| env.ring.is_none())
    }
}

// SAFETY: the plans point to no memory, and close a number that nothing else owns.
unsafe impl Describe for Close {
    described_by!(CLOSE);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let unsent = self.take_unsent(env);
        let Some(fd) = self.common.fd.as_ref().map(|fd| &fd.0) else {
            return Plan::Fail(Errno::BADF);
        };
        if !std::mem::replace(&mut self.drained, true) || fd.is_in_flight() {
            return Plan::Drain;
        }
        let may_block = fd.kind() == Kind::File;
        let Some(number) = unsent.or_else(|| fd.take_fd().map(IntoRawFd::into_raw_fd)) else {
            // It was only a slot, which is released ahead of any later request.
            self.common.result = Ok(0);
            return Plan::Done;
        };
        let call = SystemCall::new(libc::SYS_close, [number as usize]);
        match env.in_ring(&CLOSE, &self.common, Sqe::default()) {
            Some(request) => {
                self.offered_to_ring = Some(number);
                Plan::Ring(Sqe { fd: number, ..request })
            }
            None if may_block => Plan::Pool(call),
            None => Plan::Inline(call, Care::default()),
        }
    }

    fn absorb(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        // The kernel cancels a close that it can start no worker for.
        let unrun = self.offered_to_ring.take_if(|_| outcome.result == Err(Errno::CANCELED));
        if let Some(number) = unrun.or_else(|| self.take_unsent(env)) {
            // SAFETY: we took the number from its owner, and the kernel never ran the request.
            drop(unsafe { OwnedFd::from_raw_fd(number) });
        }
        // An interrupted close has closed all the same.
        self.common.result =
            if outcome.result == Err(Errno::INTR) { Ok(0) } else { outcome.result };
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
unsafe impl Describe for Install {
    described_by!(INSTALL);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let call = SystemCall::new(
            libc::SYS_fcntl,
            [self.common.raw(), libc::F_DUPFD_CLOEXEC as usize, 0],
        );
        let in_table = env
            .in_ring(&INSTALL, &self.common, Sqe::default())
            .filter(|request| request.flags & Sqe::FIXED_FILE != 0);
        in_table.map_or(Plan::Inline(call, Care::default()), Plan::Ring)
    }

    fn absorb(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        self.common.result = outcome.result;
        // SAFETY: a success is a new descriptor, which nothing else owns.
        self.installed = outcome.result.ok().map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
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
