//! Many UDP datagrams in one call.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::{fmt, io};

use super::ahead::Ahead;
use super::socket::{BoundSocket, Socket};
use crate::config::Feature;
use crate::op::Address;
use crate::op::plan::OpQueue;
use crate::runtime::turns::allowance;
use crate::runtime::with_current;
use crate::sys::SysResult;
use crate::sys::datagrams::{MOST_AT_ONCE, Slots};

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
    fn datagrams(&self) -> impl ExactSizeIterator<Item = (&[u8], &Address)> + Clone {
        (0..self.len).map(|position| self.slots.get(self.slot_of(position)))
    }

    #[inline]
    fn remove(&mut self, count: usize) {
        (self.first, self.len) = (self.slot_of(count), self.len - count);
    }

    /// Fills the slots, with what was received ahead if there is any.
    fn fill(&mut self, fd: BorrowedFd<'_>, ahead: &Ahead) -> SysResult<usize> {
        if ahead.is_empty() && ahead.has_gro(fd) {
            ahead.fill(fd)?;
        }
        let (size, count, slots) = (self.slots.size(), self.slots.count(), &mut self.slots);
        let take =
            |slot| ahead.pop(|bytes, from| slots.set(slot, &bytes[..bytes.len().min(size)], *from));
        match (0..count).map_while(take).count() {
            0 => slots.receive(fd),
            taken => Ok(taken),
        }
    }

    pub(super) async fn receive(&mut self, socket: &BoundSocket) -> io::Result<usize> {
        self.clear();
        let cost = self.slots.count() * LEAST_COST;
        let count =
            socket.in_turn(OpQueue::Input, cost, |socket, fd| self.fill(fd, &socket.ahead)).await?;
        // As for `recv_from`, on a socket that is shut down or of another family.
        if count == 0 || (0..count).any(|slot| self.slots.get(slot).1.as_inet().is_none()) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.len = count;
        Ok(count)
    }

    pub(super) async fn send(&mut self, socket: &BoundSocket) -> io::Result<()> {
        if self.is_empty() {
            allowance().await;
        }
        while !self.is_empty() {
            let may_segment = with_current(|ctx| ctx.allows(Feature::UdpSegment))?;
            let count = self.len.min(MOST_AT_ONCE);
            let (cost, left) = (count * self.slots.size().max(LEAST_COST), self.len - count);
            let send = |socket: &Socket, fd: BorrowedFd<'_>| {
                while self.len > left {
                    self.remove(socket.runs.send(fd, self.datagrams(), may_segment)?);
                }
                Ok(count)
            };
            socket.in_turn(OpQueue::Output, cost, send).await?;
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
