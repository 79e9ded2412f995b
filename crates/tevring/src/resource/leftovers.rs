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
}

/// A connection, and its peer if that was asked for.
type Accepted = (Descriptor, Option<Box<Address>>);

pub(crate) enum Leftover {
    Data(Received),
    Connection(Descriptor, Option<Box<Address>>),
    /// A socket reports its error only once.
    Error(Errno),
}

/// It never holds more than one operation took, since the next one starts here.
#[derive(Default)]
pub(crate) struct Leftovers(RefCell<Option<Box<Kept>>>);

/// Few descriptors ever have any.
struct Kept {
    queue: VecDeque<Leftover>,
    generation: Generation,
}

impl Leftovers {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        // In a child, they are the parent's to consume.
        let is_spent = |kept: &Kept| kept.queue.is_empty() || kept.generation != generation();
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

    /// Makes `leftover` the next thing to be taken.
    pub(crate) fn put_back(&self, leftover: Leftover) {
        if self.is_empty() {
            let kept = Kept { queue: VecDeque::new(), generation: generation() };
            self.0.replace(Some(Box::new(kept)));
        }
        if let Some(kept) = &mut *self.0.borrow_mut() {
            kept.queue.push_front(leftover);
        }
    }

    /// The next connection or error.
    #[inline]
    pub(crate) fn take_connection(&self) -> Option<Result<Accepted, Errno>> {
        loop {
            match self.take_if(|next| !matches!(next, Leftover::Data(_)))? {
                // A direct one goes with its ring.
                Leftover::Connection(connection, _) if connection.is_closed() => {}
                Leftover::Connection(connection, peer) => return Some(Ok((connection, peer))),
                Leftover::Error(errno) => return Some(Err(errno)),
                Leftover::Data(_) => return None,
            }
        }
    }

    /// The next error, or up to `room` bytes. The rest of a message is cut off; that of a stream stays.
    #[inline]
    pub(crate) fn take_data(
        &self,
        room: usize,
        is_message: impl FnOnce() -> bool,
    ) -> Option<Result<Received, Errno>> {
        match self.take_if(|next| !matches!(next, Leftover::Connection(..)))? {
            Leftover::Data(mut received) => {
                if received.bytes.len() > room {
                    let bytes = received.bytes.split_off(room);
                    match is_message() {
                        true => received.cut |= libc::MSG_TRUNC,
                        false => {
                            self.put_back(Leftover::Data(Received { bytes, ..Received::default() }))
                        }
                    }
                }
                Some(Ok(received))
            }
            Leftover::Error(errno) => Some(Err(errno)),
            Leftover::Connection(..) => None,
        }
    }

    #[inline]
    fn take_if(&self, wanted: impl FnOnce(&Leftover) -> bool) -> Option<Leftover> {
        if self.is_empty() {
            return None;
        }
        let mut kept = self.0.borrow_mut();
        let queue = &mut kept.as_mut()?.queue;
        wanted(queue.front()?).then(|| queue.pop_front())?
    }

    /// Keeps an error that the kernel will not give again.
    pub(crate) fn put_back_error(&self, errno: Errno) {
        if matches!(
            errno,
            Errno::CONNRESET
                | Errno::CONNREFUSED
                | Errno::CONNABORTED
                | Errno::HOSTUNREACH
                | Errno::NETUNREACH
                | Errno::PIPE
        ) {
            self.put_back(Leftover::Error(errno));
        }
    }
}
