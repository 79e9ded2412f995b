//! Descriptors to watch, and ways to make them ready.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{fcntl_dupfd_cloexec, ioctl_fionbio, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};

/// Any descriptor. It closes when the test and every owned watch have let go of it.
pub type Fd = Rc<File>;

pub fn share(fd: impl Into<OwnedFd>) -> Fd {
    Rc::new(File::from(fd.into()))
}

/// Connected non-blocking sockets.
pub fn pair() -> (Fd, Fd) {
    let (near, far) = blocking_pair();
    for end in [&near, &far] {
        ioctl_fionbio(end, true).unwrap();
    }
    (near, far)
}

pub fn blocking_pair() -> (Fd, Fd) {
    let (near, far) = UnixStream::pair().unwrap();
    (share(near), share(far))
}

/// Like [`pair`], with a byte waiting at the first socket.
pub fn readable_pair() -> (Fd, Fd) {
    let (near, far) = pair();
    send(&far);
    (near, far)
}

/// The reading and writing ends of a non-blocking pipe.
pub fn pipe() -> (Fd, Fd) {
    let (reader, writer) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).unwrap();
    (share(reader), share(writer))
}

/// Moves `fd` to the free descriptor `number`.
pub fn renumber(fd: Fd, number: RawFd) -> Fd {
    if fd.as_raw_fd() == number {
        return fd;
    }
    let moved = share(fcntl_dupfd_cloexec(&fd, number).unwrap());
    assert_eq!(moved.as_raw_fd(), number, "the number should be free");
    moved
}

/// Writes one byte.
pub fn send(mut fd: &File) {
    fd.write_all(b"x").unwrap();
}

/// Reads one byte, which must be there.
pub fn receive(mut fd: &File) {
    fd.read_exact(&mut [0]).unwrap();
}

/// Writes until there is no room.
pub fn fill(mut fd: &File) {
    let error = std::io::copy(&mut std::io::repeat(0), &mut fd).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
}

/// Reads until nothing is left.
pub fn drain(mut fd: &File) {
    while fd.read(&mut [0; 4096]).is_ok_and(|count| count > 0) {}
}

/// Whether `poll` reports anything for reading within `timeout`, where `None` is for ever.
pub fn becomes_readable(fd: impl AsFd, timeout: Option<Duration>) -> bool {
    let timeout = timeout.map(|timeout| Timespec::try_from(timeout).unwrap());
    retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], timeout.as_ref())).unwrap() == 1
}

/// Whether the file at the other end of this socket is closed already.
pub fn peer_is_closed(fd: &File) -> bool {
    let mut polled = [PollFd::new(fd, PollFlags::empty())];
    retry_on_intr(|| poll(&mut polled, Some(&Timespec::default()))).unwrap();
    polled[0].revents().contains(PollFlags::HUP)
}

/// The descriptors that this process has open.
pub fn open_numbers() -> BTreeSet<RawFd> {
    (0..256).filter(|&number| super::sys::descriptor_flags(number).is_some()).collect()
}
