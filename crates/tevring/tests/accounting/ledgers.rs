//! The far end of each descriptor, with a record of what went in and what came out.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use rustix::net::sockopt::set_socket_send_buffer_size;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tevring::op::Message;
use tevring::{Context, Descriptor};

/// Counts what a peer has put in, and what handlers have taken out.
#[derive(Default)]
pub struct Tally {
    put: Cell<usize>,
    taken: Cell<usize>,
}

impl Tally {
    fn put(&self, count: usize) -> usize {
        self.put.replace(self.put.get() + count)
    }

    fn take(&self, count: usize) -> usize {
        assert!(count <= self.owed(), "more came out than went in");
        self.taken.replace(self.taken.get() + count)
    }

    pub fn owed(&self) -> usize {
        self.put.get() - self.taken.get()
    }
}

fn numbered(from: usize, length: usize) -> Vec<u8> {
    (from..from + length).map(|position| (position % 251) as u8).collect()
}

/// Numbered bytes that come in.
pub struct Stream {
    pub near: Descriptor,
    pub tally: Tally,
    far: File,
}

impl Stream {
    pub fn new(ctx: &Context, (near, far): (impl Into<OwnedFd>, impl Into<OwnedFd>)) -> Self {
        Self { near: ctx.descriptor(near), tally: Tally::default(), far: far.into().into() }
    }

    pub fn feed(&self, length: usize) {
        (&self.far).write_all(&numbered(self.tally.put(length), length)).unwrap();
    }

    pub fn arrived(&self, bytes: &[u8]) {
        assert!(!bytes.is_empty(), "an end of file on an open stream");
        assert_eq!(bytes, numbered(self.tally.take(bytes.len()), bytes.len()), "out of order");
    }
}

/// Numbered datagrams that come in, each with a descriptor.
pub struct Datagrams {
    pub near: Descriptor,
    pub tally: Tally,
    far: UnixDatagram,
}

impl Datagrams {
    pub fn new(ctx: &Context) -> Self {
        let (near, far) = UnixDatagram::pair().unwrap();
        Self { near: ctx.descriptor(near), tally: Tally::default(), far }
    }

    pub fn post(&self) {
        let passed = File::open("/dev/null").unwrap();
        let passed = [passed.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&passed)));
        let text = numbered(self.tally.put(1), 3);
        sendmsg(&self.far, &[IoSlice::new(&text)], &mut control, SendFlags::DONTWAIT).unwrap();
    }

    pub fn arrived(&self, message: &Message, bytes: &[u8]) {
        assert_eq!(bytes, numbered(self.tally.take(1), 3), "datagrams out of order");
        assert_eq!((message.len, message.fds.len()), (3, 1));
    }
}

/// Sends that go out through a small buffer. Each byte carries the number of its send.
pub struct Sends {
    pub near: Descriptor,
    far: UnixStream,
    /// The least and the most that each send may have sent.
    bounds: RefCell<Vec<(usize, usize)>>,
    received: RefCell<Vec<u8>>,
}

impl Sends {
    pub fn new(ctx: &Context) -> Self {
        let (near, far) = UnixStream::pair().unwrap();
        set_socket_send_buffer_size(&near, 4096).unwrap();
        far.set_nonblocking(true).unwrap();
        let (bounds, received) = Default::default();
        Self { near: ctx.descriptor(near), far, bounds, received }
    }

    fn payload(number: usize, length: usize) -> Vec<u8> {
        let mut bytes =
            [0, 1, 2].map(|n| u8::try_from(number * 4 + n).unwrap()).repeat(length / 3 + 1);
        bytes.truncate(length);
        bytes
    }

    pub fn next(&self, length: usize) -> (usize, Vec<u8>) {
        let number = self.bounds.borrow().len();
        self.bounds.borrow_mut().push((0, length));
        (number, Self::payload(number, length))
    }

    pub fn reported(&self, number: usize, count: usize) {
        self.bounds.borrow_mut()[number] = (count, count);
    }

    /// Returns whether the stream has ended.
    pub fn drain(&self) -> bool {
        (&self.far).read_to_end(&mut self.received.borrow_mut()).is_ok()
    }

    pub fn audit(&self, ctx: &Context) {
        ctx.close(&self.near);
        assert!(self.drain(), "the socket is still open");
        let mut rest = &self.received.borrow()[..];
        for (number, &(least, most)) in self.bounds.borrow().iter().enumerate() {
            let sent;
            (sent, rest) =
                rest.split_at(rest.partition_point(|byte| usize::from(byte / 4) <= number));
            let count = sent.len();
            assert!(
                (least..=most).contains(&count),
                "send {number}: {count}, not {least}..={most}"
            );
            assert!(sent == Self::payload(number, count), "send {number} is out of order");
        }
        assert!(rest.is_empty());
    }
}

/// Connections that come in. Whoever is handed one sends [`GREETING`](Self::GREETING) on it.
pub struct Clients {
    pub listener: Descriptor,
    pub tally: Tally,
    address: SocketAddr,
    connected: RefCell<Vec<UnixStream>>,
}

impl Clients {
    pub const GREETING: &str = "hello";

    pub fn new(ctx: &Context) -> Self {
        thread_local!(static LISTENERS: Tally = Tally::default());
        let name = format!("tevring-{}-{}", std::process::id(), LISTENERS.with(|made| made.put(1)));
        let address = SocketAddr::from_abstract_name(name).unwrap();
        let listener = ctx.descriptor(UnixListener::bind_addr(&address).unwrap());
        Self { listener, tally: Tally::default(), address, connected: RefCell::default() }
    }

    pub fn connect(&self) {
        self.tally.put(1);
        self.connected.borrow_mut().push(UnixStream::connect_addr(&self.address).unwrap());
    }

    pub fn arrived(&self) {
        self.tally.take(1);
    }

    pub fn audit(&self) {
        for mut client in self.connected.take() {
            client.set_nonblocking(true).unwrap();
            let mut heard = String::new();
            client.read_to_string(&mut heard).expect("the connection should be closed");
            assert_eq!(heard, Self::GREETING);
        }
    }
}
