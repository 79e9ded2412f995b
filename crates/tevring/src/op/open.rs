//! Opening a file.
//!
//! An open that could wait first finds out what sort of file it is. A FIFO waits for its other end
//! for as long as that takes, which no worker may do; so it is opened without blocking, and the
//! waiting is ours.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Pool;
use super::env::{Destination, Env, made};
use super::file_type::{How, Lookup, OPEN_RESOLVING, openat2};
use super::fs::relative_to;
use super::op_impl::{MayUse, Name, OpImpl, name_address, op_fields};
use super::plan::{Common, Outcome, Plan, Progress, Wait};
use super::{Facts, Operation, SystemCall};
use crate::clock::Nanos;
use crate::resource::ReleaseQueue;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::file::{has_had_writer, is_own, link_to};
use crate::sys::lookup::{Location, only_reads};
use crate::sys::medium::Medium;
use crate::sys::ring::Sqe;

pub(super) const OPEN: Facts = Facts::new("Open", IoringOp::Openat, "5.11", Pool).refusing_direct();

/// A slot cannot be asked its type, but advice that changes nothing gives `ESPIPE` on a FIFO.
const ADVISE: Facts = Facts::new("Open", IoringOp::Fadvise, "5.11", Pool);

/// No event says that a FIFO's other end has been opened, so we look, ever less often.
pub(crate) const SHORTEST_PAUSE: Nanos = 10_000_000;

pub(crate) fn longer_pause(pause: Nanos) -> Nanos {
    (pause * 3 / 2).clamp(SHORTEST_PAUSE, 100_000_000)
}

fn location_of<'a>(folder: &Common, path: &'a CStr, resolve: Option<u64>) -> Location<'a> {
    Location { folder: folder.raw(), path, resolve: resolve.unwrap_or(0) }
}

/// Opens a file, close-on-exec, as `openat(2)` does.
///
/// A local file whose name is cached is opened for reading without a worker thread. Unless it is
/// given `O_NONBLOCK`, a FIFO waits for its other end as usual, but holds no worker and can be cancelled.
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
    how: How,
    destination: Destination,
    lookup: Lookup,
    /// Between looks for a FIFO's writer.
    pause: Nanos,
    /// The way back to a FIFO that has no reader yet, whatever becomes of its name.
    link: Option<Name>,
    has_found_no_reader: bool,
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
            lookup: Lookup::default(),
            pause: 0,
            link: None,
            has_found_no_reader: false,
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

impl Open {
    fn creates(&self) -> bool {
        self.flags & libc::O_CREAT != 0 || self.flags & libc::O_TMPFILE == libc::O_TMPFILE
    }

    /// Whether the file may be something other than a regular one or a directory.
    fn may_be_special(&self) -> bool {
        const NEW: i32 = libc::O_CREAT | libc::O_EXCL;
        self.flags & (libc::O_DIRECTORY | libc::O_PATH) == 0 && self.flags & NEW != NEW
    }

    fn may_wait(&self) -> bool {
        self.flags & (libc::O_NONBLOCK | libc::O_DIRECTORY | libc::O_PATH) == 0
    }

    /// Whether the file system takes part in it, beyond finding the name.
    fn has_own_open(&self) -> bool {
        self.flags & libc::O_PATH == 0
    }

    /// Whether it may be a regular file there. What a new file is on is not known beforehand.
    fn may_be_on_fuse(&self) -> bool {
        let is_read_or_written = self.flags & (libc::O_DIRECTORY | libc::O_PATH) == 0;
        (is_read_or_written || self.creates())
            && self.lookup.medium.is_none_or(|medium| medium == Medium::MayBeFuse)
    }

    /// Whether only a lease could make it wait, given that the name is still cached.
    fn cannot_wait(&self) -> bool {
        only_reads(self.flags) && self.lookup.medium.is_some_and(Medium::is_local)
    }

    /// Whether it is a FIFO that is to wait for its other end, and is opened as `access`.
    fn awaits_peer(&self, access: i32) -> bool {
        self.lookup.found == Some(FileType::Fifo)
            && self.may_wait()
            && self.flags & libc::O_ACCMODE == access
    }

    /// Opens it on this thread if that cannot wait, and returns whether it has.
    fn open_at_once(&mut self, releases: &Rc<ReleaseQueue>) -> bool {
        // `openat2` refuses a mode that is of no use, and must be left to say so.
        let is_valid = self.resolve.is_none() || self.mode.unwrap_or(0) == 0;
        let path = self.path.as_c_str().filter(|_| is_valid && !self.destination.direct);
        let folder = self.common.fd.as_ref().map(|folder| folder.0.medium());
        let open =
            |path| location_of(&self.common, path, self.resolve).open_local(self.flags, folder);
        let Some(opened) = path.and_then(open).and_then(|it| it.with_flags(self.flags)) else {
            return false;
        };
        let file = Descriptor::new(releases, Some(opened.fd), None, None, None);
        file.0.note_opened(opened.medium, self.flags);
        (self.common.result, self.file) = (Ok(0), Some(file));
        true
    }

    /// Tries a FIFO until it has a reader, without ever creating a file in its place.
    fn plan_for_reader(&mut self, path: usize) -> Plan {
        let flags = self.destination.flags(self.flags | libc::O_NONBLOCK) as i32;
        let path_fd = self.lookup.path_fd.as_ref();
        // Only an open by name heeds `fs.protected_fifos`, which is about those of other users.
        if self.creates()
            && !self.has_found_no_reader
            && !path_fd.is_some_and(|path_fd| is_own(path_fd.as_fd()))
        {
            return Plan::Thread(self.by_name(path, flags as u32).1);
        }
        let flags = flags & !(libc::O_CREAT | libc::O_TRUNC);
        self.link = path_fd.map(|path_fd| Name::new(link_to(path_fd.as_fd())));
        // A reader may be blocking the loop's thread until we come.
        Plan::ThreadUntilReader(match self.link.as_ref().and_then(Name::address) {
            Some(link) => SystemCall::new(
                libc::SYS_openat,
                [libc::AT_FDCWD as usize, link, (flags & !libc::O_NOFOLLOW) as usize],
            ),
            None => self.by_name(path, flags as u32).1,
        })
    }

    fn plan_open(&mut self, env: &mut Env<'_>, path: usize) -> Plan {
        // These need a number, to stay out of the ring or to have the position that an append leaves.
        self.destination.needs_number = self.flags & libc::O_APPEND != 0
            || self.may_be_on_fuse()
            || matches!(self.lookup.found, Some(FileType::Fifo | FileType::CharacterDevice));
        if !self.destination.prepare(env) {
            return Plan::Fail(Errno::NFILE);
        }
        if self.awaits_peer(libc::O_WRONLY) {
            return self.plan_for_reader(path);
        }
        let awaits_peer = self.awaits_peer(libc::O_RDONLY);
        let flags = self.flags | if awaits_peer { libc::O_NONBLOCK } else { 0 };
        let (mut request, call) = self.by_name(path, self.destination.flags(flags));
        request.file_index = self.destination.file_index();
        // The ring's first try adds O_NONBLOCK, which devices and leases take note of.
        let may_wait = self.may_wait() && !awaits_peer && !self.cannot_wait();
        // A file system with a server takes no note of it.
        let is_stored =
            matches!(self.lookup.found, Some(FileType::RegularFile | FileType::Directory));
        let may_ask_server = is_stored && self.lookup.medium.is_some_and(|it| !it.is_local());
        request.flags = if may_wait || may_ask_server { Sqe::ASYNC } else { 0 };
        env.either(self.facts(), &self.common, request, call)
    }

    fn by_name(&mut self, path: usize, flags: u32) -> (Sqe, SystemCall) {
        // `openat2` refuses a mode that is of no use.
        let no_longer_creates = self.flags & !(flags as i32) & libc::O_CREAT != 0;
        let mode = self.mode.unwrap_or(if self.creates() { 0o666 } else { 0 });
        let mode = if no_longer_creates { 0 } else { mode };
        if let Some(resolve) = self.resolve {
            self.how = [flags.into(), mode.into(), resolve];
            return openat2(&self.common, path, &self.how);
        }
        let arguments = [self.common.raw(), path, flags as usize, mode as usize];
        let request = Sqe::of(path, mode as usize, 0).with_op_flags(flags);
        (request, SystemCall::new(libc::SYS_openat, arguments))
    }

    /// Leaves a FIFO as a blocking open would have.
    fn finish_fifo(&mut self) -> Progress {
        let block = |fd: BorrowedFd<'_>| fcntl_setfl(fd, fcntl_getfl(fd)? - OFlags::NONBLOCK);
        let blocking = self.file.as_ref().and_then(|fifo| fifo.0.lend(block));
        self.common.result = blocking.unwrap_or(Ok(())).map(|()| 0);
        Progress::Done
    }

    fn has_writer(&self) -> bool {
        self.file.as_ref().and_then(|fifo| fifo.0.lend(has_had_writer)) == Some(true)
    }
}

// SAFETY: the plans point only to the operation's own fields, and to what they own.
unsafe impl OpImpl for Open {
    op_fields!(|this| {
        match (this.resolve.is_some(), this.flags & (libc::O_CREAT | libc::O_TRUNC) != 0) {
            (false, false) => &OPEN,
            (true, false) => &OPEN_RESOLVING,
            (false, true) => const { &OPEN.changing_files() },
            (true, true) => const { &OPEN_RESOLVING.changing_files() },
        }
    });

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let path = name_address!(self.path);
        match &self.file {
            Some(file) if file.0.raw() < 0 => {
                let advice = env.in_ring(&ADVISE, &Common::on(file), Sqe::default());
                return advice.map_or(Plan::Done, Plan::Ring);
            }
            Some(_) if self.has_writer() => {
                self.finish_fifo();
                return Plan::Done;
            }
            Some(_) => {
                let data = Wait { on_second: true, ..Wait::READ };
                self.pause = longer_pause(self.pause);
                return Plan::WaitAtMost(data, self.pause);
            }
            None => {}
        }
        let must_know = self.may_be_special() && (self.may_wait() || self.destination.direct);
        let how = (self.flags, self.resolve);
        if !self.lookup.has_begun() && env.may_call_inline() && self.open_at_once(env.releases) {
            return Plan::Done;
        }
        let location = self.path.as_c_str().filter(|_| must_know || self.has_own_open());
        let location = location.map(|path| location_of(&self.common, path, self.resolve));
        let lookup =
            location.and_then(|it| self.lookup.plan(env, &self.common, it, how, must_know));
        lookup.unwrap_or_else(|| self.plan_open(env, path))
    }

    fn end_at_once(&mut self, may_use: MayUse) -> bool {
        may_use(self.common.fd.as_ref()).is_some_and(|releases| self.open_at_once(&releases))
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        match &self.file {
            // It may have been replaced since we looked.
            Some(file) if file.0.raw() < 0 => {
                file.0.medium.set(self.lookup.medium);
                file.0.kind.set((outcome.result == Err(Errno::SPIPE)).then_some(Kind::Pipe));
                return Progress::Done;
            }
            // It is being stopped, but a writer that has come counts on being read.
            Some(_) if self.has_writer() => return self.finish_fifo(),
            Some(_) => {
                (self.common.result, self.file) = (outcome.result, None);
                return Progress::Done;
            }
            None => {}
        }
        // SAFETY: it is the outcome of the last plan.
        if unsafe { self.lookup.on_result(outcome) } {
            return Progress::Again;
        }
        let was_by_link = self.link.take().is_some();
        match outcome.result {
            Err(Errno::NXIO) if self.awaits_peer(libc::O_WRONLY) => {
                self.has_found_no_reader = true;
                return Progress::Again;
            }
            // Without `/proc`, or a second number, only the name is left.
            Err(Errno::NOENT | Errno::MFILE) if was_by_link => {
                self.lookup.path_fd = None;
                return Progress::Again;
            }
            _ => (self.common.result, self.lookup.path_fd) = (outcome.result, None),
        }
        // SAFETY: a success is the new file.
        self.file = unsafe { self.destination.finish(&self.common, None, env) };
        let Some(file) = &self.file else { return Progress::Done };
        file.0.note_flags(OFlags::from_bits_retain(self.flags as u32));
        if file.0.raw() < 0 || self.awaits_peer(libc::O_RDONLY) && file.0.kind() == Kind::Pipe {
            Progress::Again
        } else if self.has_found_no_reader && file.0.kind() != Kind::Pipe {
            // Another file has taken the name.
            (self.common.result, self.file) = (Err(Errno::NOENT), None);
            Progress::Done
        } else if self.awaits_peer(libc::O_RDONLY) || self.awaits_peer(libc::O_WRONLY) {
            self.finish_fifo()
        } else {
            Progress::Done
        }
    }

    fn may_leave_ring(&self) -> bool {
        self.may_wait() && self.may_be_special() && self.flags & libc::O_ACCMODE == libc::O_WRONLY
    }

    fn second(&self) -> Option<&Descriptor> {
        self.file.as_ref().filter(|file| file.0.raw() >= 0)
    }

    fn release_descriptors(&mut self) {
        (self.common.fd, self.file, self.lookup.path_fd) = (None, None, None);
    }
}

impl Operation for Open {
    type Output = io::Result<Descriptor>;

    fn into_output(self) -> Self::Output {
        made(&self.common, self.file)
    }
}
