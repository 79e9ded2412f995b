//! One line for each handler that has run for too long.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, Stat, fcntl_getfl, fstat, makedev};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::{AddressFamily, SocketAddrAny, SocketAddrUnix, getpeername, getsockname};

use super::label::Kind;
use super::layout::Names;
use crate::sys::fork::generation;
use crate::sys::shared_memory::{is_own_pair, keeping_errno};

/// A process logs this many stalls in each period, which is in nanoseconds.
const MOST_LINES: u64 = 10;
const PERIOD: u64 = 10_000_000_000;

/// A pipe that has any room has it for a line with this many bytes of text.
const LONGEST_LINE: usize = 4000;

/// The journal listens here too.
const SYSLOG: &str = "/dev/log";
/// How the names of its sockets for standard error begin, in any namespace of its.
const JOURNAL: &[u8] = b"/run/systemd/journal";
/// The facility `daemon`, and the level `warning`.
const PRIORITY: i32 = libc::LOG_DAEMON | libc::LOG_WARNING;

/// The process that the other three are about.
static COUNTED_IN: AtomicU32 = AtomicU32::new(0);
static PERIOD_ENDS: AtomicU64 = AtomicU64::new(0);
static LINES_IN_PERIOD: AtomicU64 = AtomicU64::new(0);
static NOT_LOGGED: AtomicU64 = AtomicU64::new(0);

pub(super) fn program_name() -> String {
    let path: OsString = std::env::args_os().next().unwrap_or_default();
    Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into()
}

#[cold]
pub(super) fn report(names: &Names, now: u64, duration: u64, cpu: u64) {
    if COUNTED_IN.swap(generation(), Relaxed) != generation() {
        PERIOD_ENDS.store(0, Relaxed);
        NOT_LOGGED.store(0, Relaxed);
    }
    if now >= PERIOD_ENDS.load(Relaxed) {
        PERIOD_ENDS.store(now + PERIOD, Relaxed);
        LINES_IN_PERIOD.store(0, Relaxed);
    }
    if LINES_IN_PERIOD.fetch_add(1, Relaxed) >= MOST_LINES {
        NOT_LOGGED.fetch_add(1, Relaxed);
        return;
    }
    let kind = Kind::from_number(names.kind.load(Relaxed)).map_or("handler", Kind::name);
    let (name, location) = (names.name.get(), names.location.get());
    let [duration, cpu] =
        [duration, cpu].map(|nanos| Duration::from_nanos(nanos).as_secs_f64() * 1e3);
    let mut line = format!(
        "stall: {kind} {} at {} ran for {duration:.1} ms, {cpu:.1} ms of it on the CPU, in process {}",
        name.escape_debug(),
        location.escape_debug(),
        std::process::id()
    );
    let missed = NOT_LOGGED.swap(0, Relaxed);
    if missed > 0 {
        line += &format!("; {missed} earlier stalls were not logged");
    }
    if log_line(&line).is_err() {
        NOT_LOGGED.fetch_add(missed + 1, Relaxed);
    }
}

/// Writes `tevring: ` and `text` to standard error, or to syslog if the program has given that up.
/// It fails rather than wait for room.
pub fn log_line(text: &str) -> io::Result<()> {
    let end = (0..=LONGEST_LINE).rfind(|&end| text.is_char_boundary(end));
    let text = &text[..end.unwrap_or_default()];
    keeping_errno(|| {
        let stderr = io::stderr();
        if is_for_messages(stderr.as_fd()) == Ok(true) {
            let mut room = [PollFd::new(&stderr, PollFlags::OUT)];
            poll(&mut room, Some(&Timespec::default()))?;
            match room[0].revents() {
                // Not through std's lock, which a forked child may find taken.
                PollFlags::OUT => {
                    return Ok(rustix::io::write(&stderr, format!("tevring: {text}\n").as_bytes())
                        .map(drop)?);
                }
                nothing if nothing.is_empty() => return Err(io::ErrorKind::WouldBlock.into()),
                _ => {}
            }
        }
        let (socket, program) = (UnixDatagram::unbound()?, program_name());
        let tag = program.replace(|it: char| !it.is_ascii_graphic() || "[]:".contains(it), "_");
        socket.set_nonblocking(true)?;
        let message = format!("<{PRIORITY}>{tag}[{}]: tevring: {text}", std::process::id());
        socket.send_to(message.as_bytes(), SYSLOG).map(drop)
    })
}

/// False for `/dev/null`, and for a client's socket or a database that has got the number of a
/// standard error that was closed. A line written there would corrupt it.
fn is_for_messages(stderr: BorrowedFd<'_>) -> rustix::io::Result<bool> {
    let (status, flags) = (fstat(stderr)?, fcntl_getfl(stderr)?);
    let mode = flags & OFlags::ACCMODE;
    if fcntl_getfd(stderr)?.contains(FdFlags::CLOEXEC) || mode == OFlags::RDONLY {
        return Ok(false);
    }
    let kernel_log = makedev(1, 11);
    Ok(match FileType::from_raw_mode(status.st_mode) {
        FileType::CharacterDevice => stderr.is_terminal() || status.st_rdev == kernel_log,
        FileType::RegularFile => {
            mode == OFlags::WRONLY || flags.contains(OFlags::APPEND) || status.st_nlink == 0
        }
        FileType::Socket => leads_to_a_log(stderr)?,
        FileType::Fifo => {
            !reads_from(io::stdin().as_fd(), &status) && !reads_from(io::stdout().as_fd(), &status)
        }
        _ => false,
    })
}

/// `pipe` numbers the reading end first, so that of the program's own pipe would be 0 or 1.
fn reads_from(fd: BorrowedFd<'_>, pipe: &Stat) -> bool {
    fstat(fd).is_ok_and(|it| (it.st_dev, it.st_ino) == (pipe.st_dev, pipe.st_ino))
        && fcntl_getfl(fd).is_ok_and(|flags| flags & OFlags::ACCMODE == OFlags::RDONLY)
}

/// It is connected to the journal, or is half of a pair that another process made. Any other is
/// a connection to a client or a server.
fn leads_to_a_log(socket: BorrowedFd<'_>) -> rustix::io::Result<bool> {
    let is_unnamed = |address: &SocketAddrAny| {
        address.address_family() == AddressFamily::UNIX
            && address.addr_len() as usize <= size_of::<libc::sa_family_t>()
    };
    let Some(peer) = getpeername(socket)? else { return Ok(false) };
    if is_unnamed(&peer) {
        return Ok(is_unnamed(&getsockname(socket)?) && !is_own_pair(socket));
    }
    let peer = SocketAddrUnix::try_from(peer)?;
    Ok(peer.path_bytes().is_some_and(|path| path.starts_with(JOURNAL)))
}
