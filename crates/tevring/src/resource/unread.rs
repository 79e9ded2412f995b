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

pub(crate) enum UnreadItem {
    Data(Received),
    Connection(Descriptor, Option<Box<Address>>),
}

/// It never holds more than one operation took, since the next one starts here.
#[derive(Default)]
pub(crate) struct Unread(RefCell<Option<Box<Kept>>>);

/// Few descriptors ever have any.
struct Kept {
    queue: VecDeque<UnreadItem>,
    /// One that the kernel reports only once, and has reported to a call that could not pass it on.
    error: Option<Errno>,
    generation: Generation,
}

impl Unread {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        // In a child, they are the parent's to consume.
        let is_spent = |kept: &Kept| {
            kept.queue.is_empty() && kept.error.is_none() || kept.generation != generation()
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

    pub(super) fn discard_data(&self) {
        self.0.borrow_mut().iter_mut().for_each(|kept| kept.queue.clear());
    }

    fn change(&self, change: impl FnOnce(&mut Kept)) {
        if self.is_empty() {
            let kept = Kept { queue: VecDeque::new(), error: None, generation: generation() };
            self.0.replace(Some(Box::new(kept)));
        }
        if let Some(kept) = &mut *self.0.borrow_mut() {
            change(kept);
        }
    }

    /// Makes `item` the next thing to be taken.
    pub(super) fn put_back(&self, item: UnreadItem) {
        self.change(|kept| kept.queue.push_front(item));
    }

    /// The next connection.
    #[inline]
    pub(crate) fn take_connection(&self) -> Option<Accepted> {
        loop {
            match self.take_if(|next| !matches!(next, UnreadItem::Data(_)))? {
                // A direct one goes with its ring.
                UnreadItem::Connection(connection, _) if connection.is_closed() => {}
                UnreadItem::Connection(connection, peer) => return Some((connection, peer)),
                UnreadItem::Data(_) => return None,
            }
        }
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
        let Some(UnreadItem::Data(mut received)) =
            self.take_if(|next| matches!(next, UnreadItem::Data(_)))
        else {
            return is_message.then(|| self.take_error())?.map(Err);
        };
        let rest = &received.bytes[received.taken..];
        if rest.len() > room && !is_message {
            let (bytes, fds) = (rest[..room].to_vec(), std::mem::take(&mut received.fds));
            let head = Received { bytes, from: received.from.clone(), fds, taken: 0, ..received };
            self.put_back(UnreadItem::Data(Received {
                taken: received.taken + room,
                cut: 0,
                ..received
            }));
            return Some(Ok(head));
        }
        received.cut |= if rest.len() > room { libc::MSG_TRUNC } else { 0 };
        received.bytes.drain(..std::mem::take(&mut received.taken));
        received.bytes.truncate(room);
        Some(Ok(received))
    }

    #[inline]
    fn take_if(&self, wanted: impl FnOnce(&UnreadItem) -> bool) -> Option<UnreadItem> {
        if self.is_empty() {
            return None;
        }
        let mut kept = self.0.borrow_mut();
        let queue = &mut kept.as_mut()?.queue;
        wanted(queue.front()?).then(|| queue.pop_front())?
    }

    pub(crate) fn put_back_error(&self, errno: Errno) {
        self.change(|kept| _ = kept.error.get_or_insert(errno));
    }

    #[inline]
    pub(crate) fn take_error(&self) -> Option<Errno> {
        if self.is_empty() { None } else { self.0.borrow_mut().as_mut()?.error.take() }
    }
}
