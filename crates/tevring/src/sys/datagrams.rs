//! Receiving and sending datagrams in the caller's memory. None of these calls waits.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, getpeername, socket_with};

use super::address::Address;
use super::call::{Header, Span, SystemCall, address, socket_option};
use super::{SysResult, check};

const RECEIVE_FLAGS: usize = libc::MSG_DONTWAIT as usize;
const SEND_FLAGS: usize = (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) as usize;
const CACHE_LINE: usize = 64;

/// Has the kernel cut one message into datagrams of a given size.
const UDP_SEGMENT: i32 = 103;
/// Lets the kernel join datagrams into one message, and gives their size in a control message.
const UDP_GRO: i32 = 104;
/// The most datagrams that every kernel with `UDP_SEGMENT` takes in one message, and that we send
/// in one call.
pub(crate) const MOST_AT_ONCE: usize = 64;
/// This leaves room for any headers.
pub(crate) const MOST_SEGMENTED_BYTES: usize = 64_000;

#[inline(always)]
pub(crate) fn receive_from(
    socket: BorrowedFd<'_>,
    target: &mut [u8],
    from: &mut Address,
) -> SysResult<usize> {
    receive_with(socket, target, from, RECEIVE_FLAGS)
}

/// Leaves the datagram in the socket.
pub(crate) fn peek_from(
    socket: BorrowedFd<'_>,
    target: &mut [u8],
    from: &mut Address,
) -> SysResult<usize> {
    receive_with(socket, target, from, RECEIVE_FLAGS | libc::MSG_PEEK as usize)
}

#[inline(always)]
fn receive_with(
    socket: BorrowedFd<'_>,
    target: &mut [u8],
    from: &mut Address,
    flags: usize,
) -> SysResult<usize> {
    from.len = from.storage.len() as u32;
    let (name, name_len) = (address(&raw mut from.storage), address(&raw mut from.len));
    let (fd, start) = (socket.as_raw_fd() as usize, address(target.as_mut_ptr()));
    let arguments = [fd, start, target.len(), flags, name, name_len];
    // SAFETY: the kernel writes no more than the lengths that it is given.
    unsafe { SystemCall::new(libc::SYS_recvfrom, arguments).make() }.inspect_err(|_| from.len = 0)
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
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct SegmentSize {
    len: usize,
    level: i32,
    kind: i32,
    size: u16,
}

/// The kernel's `struct mmsghdr`.
#[derive(Default)]
#[repr(C)]
struct Message {
    header: Header,
    len: u32,
}

/// Sends a message for each of `runs`, which say how many datagrams go into it, and returns how many
/// messages went. A run of several needs a socket that [can segment](can_segment) it.
#[inline]
pub(crate) fn send_runs<'a>(
    socket: BorrowedFd<'_>,
    mut datagrams: impl Iterator<Item = (&'a [u8], &'a Address)>,
    runs: &[u8],
) -> SysResult<usize> {
    let mut spans = [Span::default(); MOST_AT_ONCE];
    let mut controls = [SegmentSize::default(); MOST_AT_ONCE];
    let mut messages: [Message; MOST_AT_ONCE] = std::array::from_fn(|_| Message::default());
    let (messages, mut unused) = (&mut messages[..runs.len()], &mut spans[..]);
    for ((&run, Message { header, .. }), control) in
        runs.iter().zip(&mut *messages).zip(&mut controls)
    {
        let (spans, mut name);
        ((spans, unused), name) = (unused.split_at_mut(run.into()), &[][..]);
        for (span, (bytes, peer)) in spans.iter_mut().zip(&mut datagrams) {
            (*span, name) = ([address(bytes), bytes.len()], peer.as_sockaddr());
        }
        *header = Header { name: address(name), name_len: name.len() as u32, ..Header::of(spans) };
        if run > 1 {
            let (len, size) =
                (offset_of!(SegmentSize, size) + size_of::<u16>(), spans[0][1] as u16);
            *control = SegmentSize { len, level: libc::SOL_UDP, kind: UDP_SEGMENT, size };
            (header.control, header.control_len) = (address(control), len);
        }
    }
    let (fd, start) = (socket.as_raw_fd() as usize, address(messages.as_mut_ptr()));
    // SAFETY: the kernel writes only to the messages, and all that they point to outlives the call.
    unsafe { SystemCall::new(libc::SYS_sendmmsg, [fd, start, runs.len(), SEND_FLAGS]).make() }
}

/// Whether the network may give `socket` an error that its next call reports, once.
pub(crate) fn hears_of_errors(socket: BorrowedFd<'_>) -> bool {
    let is_on = |(level, name)| {
        let mut value = [0; 4];
        socket_option(socket.as_raw_fd(), level, name, &mut value).is_ok() && value != [0; 4]
    };
    let options = [(libc::SOL_IP, libc::IP_RECVERR), (libc::SOL_IPV6, libc::IPV6_RECVERR)];
    getpeername(socket).err() != Some(Errno::NOTCONN) || options.into_iter().any(is_on)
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

/// False if the kernel lacks it.
pub(crate) fn enable_gro(socket: BorrowedFd<'_>) -> SysResult<bool> {
    let (fd, on) = (socket.as_raw_fd(), 1_i32);
    // SAFETY: the value is an int, and outlives the call.
    match check(unsafe { libc::setsockopt(fd, libc::SOL_UDP, UDP_GRO, (&raw const on).cast(), 4) })
    {
        Err(Errno::NOPROTOOPT) => Ok(false),
        result => result.map(|_| true),
    }
}

/// Whether messages on `socket` may be joined datagrams.
pub(crate) fn has_gro(socket: BorrowedFd<'_>) -> bool {
    let mut value = [0; 4];
    match socket_option(socket.as_raw_fd(), libc::SOL_UDP, UDP_GRO, &mut value) {
        Ok(_) => value != [0; 4],
        // Some kernels can set the option but not read it. A wrong yes is harmless.
        Err(errno) => errno != Errno::OPNOTSUPP,
    }
}

/// The size that a `UDP_GRO` message among these gives.
fn joined_size(mut controls: &[u8]) -> Option<u16> {
    loop {
        let (len, rest) = controls.split_first_chunk()?;
        if let [level, kind, size, ..] = rest.as_chunks().0
            && [*level, *kind].map(i32::from_ne_bytes) == [libc::SOL_UDP, UDP_GRO]
        {
            return Some(i32::from_ne_bytes(*size) as u16);
        }
        let len = usize::from_ne_bytes(*len).max(1);
        controls = controls.get(len.next_multiple_of(size_of::<usize>())..)?;
    }
}

/// Equal places for datagrams and their peers, which one `recvmmsg` can fill.
pub(crate) struct Slots {
    size: usize,
    stride: usize,
    bytes: Vec<u8>,
    peers: Vec<Address>,
    /// These two point into the others, none of which is ever resized.
    spans: Vec<Span>,
    messages: Vec<Message>,
}

// SAFETY: its pointers lead only to its own memory, which changes only through `&mut self`.
unsafe impl Send for Slots {}
// SAFETY: as above.
unsafe impl Sync for Slots {}

impl Slots {
    pub(crate) fn new(count: usize, size: usize) -> Self {
        // With an odd number of cache lines, the slots start all over a page. At a stride of 2 KiB,
        // the kernel's copies out of them were measured to take nearly three times as long.
        let stride = size.next_multiple_of(CACHE_LINE) | CACHE_LINE;
        let mut slots = Self {
            size,
            stride,
            bytes: vec![0; count * stride],
            peers: vec![Address::default(); count],
            spans: Vec::new(),
            messages: Vec::new(),
        };
        let (bytes, peers) = (address(slots.bytes.as_mut_ptr()), slots.peers.as_mut_ptr());
        slots.spans.extend((0..count).map(|index| [bytes + index * stride, size]));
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
        (
            &self.bytes[index * self.stride..][..self.messages[index].len as usize],
            &self.peers[index],
        )
    }

    /// Panics unless `bytes` fit.
    #[inline]
    pub(crate) fn set(&mut self, index: usize, bytes: &[u8], peer: Address) {
        self.bytes[index * self.stride..][..self.size][..bytes.len()].copy_from_slice(bytes);
        (self.messages[index].len, self.peers[index]) = (bytes.len() as u32, peer);
    }

    /// Like [`Self::receive`], and notes the size of the datagrams that are joined in each slot, or
    /// 0. There must be no more slots than `sizes`.
    pub(crate) fn receive_joined<const N: usize>(
        &mut self,
        socket: BorrowedFd<'_>,
        sizes: &mut [u16; N],
    ) -> SysResult<usize> {
        // Timestamps and whatever else the socket has been told to give come first.
        let mut controls = [[0_u8; 320]; N];
        for (Message { header, .. }, control) in self.messages.iter_mut().zip(&mut controls) {
            (header.control, header.control_len) = (address(control.as_mut_ptr()), control.len());
        }
        let result = self.receive(socket);
        for (index, Message { header, .. }) in self.messages.iter_mut().enumerate() {
            if index < result.unwrap_or(0) {
                sizes[index] = joined_size(&controls[index][..header.control_len]).unwrap_or(0);
            }
            (header.control, header.control_len) = (0, 0);
        }
        result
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
