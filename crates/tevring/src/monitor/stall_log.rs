//! One line for each handler that has run for too long.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat, makedev};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::{AddressFamily, sockopt};

use super::label::Kind;
use super::layout::Names;
use crate::sys::shared_memory::keeping_errno;

/// A process logs this many stalls in each period, which is in nanoseconds.
const MOST_LINES: u64 = 10;
const PERIOD: u64 = 10_000_000_000;

/// The journal listens here too.
const SYSLOG: &str = "/dev/log";
/// The facility `daemon`, and the level `warning`.
const PRIORITY: i32 = libc::LOG_DAEMON | libc::LOG_WARNING;

static PERIOD_ENDS: AtomicU64 = AtomicU64::new(0);
static LINES_IN_PERIOD: AtomicU64 = AtomicU64::new(0);
static NOT_LOGGED: AtomicU64 = AtomicU64::new(0);

pub(super) fn program_name() -> String {
    let path: OsString = std::env::args_os().next().unwrap_or_default();
    Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into()
}

#[cold]
pub(super) fn report(names: &Names, now: u64, duration: u64, cpu: u64) {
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
    Ok(match FileType::from_raw_mode(status.st_mode) {
        FileType::CharacterDevice => status.st_rdev != makedev(1, 3),
        FileType::RegularFile => {
            mode == OFlags::WRONLY || flags.contains(OFlags::APPEND) || status.st_nlink == 0
        }
        // As under systemd. A socket that has an address of its own was accepted from a client.
        FileType::Socket => {
            sockopt::socket_domain(stderr)? == AddressFamily::UNIX && is_unnamed(stderr)?
        }
        kind => kind == FileType::Fifo,
    })
}

fn is_unnamed(socket: BorrowedFd<'_>) -> rustix::io::Result<bool> {
    Ok(rustix::net::getsockname(socket)?.addr_len() as usize <= size_of::<libc::sa_family_t>())
}
