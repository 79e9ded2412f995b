//! A FUSE file system with one file, whose calls the test can watch, hold up and fail.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, ReplyWrite, ReplyXattr, Request, SessionACL, WriteFlags,
};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tempfile::TempDir;
use tevring_testkit::skip;

use crate::server::{folder, pattern};
use crate::support::Outcome;

pub const SIZE: usize = 1 << 20;
const FILE: INodeNo = INodeNo(2);
const CACHED_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Read,
    Write,
    Flush,
    GetAttribute,
}

/// A call that the disk is holding up, and all later ones with it. Dropping it lets it succeed.
pub struct Call {
    pub kind: Kind,
    pub user: Option<u32>,
    failure: Sender<i32>,
}

impl Call {
    pub fn fail(self, errno: i32) {
        let _ = self.failure.send(errno);
    }
}

struct State {
    contents: Mutex<Vec<u8>>,
    held: Mutex<Vec<Kind>>,
    calls: Sender<Call>,
    /// What a write gets, unless it is at the start of the file.
    write_error: AtomicI32,
}

pub struct SlowDisk {
    calls: Receiver<Call>,
    state: Arc<State>,
    _session: BackgroundSession,
    folder: TempDir,
}

impl SlowDisk {
    /// It is mounted for this process and its children alone, and its `file` holds `pattern(SIZE, 0)`.
    pub fn mount() -> Outcome<Self> {
        let (folder, (calls, receiver)) = (folder()?, channel());
        let contents = pattern(SIZE, 0).into();
        let state =
            Arc::new(State { contents, held: Mutex::default(), calls, write_error: 0.into() });
        #[expect(unsafe_code)]
        // SAFETY: the table of descriptors stays shared.
        let private = unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.and_then(|()| {
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        });
        let mut config = Config::default();
        config.acl = SessionACL::All;
        let mount = |()| fuser::spawn_mount(Served(state.clone()), &folder, &config);
        let session = private.map_err(Into::into).and_then(mount);
        let session = session.unwrap_or_else(|error| skip(format_args!("no FUSE: {error}")));
        Ok(Self { calls: receiver, state, _session: session, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// From now on, only these are held up.
    pub fn hold(&self, kinds: &[Kind]) {
        *self.state.held.lock().unwrap() = kinds.into();
    }

    pub fn fail_writes_after_the_start(&self, errno: i32) {
        self.state.write_error.store(errno, Relaxed);
    }

    pub fn next_call(&self) -> Outcome<Call> {
        Ok(self.calls.recv_timeout(Duration::from_secs(60))?)
    }

    pub fn contents(&self) -> Vec<u8> {
        self.state.contents.lock().unwrap().clone()
    }
}

struct Served(Arc<State>);

impl Served {
    fn await_verdict(&self, kind: Kind, request: &Request) -> Result<(), Errno> {
        let (failure, verdict) = channel();
        let call = Call { kind, user: request.uid(), failure };
        if self.0.held.lock().unwrap().contains(&kind) {
            let _ = self.0.calls.send(call);
        } else {
            drop(call);
        }
        verdict.recv().map_or(Ok(()), |errno| Err(Errno::from_i32(errno)))
    }
}

fn attributes(ino: INodeNo) -> FileAttr {
    let kind = if ino == FILE { FileType::RegularFile } else { FileType::Directory };
    let [atime, mtime, ctime, crtime] = [UNIX_EPOCH + CACHED_FOR; 4];
    let [uid, gid, rdev, flags] = [0; 4];
    let (size, blocks, perm, nlink, blksize) = (SIZE as u64, 0, 0o777, 1, 4096);
    FileAttr {
        ino,
        size,
        blocks,
        atime,
        mtime,
        ctime,
        crtime,
        kind,
        perm,
        nlink,
        uid,
        gid,
        rdev,
        flags,
        blksize,
    }
}

impl Filesystem for Served {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match name == "file" {
            true => reply.entry(&CACHED_FOR, &attributes(FILE), Generation(0)),
            false => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&CACHED_FOR, &attributes(ino));
    }

    fn readdir(&self, _: &Request, _: INodeNo, _: FileHandle, at: u64, mut reply: ReplyDirectory) {
        let _ = at == 0 && reply.add(FILE, 1, FileType::RegularFile, "file");
        reply.ok();
    }

    /// Without a page cache, the kernel uses the caller's memory for as long as the call lasts.
    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        request: &Request,
        _: INodeNo,
        _: FileHandle,
        at: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let verdict = self.await_verdict(Kind::Read, request);
        let rest = &self.0.contents.lock().unwrap()[SIZE.min(at as usize)..];
        // Short counts before the end are a file system's right.
        match verdict {
            Ok(()) => reply.data(&rest[..rest.len().min(len as usize).min(50_000)]),
            Err(errno) => reply.error(errno),
        }
    }

    fn write(
        &self,
        request: &Request,
        _: INodeNo,
        _: FileHandle,
        at: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let data = &data[..data.len().min(50_000)];
        let error = self.0.write_error.load(Relaxed);
        match self.await_verdict(Kind::Write, request) {
            Ok(()) if at > 0 && error != 0 => reply.error(Errno::from_i32(error)),
            Ok(()) => {
                self.0.contents.lock().unwrap()[at as usize..][..data.len()].copy_from_slice(data);
                reply.written(data.len() as u32);
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn fsync(&self, request: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        match self.await_verdict(Kind::Flush, request) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    fn getxattr(&self, request: &Request, ino: INodeNo, name: &OsStr, _: u32, reply: ReplyXattr) {
        if ino == FILE && name == "user.DOSATTRIB" {
            let _ = self.await_verdict(Kind::GetAttribute, request);
        }
        reply.error(Errno::ENODATA);
    }
}
