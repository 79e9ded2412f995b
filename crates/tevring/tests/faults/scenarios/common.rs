//! What several scenarios do.

use std::io::Read;
use std::os::unix::net::UnixStream;

use tempfile::TempDir;
use tevring::op::{Done, Operation};
use tevring::{Context, Descriptor};
use tevring_testkit::Setup;

use crate::user::{complete, own, retry};

pub fn context(setup: &Setup) -> Context {
    retry(|| setup.builder().build())
}

pub fn pair() -> (UnixStream, UnixStream) {
    own(|| UnixStream::pair().unwrap())
}

/// Bytes in which a gap, a repeat or a swap shows.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

/// All that a peer is sent. It returns only if the library's end is really closed or shut down.
pub fn rest_of(mut peer: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    own(|| peer.read_to_end(&mut bytes).unwrap());
    bytes
}

/// A folder that comes and goes as the test's own work.
pub struct Scratch(Option<TempDir>);

impl Scratch {
    /// In memory if that takes extended attributes, since a thousand plays would wait for a disk.
    pub fn new() -> Self {
        let in_memory = || TempDir::new_in("/dev/shm").ok().filter(Self::takes_xattrs);
        Self(own(|| in_memory().or_else(|| Some(TempDir::new().unwrap()))))
    }

    pub fn takes_xattrs(folder: &TempDir) -> bool {
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(folder.path(), "user.probe", b"", flags).is_ok()
    }

    pub fn folder(&self) -> &TempDir {
        self.0.as_ref().expect("only the drop takes it")
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.folder().path().join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        own(|| self.0.take().map(TempDir::close));
    }
}

/// Writes all of `bytes`. `make` is given the rest, and how many went before it.
#[track_caller]
pub fn write_all<O: Operation<Output = Done<Vec<u8>>>>(
    ctx: &Context,
    bytes: &[u8],
    make: impl Fn(Vec<u8>, u64) -> O,
) {
    let mut sent = 0;
    while sent < bytes.len() {
        sent += retry(|| complete(ctx, make(bytes[sent..].to_vec(), sent as u64)).0);
    }
}

/// Reads up to the end. `make` is given a buffer, and how many bytes came before.
#[track_caller]
pub fn read_all<O: Operation<Output = Done<Vec<u8>>>>(
    ctx: &Context,
    make: impl Fn(Vec<u8>, u64) -> O,
) -> Vec<u8> {
    let mut all = Vec::new();
    loop {
        let piece = retry(|| {
            let (count, buffer) = complete(ctx, make(Vec::with_capacity(4096), all.len() as u64));
            count.inspect(|&count| assert_eq!(count, buffer.len())).map(|_| buffer)
        });
        if piece.is_empty() {
            return all;
        }
        all.extend(piece);
    }
}

/// Closes with an operation. As with `close(2)`, a failure is no reason to try again.
#[track_caller]
pub fn close(ctx: &Context, fd: &Descriptor) {
    crate::user::checked(complete(ctx, tevring::op::Close::new(fd)));
}
