//! What an abandoned operation had already taken from a descriptor, kept for the next one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::descriptor::Descriptor;
use crate::sys::address::Address;
use crate::sys::fork::{Generation, generation};

/// Bytes, with whatever came with them.
#[derive(Default)]
pub(crate) struct Received {
    pub(crate) bytes: Vec<u8>,
    pub(crate) from: Option<Box<Address>>,
    pub(crate) fds: Vec<OwnedFd>,
    /// The `msg_flags` that say something was cut off.
    pub(crate) cut: i32,
    /// How many of the bytes earlier reads have had.
    pub(crate) taken: usize,
}

/// A connection, and its peer if that was asked for.
type Accepted = (Descriptor, Option<Box<Address>>);

/// It never holds more than one operation took, since the next one starts here.
#[derive(Default)]
pub(crate) struct Unread(RefCell<Option<Box<Kept>>>);

/// Few descriptors ever have any.
#[derive(Default)]
struct Kept {
    data: VecDeque<Received>,
    connections: VecDeque<Accepted>,
    /// One that the kernel reports only once, and has reported to a call that could not pass it on.
    error: Option<Errno>,
    generation: Generation,
}

impl Unread {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        // In a child, they are the parent's to consume.
        let is_spent = |kept: &Kept| {
            kept.data.is_empty() && kept.connections.is_empty() && kept.error.is_none()
                || kept.generation != generation()
        };
        let Some(spent) = self.0.borrow().as_deref().map(is_spent) else { return true };
        if spent {
            self.clear();
        }
        spent
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.0.take();
    }

    /// Lends out what is kept, unless that is nothing.
    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut Kept) -> Option<T>) -> Option<T> {
        if self.is_empty() { None } else { work(self.0.borrow_mut().as_mut()?) }
    }

    fn add(&self, add: impl FnOnce(&mut Kept)) {
        if self.is_empty() {
            self.0.replace(Some(Box::new(Kept { generation: generation(), ..Kept::default() })));
        }
        _ = self.0.borrow_mut().as_deref_mut().map(add);
    }

    pub(super) fn has_data(&self) -> bool {
        self.with(|kept| kept.data.front().map(drop)).is_some()
    }

    pub(super) fn discard_data(&self) {
        self.0.borrow_mut().iter_mut().for_each(|kept| kept.data.clear());
    }

    #[inline]
    pub(crate) fn take_connection(&self) -> Option<Accepted> {
        // A direct one goes with its ring.
        std::iter::from_fn(|| self.with(|kept| kept.connections.pop_front()))
            .find(|(connection, _)| !connection.is_closed())
    }

    /// Up to `room` bytes. The rest of a message is cut off; that of a stream stays.
    ///
    /// After the last message comes any error. A stream's error waits for its end instead, since
    /// the kernel may have more data.
    #[inline]
    pub(crate) fn take_data(
        &self,
        room: usize,
        is_message: impl FnOnce() -> bool,
    ) -> Option<Result<Received, Errno>> {
        if self.is_empty() {
            return None;
        }
        let is_message = is_message();
        let Some(mut received) = self.with(|kept| kept.data.pop_front()) else {
            return is_message.then(|| self.take_error())?.map(Err);
        };
        let rest = &received.bytes[received.taken..];
        if rest.len() > room && !is_message {
            let (bytes, fds) = (rest[..room].to_vec(), std::mem::take(&mut received.fds));
            let head = Received { bytes, from: received.from.clone(), fds, taken: 0, ..received };
            let rest = Received { taken: received.taken + room, cut: 0, ..received };
            self.add(|kept| kept.data.push_front(rest));
            return Some(Ok(head));
        }
        received.cut |= if rest.len() > room { libc::MSG_TRUNC } else { 0 };
        received.bytes.drain(..std::mem::take(&mut received.taken));
        received.bytes.truncate(room);
        Some(Ok(received))
    }

    pub(crate) fn put_back_error(&self, errno: Errno) {
        self.add(|kept| _ = kept.error.get_or_insert(errno));
    }

    #[inline]
    pub(crate) fn take_error(&self) -> Option<Errno> {
        self.with(|kept| kept.error.take())
    }
}

/// Each of these becomes the next thing to be taken.
impl Descriptor {
    pub(crate) fn put_back(&self, received: Received) {
        self.0.unread.add(|kept| kept.data.push_front(received));
        self.restart_reader();
    }

    pub(crate) fn put_back_bytes(&self, bytes: Vec<u8>) {
        self.put_back(Received { bytes, ..Received::default() });
    }

    pub(crate) fn put_back_connection(&self, connection: Self, peer: Option<Box<Address>>) {
        self.0.unread.add(|kept| kept.connections.push_front((connection, peer)));
        self.restart_reader();
    }
}
