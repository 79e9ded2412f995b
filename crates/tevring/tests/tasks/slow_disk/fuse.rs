//! A FUSE file system with one file under two names, which answers each request only after the loop has ticked.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Signal, getgid, getuid, set_parent_process_death_signal};
use tevring_testkit::{skip, spawn_child};

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const SETATTR: u32 = 4;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const RELEASE: u32 = 18;
const FSYNC: u32 = 20;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const ROOT: u64 = 1;
const FILE: u64 = 2;
/// The same bytes, without a page cache and three at a time.
const SHORT: u64 = 3;

/// Marks a request in the log for which no tick came.
pub const STALLED: u8 = 0x80;
/// What the log shows once a file has been opened, read, written and closed.
pub const USUAL_REQUESTS: [u8; 4] = [OPEN as u8, READ as u8, WRITE as u8, FLUSH as u8];

/// Mounts it on `folder`, for this process alone. The server hears a tick for each byte written to
/// the socket, and writes back the opcode of each request. Names stay cached for `seconds`.
pub fn mount(folder: &Path, seconds: u64) -> UnixStream {
    let (uid, gid) = (getuid().as_raw(), getgid().as_raw());
    let device = enter_namespace(uid, gid)
        .and_then(|()| File::options().read(true).write(true).open("/dev/fuse"));
    let device = device.unwrap_or_else(|error| skip(format_args!("no FUSE: {error}")));
    let options =
        format!("fd={},rootmode=40000,user_id={uid},group_id={gid}\0", device.as_raw_fd());
    let target = CString::new(folder.as_os_str().as_bytes()).unwrap();
    // SAFETY: all four are C strings.
    if unsafe {
        libc::mount(c"slow".as_ptr(), target.as_ptr(), c"fuse".as_ptr(), 0, options.as_ptr().cast())
    } != 0
    {
        skip(format_args!("cannot mount FUSE: {}", io::Error::last_os_error()));
    }
    let (ours, ticks) = UnixStream::pair().unwrap();
    // A process of its own, so that it outlasts the closing of our files even if we fail.
    // It ends with this process. If it fails first, so does every call on the mount.
    let _server = spawn_child(|| {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        Server { contents: Vec::new(), seconds, owner: [uid, gid] }.serve(&device, &ticks);
    });
    ours
}

fn enter_namespace(uid: u32, gid: u32) -> io::Result<()> {
    let check = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    // SAFETY: it takes no memory.
    check(unsafe {
        libc::unshare(libc::CLONE_NEWNS | if uid == 0 { 0 } else { libc::CLONE_NEWUSER })
    })?;
    if uid != 0 {
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    let (none, private) = (std::ptr::null(), libc::MS_REC | libc::MS_PRIVATE);
    // SAFETY: the target is a C string, and the rest may be null.
    check(unsafe { libc::mount(none, c"/".as_ptr(), none, private, std::ptr::null()) })
}

/// Whether a tick came that was not there when the request did.
fn await_tick(mut ticks: &UnixStream) -> bool {
    ticks.set_nonblocking(true).unwrap();
    while matches!(ticks.read(&mut [0; 256]), Ok(1..)) {}
    ticks.set_nonblocking(false).unwrap();
    ticks.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    ticks.read_exact(&mut [0]).is_ok()
}

fn number(bytes: &[u8], at: usize, size: usize) -> usize {
    let mut word = [0; 8];
    word[..size].copy_from_slice(&bytes[at..at + size]);
    u64::from_le_bytes(word) as usize
}

fn record(long: &[u64], short: &[u32]) -> Vec<u8> {
    long.iter()
        .flat_map(|it| it.to_le_bytes())
        .chain(short.iter().flat_map(|it| it.to_le_bytes()))
        .collect()
}

struct Server {
    contents: Vec<u8>,
    seconds: u64,
    owner: [u32; 2],
}

impl Server {
    fn serve(mut self, mut device: &File, mut ticks: &UnixStream) {
        let mut buffer = vec![0; 2 << 20];
        while let Ok(len) = device.read(&mut buffer) {
            let (header, body) = buffer[..len].split_at(40);
            let opcode = number(header, 4, 4) as u32;
            match opcode {
                FORGET | BATCH_FORGET | INTERRUPT => continue,
                // Nobody waits for these.
                INIT | RELEASE => {}
                _ => _ = ticks.write(&[opcode as u8 | if await_tick(ticks) { 0 } else { STALLED }]),
            }
            let reply = self.answer(opcode, number(header, 16, 8) as u64, body);
            let (errno, reply) =
                reply.map_or_else(|errno| (-errno, Vec::new()), |reply| (0, reply));
            let start = record(&[], &[16 + reply.len() as u32, errno as u32]);
            let _ = device.write(&[&start, &header[8..16], &reply].concat());
        }
    }

    fn attributes(&self, node: u64) -> Vec<u8> {
        let mode = if node == ROOT { libc::S_IFDIR | 0o755 } else { libc::S_IFREG | 0o644 };
        let [uid, gid] = self.owner;
        record(
            &[node, self.contents.len() as u64, 0, 0, 0, 0],
            &[0, 0, 0, mode, 1, uid, gid, 0, 4096, 0],
        )
    }

    fn answer(&mut self, opcode: u32, node: u64, body: &[u8]) -> Result<Vec<u8>, i32> {
        const SETS_SIZE: usize = 8;
        let most = if node == SHORT { 3 } else { usize::MAX };
        Ok(match opcode {
            INIT => {
                record(&[], &[7, 31, 1 << 17, 1 << 5, 0, 1 << 17, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0])
            }
            LOOKUP => {
                let node = match body {
                    b"file\0" => FILE,
                    b"short\0" => SHORT,
                    _ => return Err(libc::ENOENT),
                };
                [record(&[node, 0, self.seconds, 0], &[0, 0]), self.attributes(node)].concat()
            }
            GETATTR | SETATTR => {
                if opcode == SETATTR && number(body, 0, 4) & SETS_SIZE != 0 {
                    self.contents.resize(number(body, 16, 8), 0);
                }
                [record(&[0], &[0, 0]), self.attributes(node)].concat()
            }
            OPEN => record(&[0], &[(node == SHORT).into(), 0]),
            READ => self
                .contents
                .iter()
                .skip(number(body, 8, 8))
                .take(number(body, 16, 4).min(most))
                .copied()
                .collect(),
            WRITE => {
                let (offset, bytes) =
                    (number(body, 8, 8), &body[40..][..most.min(body.len() - 40)]);
                self.contents.resize(self.contents.len().max(offset + bytes.len()), 0);
                self.contents[offset..][..bytes.len()].copy_from_slice(bytes);
                record(&[], &[bytes.len() as u32, 0])
            }
            FSYNC if self.contents == b"fail" => {
                self.contents.clear();
                return Err(libc::EIO);
            }
            RELEASE | FSYNC | FLUSH => Vec::new(),
            _ => return Err(libc::ENOSYS),
        })
    }
}
