//! What an abandoned operation had already taken from a descriptor, kept for the next one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::descriptor::Descriptor;
use crate::sys::address::Address;
use crate::sys::fork::{Generation, generation};

/// The `msg_flags` of what a socket keeps apart from its data.
pub(crate) const ASIDE: i32 = libc::MSG_OOB | libc::MSG_ERRQUEUE;

/// Bytes, with whatever came with them.
#[derive(Default)]
pub struct Received {
    /// The data.
    pub bytes: Vec<u8>,
    /// The sender.
    pub from: Option<Box<Address>>,
    /// From `SCM_RIGHTS`.
    pub fds: Vec<OwnedFd>,
    /// From `SCM_PIDFD`.
    pub pidfd: Option<OwnedFd>,
    /// The other control messages.
    pub control: Vec<u8>,
    /// The `msg_flags`, which say whether something was cut off.
    pub cut: i32,
    /// How many bytes are known to have been cut off.
    pub missing: usize,
    /// How many of the bytes earlier reads have had.
    pub(crate) taken: usize,
}

impl Received {
    /// Up to `room` of the bytes that are left, with all that came with them but `fds`.
    fn head(&self, room: usize) -> Self {
        let rest = &self.bytes[self.taken..];
        Self {
            bytes: rest[..room.min(rest.len())].to_vec(),
            from: self.from.clone(),
            fds: Vec::new(),
            pidfd: self.pidfd.as_ref().and_then(|fd| fd.try_clone().ok()),
            control: self.control.clone(),
            taken: 0,
            ..*self
        }
    }

    /// Descriptors are duplicated, as the kernel does for a peek.
    fn peek(&self, room: usize) -> Self {
        let fds = Vec::from_iter(self.fds.iter().map_while(|fd| fd.try_clone().ok()));
        let cut = self.cut | if fds.len() < self.fds.len() { libc::MSG_CTRUNC } else { 0 };
        Self { fds, cut, ..self.head(room) }
    }

    /// Cuts off what a message has beyond `room`.
    fn cut_to(mut self, room: usize) -> Self {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        if self.bytes.len() > room {
            self.cut |= libc::MSG_TRUNC;
            self.missing += self.bytes.len() - room;
            self.bytes.truncate(room);
        }
        self
    }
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
    /// Urgent bytes, and messages from the error queue.
    aside: VecDeque<Received>,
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
            kept.data.is_empty()
                && kept.aside.is_empty()
                && kept.connections.is_empty()
                && kept.error.is_none()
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
        if received.bytes.len() - received.taken > room && !is_message {
            let head = Received { fds: std::mem::take(&mut received.fds), ..received.head(room) };
            let rest = Received { taken: received.taken + room, cut: 0, ..received };
            self.add(|kept| kept.data.push_front(rest));
            return Some(Ok(head));
        }
        Some(Ok(received.cut_to(room)))
    }

    /// A copy of what [`Unread::take_data`] would give after `skipped` others.
    pub(crate) fn peek_data(
        &self,
        skipped: usize,
        room: usize,
        is_message: bool,
    ) -> Option<Result<Received, Errno>> {
        let most = if is_message { usize::MAX } else { room };
        match self.with(|kept| Some(kept.data.get(skipped)?.peek(most))) {
            Some(copy) => Some(Ok(copy.cut_to(room))),
            None => is_message.then(|| self.take_error())?.map(Err),
        }
    }

    /// The next that has `flag`, one of [`ASIDE`], or with `peeks` a copy of it.
    pub(crate) fn take_aside(&self, flag: i32, room: usize, peeks: bool) -> Option<Received> {
        let found = self.with(|kept| {
            let at = kept.aside.iter().position(|received| received.cut & flag != 0)?;
            if peeks { Some(kept.aside[at].peek(usize::MAX)) } else { kept.aside.remove(at) }
        });
        Some(found?.cut_to(room))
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
        self.0.unread.add(|kept| match received.cut & ASIDE {
            0 => kept.data.push_front(received),
            _ => kept.aside.push_front(received),
        });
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
