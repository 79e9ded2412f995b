//! Many UDP datagrams in one call.

use std::cell::Cell;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{fmt, io};

use rustix::io::Errno;

use super::calls::in_turn;
use crate::config::Feature;
use crate::op::Address;
use crate::op::plan::OpQueue;
use crate::resource::descriptor::Descriptor;
use crate::runtime::turns::allowance;
use crate::runtime::with_current;
use crate::sys::SysResult;
use crate::sys::datagrams::{self, MOST_SEGMENTED_BYTES, MOST_SEGMENTS, Slots};

/// The kernel's limit on the messages of one call.
const MOST_DATAGRAMS: usize = 1024;
const LARGEST_DATAGRAM: usize = 65_536;
/// What a task's allowance is charged for a datagram, at least.
const LEAST_COST: usize = 2048;

/// A queue of UDP datagrams, each with its sender or destination, for
/// [`recv_batch`](super::UdpSocket::recv_batch) and [`send_batch`](super::UdpSocket::send_batch).
///
/// It allocates only when it is made.
///
/// ```
/// let peer = "127.0.0.1:53".parse().unwrap();
/// let mut batch = tevring::net::Batch::new(2, 512);
/// assert!(batch.push(b"one", peer) && batch.push(b"two", peer));
/// assert!(!batch.push(b"three", peer));
/// assert_eq!(batch.pop(), Some((&b"one"[..], peer)));
/// assert!(batch.iter().eq([(&b"two"[..], peer)]));
/// batch.clear();
/// assert!(batch.is_empty() && batch.len() == 0);
/// ```
pub struct Batch {
    /// They are used in a circle.
    slots: Slots,
    first: usize,
    len: usize,
}

impl Batch {
    /// An empty batch with room for `count` datagrams of up to `size` bytes each.
    ///
    /// # Panics
    ///
    /// Unless `count` is 1 to 1,024, and `size` at most 65,536.
    pub fn new(count: usize, size: usize) -> Self {
        assert!(
            (1..=MOST_DATAGRAMS).contains(&count) && size <= LARGEST_DATAGRAM,
            "a batch has 1 to {MOST_DATAGRAMS} datagrams of up to {LARGEST_DATAGRAM} bytes, not {count} of {size}"
        );
        Self { slots: Slots::new(count, size), first: 0, len: 0 }
    }

    /// How many datagrams it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Discards them all.
    pub fn clear(&mut self) {
        (self.first, self.len) = (0, 0);
    }

    /// Adds a copy of a datagram at the back. False if the batch is full, or the datagram too long.
    #[must_use]
    pub fn push(&mut self, bytes: &[u8], peer: SocketAddr) -> bool {
        let fits = self.len < self.slots.count() && bytes.len() <= self.slots.size();
        if fits {
            self.slots.set(self.slot_of(self.len), bytes, peer.into());
            self.len += 1;
        }
        fits
    }

    /// Takes the datagram at the front.
    pub fn pop(&mut self) -> Option<(&[u8], SocketAddr)> {
        let first = (self.len > 0).then_some(self.first)?;
        self.remove(1);
        Some(with_inet(self.slots.get(first)))
    }

    /// The datagrams, from the front.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], SocketAddr)> {
        self.datagrams().map(with_inet)
    }

    #[inline]
    fn slot_of(&self, position: usize) -> usize {
        let slot = self.first + position;
        slot.checked_sub(self.slots.count()).unwrap_or(slot)
    }

    #[inline]
    fn datagrams(&self) -> impl ExactSizeIterator<Item = (&[u8], &Address)> {
        (0..self.len).map(|position| self.slots.get(self.slot_of(position)))
    }

    #[inline]
    fn remove(&mut self, count: usize) {
        (self.first, self.len) = (self.slot_of(count), self.len - count);
    }

    /// How many datagrams from the front are for one peer and of one size, but for a shorter last.
    fn run(&self) -> usize {
        let (first, peer) = self.slots.get(self.first);
        let most = MOST_SEGMENTED_BYTES.checked_div(first.len()).unwrap_or(1).min(MOST_SEGMENTS);
        let (mut run, mut is_whole) = (1, true);
        for (bytes, to) in self.datagrams().take(most).skip(1) {
            if !(is_whole && to == peer && (1..=first.len()).contains(&bytes.len())) {
                break;
            }
            (run, is_whole) = (run + 1, bytes.len() == first.len());
        }
        run
    }

    pub(super) async fn receive(&mut self, socket: &Descriptor) -> io::Result<usize> {
        self.clear();
        let cost = self.slots.count() * LEAST_COST;
        let count = in_turn(socket, OpQueue::Input, cost, |fd| self.slots.receive(fd)).await?;
        // As for `recv_from`, on a socket that is shut down or of another family.
        if count == 0 || self.slots.get(0).1.as_inet().is_none() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.len = count;
        Ok(count)
    }

    pub(super) async fn send(
        &mut self,
        socket: &Descriptor,
        limit: &SegmentLimit,
    ) -> io::Result<()> {
        if self.is_empty() {
            allowance().await;
        }
        while !self.is_empty() {
            let is_allowed = with_current(|ctx| ctx.allows(Feature::UdpSegment))?;
            let mut sender = Sender { limit, can_segment: (!is_allowed).then_some(false) };
            let count = self.len.min(MOST_SEGMENTS);
            let (cost, left) = (count * self.slots.size().max(LEAST_COST), self.len - count);
            let send = |fd: BorrowedFd<'_>| {
                while self.len > left {
                    self.remove(sender.send_front(fd, self)?);
                }
                Ok(count)
            };
            in_turn(socket, OpQueue::Output, cost, send).await?;
        }
        Ok(())
    }
}

fn with_inet<'a>((bytes, peer): (&'a [u8], &Address)) -> (&'a [u8], SocketAddr) {
    (bytes, peer.as_inet().expect("a batch takes no other addresses"))
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len).finish_non_exhaustive()
    }
}

/// The least size of datagram that a socket has sent alone but not as a segment, if any.
pub(super) type SegmentLimit = Cell<Option<u16>>;

/// Sends with one call for each run. `sendmmsg` would discard an error that comes only once,
/// unless the first message met it.
struct Sender<'a> {
    limit: &'a SegmentLimit,
    /// The socket is asked when there is a first run.
    can_segment: Option<bool>,
}

impl Sender<'_> {
    /// Returns how many datagrams went.
    #[inline]
    fn send_front(&mut self, fd: BorrowedFd<'_>, batch: &Batch) -> SysResult<usize> {
        let ((first, peer), run) = (batch.slots.get(batch.first), batch.run());
        let alone = || datagrams::send_to(fd, first, peer).map(|_| 1);
        if run == 1 || !self.may_segment(fd, first.len()) {
            return alone();
        }
        match datagrams::send_segments(fd, batch.datagrams().take(run).map(|it| it.0), peer) {
            // A segment must fit the route unfragmented, and needs checksums that may be lacking.
            Err(Errno::INVAL | Errno::IO | Errno::MSGSIZE) => {
                alone().inspect(|_| self.limit.set(Some(first.len() as u16)))
            }
            result => result,
        }
    }

    fn may_segment(&mut self, fd: BorrowedFd<'_>, size: usize) -> bool {
        let ask = || datagrams::can_segment(fd.as_raw_fd());
        self.limit.get().is_none_or(|limit| size < limit.into())
            && *self.can_segment.get_or_insert_with(ask)
    }
}
