//! Receiving and sending datagrams in the caller's memory. None of these calls waits.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::OnceLock;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::SysResult;
use super::address::Address;
use super::call::{Header, Span, SystemCall, address, socket_option};

const RECEIVE_FLAGS: usize = libc::MSG_DONTWAIT as usize;
const SEND_FLAGS: usize = (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) as usize;

/// Has the kernel cut one message into datagrams of a given size.
const UDP_SEGMENT: i32 = 103;
/// The most datagrams, and bytes, that every kernel with `UDP_SEGMENT` takes in one message.
pub(crate) const MOST_SEGMENTS: usize = 64;
pub(crate) const MOST_SEGMENTED_BYTES: usize = 64_000;

#[inline(always)]
pub(crate) fn receive_from(
    socket: BorrowedFd<'_>,
    target: &mut [u8],
    from: &mut Address,
) -> SysResult<usize> {
    from.len = from.storage.len() as u32;
    let (name, name_len) = (address(&raw mut from.storage), address(&raw mut from.len));
    let (fd, start) = (socket.as_raw_fd() as usize, address(target.as_mut_ptr()));
    let arguments = [fd, start, target.len(), RECEIVE_FLAGS, name, name_len];
    // SAFETY: the kernel writes no more than the lengths that it is given.
    unsafe { SystemCall::new(libc::SYS_recvfrom, arguments).make() }
}

/// With no address, it goes to the connected peer.
#[inline(always)]
pub(crate) fn send_to(socket: BorrowedFd<'_>, bytes: &[u8], to: &Address) -> SysResult<usize> {
    let (fd, name) = (socket.as_raw_fd() as usize, to.as_sockaddr());
    let place = if name.is_empty() { 0 } else { address(name) };
    let arguments = [fd, address(bytes), bytes.len(), SEND_FLAGS, place, name.len()];
    // SAFETY: the kernel only reads the two slices.
    unsafe { SystemCall::new(libc::SYS_sendto, arguments).make() }
}

/// A `UDP_SEGMENT` control message.
#[repr(C)]
struct SegmentSize {
    len: usize,
    level: i32,
    kind: i32,
    size: u16,
}

/// Sends all of the datagrams or none, with one trip through the network stack. They must have
/// one size, though the last may be shorter, and the socket must be [able to](can_segment).
pub(crate) fn send_segments<'a>(
    socket: BorrowedFd<'_>,
    datagrams: impl Iterator<Item = &'a [u8]>,
    to: &Address,
) -> SysResult<usize> {
    let (mut spans, mut count) = ([Span::default(); MOST_SEGMENTS], 0);
    for (span, datagram) in spans.iter_mut().zip(datagrams) {
        (*span, count) = ([address(datagram), datagram.len()], count + 1);
    }
    let control = SegmentSize {
        len: std::mem::offset_of!(SegmentSize, size) + size_of::<u16>(),
        level: libc::SOL_UDP,
        kind: UDP_SEGMENT,
        size: spans[0][1] as u16,
    };
    let header = Header {
        name: address(to.as_sockaddr()),
        name_len: to.as_sockaddr().len() as u32,
        control: address(&control),
        control_len: control.len,
        ..Header::of(&spans[..count])
    };
    let arguments = [socket.as_raw_fd() as usize, address(&header), SEND_FLAGS];
    // SAFETY: the kernel only reads, and all that the header points to outlives the call.
    unsafe { SystemCall::new(libc::SYS_sendmsg, arguments).make() }.map(|_| count)
}

/// Whether `socket` knows `UDP_SEGMENT`, and its owner has not set a size of their own.
///
/// An older kernel or another protocol would ignore the control message, and send one long datagram.
pub(crate) fn can_segment(socket: RawFd) -> bool {
    let mut size = [0; 4];
    socket_option(socket, libc::SOL_UDP, UDP_SEGMENT, &mut size).is_ok() && size == [0; 4]
}

pub(crate) fn has_udp_segment() -> bool {
    static FOUND: OnceLock<bool> = OnceLock::new();
    FOUND.get().copied().unwrap_or_else(|| {
        socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
            .is_ok_and(|socket| *FOUND.get_or_init(|| can_segment(socket.as_raw_fd())))
    })
}

/// The kernel's `struct mmsghdr`.
#[derive(Default)]
#[repr(C)]
struct Message {
    header: Header,
    len: u32,
}

/// Equal places for datagrams and their peers, which one `recvmmsg` can fill.
pub(crate) struct Slots {
    size: usize,
    bytes: Vec<u8>,
    peers: Vec<Address>,
    /// These two point into the others, none of which is ever resized.
    spans: Vec<Span>,
    messages: Vec<Message>,
}

impl Slots {
    pub(crate) fn new(count: usize, size: usize) -> Self {
        let mut slots = Self {
            size,
            bytes: vec![0; count.saturating_mul(size)],
            peers: vec![Address::default(); count],
            spans: Vec::new(),
            messages: Vec::new(),
        };
        let (bytes, peers) = (address(slots.bytes.as_mut_ptr()), slots.peers.as_mut_ptr());
        slots.spans.extend((0..count).map(|index| [bytes + index * size, size]));
        slots.messages.extend((0..count).map(|index| {
            let header = Header {
                // An address starts with its storage.
                name: address(peers.wrapping_add(index)),
                name_len: Address::blank().len,
                ..Header::of(&slots.spans[index..=index])
            };
            Message { header, len: 0 }
        }));
        slots
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.messages.len()
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> (&[u8], &Address) {
        (&self.bytes[index * self.size..][..self.messages[index].len as usize], &self.peers[index])
    }

    /// Panics unless `bytes` fit.
    #[inline]
    pub(crate) fn set(&mut self, index: usize, bytes: &[u8], peer: Address) {
        self.bytes[index * self.size..][..self.size][..bytes.len()].copy_from_slice(bytes);
        (self.messages[index].len, self.peers[index]) = (bytes.len() as u32, peer);
    }

    /// Fills slots from the first on. An error that follows a datagram stays in the socket.
    #[inline]
    pub(crate) fn receive(&mut self, socket: BorrowedFd<'_>) -> SysResult<usize> {
        // The kernel writes through addresses that were noted before any later borrow.
        _ = (address(self.bytes.as_mut_ptr()), address(self.peers.as_mut_ptr()));
        let (fd, messages) = (socket.as_raw_fd() as usize, address(self.messages.as_mut_ptr()));
        let call = SystemCall::new(libc::SYS_recvmmsg, [fd, messages, self.count(), RECEIVE_FLAGS]);
        // SAFETY: each message points to a slot and an address of ours, and gives their sizes.
        let count = unsafe { call.make() }?;
        for (message, peer) in self.messages.iter_mut().zip(&mut self.peers).take(count) {
            peer.len = std::mem::replace(&mut message.header.name_len, peer.storage.len() as u32);
        }
        Ok(count)
    }
}
