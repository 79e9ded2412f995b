//! Making, connecting and shutting down sockets, and plain sends and receives.

use std::io;

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::{Inline, Readiness};
use super::env::{Destination, Env, made};
use super::op_impl::{OpImpl, op_fields};
use super::operation::without_output;
use super::plan::{Backoff, Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::read::{keep_unread, on_bytes_read, start_read};
use super::transfer::Written;
use super::{Address, Done, Facts, Operation, Sink, Source, SystemCall};
use crate::config::Feature;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::call::address;
use crate::sys::ring::Sqe;

pub(super) const SOCKET: Facts =
    Facts::new("Socket", IoringOp::Socket, "5.19", Inline).needing(Feature::SocketOp);
pub(super) const CONNECT: Facts = Facts::new("Connect", IoringOp::Connect, "5.11", Readiness);
pub(super) const RECV: Facts = Facts::new("Recv", IoringOp::Recv, "5.11", Readiness);
pub(super) const SEND: Facts = Facts::new("Send", IoringOp::Send, "5.11", Readiness);
pub(super) const SEND_ZERO_COPY: Facts =
    Facts::new("Send::zero_copy", IoringOp::SendZc, "6.0", Readiness).needing(Feature::SendZc);
pub(super) const SHUTDOWN: Facts = Facts::new("Shutdown", IoringOp::Shutdown, "5.11", Inline);

/// Makes a close-on-exec socket, as `socket(2)` does.
pub struct Socket {
    common: Common,
    arguments: [i32; 3],
    destination: Destination,
    socket: Option<Descriptor>,
}

impl Socket {
    /// For instance `AF_INET`, `SOCK_STREAM` and 0.
    pub fn new(domain: i32, kind: i32, protocol: i32) -> Self {
        Self {
            common: Common::new(None),
            arguments: [domain, kind, protocol],
            destination: Destination::for_socket(Kind::of_socket(kind)),
            socket: None,
        }
    }

    /// Makes it a direct descriptor. A full file table gives `ENFILE`.
    pub fn direct(mut self) -> Self {
        self.destination.direct = true;
        self
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Socket {
    op_fields!(SOCKET);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        if !self.destination.prepare(env) {
            return Plan::Fail(Errno::NFILE);
        }
        let [domain, kind, protocol] = self.arguments;
        let (kind, file_index) = (self.destination.flags(kind), self.destination.file_index());
        let request = Sqe { off: kind.into(), len: protocol as u32, file_index, ..Sqe::default() };
        let call =
            SystemCall::new(libc::SYS_socket, [domain as usize, kind as usize, protocol as usize]);
        match env.either(&SOCKET, &self.common, request, call) {
            Plan::Ring(request) => Plan::Ring(Sqe { fd: domain, ..request }),
            plan => plan,
        }
    }

    fn on_result(&mut self, outcome: Outcome, env: &mut Env<'_>) -> Progress {
        self.common.result = outcome.result;
        let [domain, kind, _] = self.arguments;
        // SAFETY: a success is the new socket.
        self.socket =
            unsafe { self.destination.finish(&self.common, Some(Kind::of_socket(kind)), env) };
        self.socket.iter().for_each(|socket| socket.0.unix.set(Some(domain == libc::AF_UNIX)));
        Progress::Done
    }
}

impl Operation for Socket {
    type Output = io::Result<Descriptor>;

    fn into_output(self) -> Self::Output {
        made(&self.common, self.socket)
    }
}

/// Connects a socket, as `connect(2)` does. Cancelling it does not stop the handshake.
pub struct Connect {
    common: Common,
    peer: Address,
    /// The handshake is under way, and whether we have yet to wait for it.
    begun: bool,
    must_wait: bool,
    backoff: Backoff,
}

impl Connect {
    /// Connects `socket` to `peer`.
    pub fn new(socket: &Descriptor, peer: impl Into<Address>) -> Self {
        Self {
            common: Common::on(socket),
            peer: peer.into(),
            begun: false,
            must_wait: false,
            backoff: Backoff::default(),
        }
    }

    /// The socket, if connecting it takes a handshake whose verdict may come later.
    fn stream(&self) -> Option<&Descriptor> {
        let socket = self.common.fd.as_ref().filter(|_| self.peer.family() != libc::AF_UNIX);
        socket.filter(|socket| socket.0.kind() == Kind::Stream)
    }
}

// SAFETY: the plans point only to the address, which is in the operation.
unsafe impl OpImpl for Connect {
    op_fields!(CONNECT);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        if std::mem::take(&mut self.must_wait) {
            return Plan::Wait(Wait::WRITE);
        }
        // An earlier attempt's verdict, which the kernel too would give first.
        if let Some(errno) = self.stream().and_then(|socket| socket.0.unread.take_error()) {
            return Plan::Fail(errno);
        }
        let (peer, len) = (address(&self.peer.storage), self.peer.len as usize);
        let request = Sqe::of(peer, 0, len);
        let call = SystemCall::new(libc::SYS_connect, [self.common.raw(), peer, len]);
        self.backoff.sleep().unwrap_or_else(|| {
            unblocked(env.either(&CONNECT, &self.common, request, call), &self.common)
        })
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        match outcome.result {
            // Calling again when the socket turns writable gives the verdict.
            Err(Errno::INPROGRESS | Errno::ALREADY) => (self.begun, self.must_wait) = (true, true),
            // A Unix listener's queue is full, and nothing will tell us when it is not.
            Err(Errno::AGAIN) => self.backoff.failed(),
            result => {
                self.common.result =
                    if self.begun && result == Err(Errno::ISCONN) { Ok(0) } else { result };
                return Progress::Done;
            }
        }
        Progress::Again
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Output
    }

    fn blocked_on(&mut self) -> Option<Wait> {
        None
    }

    fn put_back(&mut self) {
        if self.stream().is_some() {
            self.common.keep_send_error();
        }
    }
}

/// Makes the socket non-blocking if `plan` is a call with no flag of its own for that.
pub(super) fn unblocked(plan: Plan, common: &Common) -> Plan {
    if let (Plan::Inline(..), Some(fd)) = (&plan, &common.fd)
        && fd.0.kind().is_socket()
    {
        fd.0.make_nonblocking();
    }
    plan
}

/// Shuts down one or both directions of a socket, after the sends that are queued on it.
pub struct Shutdown {
    common: Common,
    how: i32,
}

impl Shutdown {
    /// As `shutdown(2)`.
    pub fn new(socket: &Descriptor, how: std::net::Shutdown) -> Self {
        let how = match how {
            std::net::Shutdown::Read => libc::SHUT_RD,
            std::net::Shutdown::Write => libc::SHUT_WR,
            std::net::Shutdown::Both => libc::SHUT_RDWR,
        };
        Self { common: Common::on(socket), how }
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Shutdown {
    op_fields!(SHUTDOWN);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let call = SystemCall::new(libc::SYS_shutdown, [self.common.raw(), self.how as usize]);
        // The ring would hand it to a worker, although it never blocks.
        if self.common.has_number() {
            return Plan::Inline(call);
        }
        env.either(&SHUTDOWN, &self.common, Sqe::of(0, self.how as usize, 0), call)
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        self.common.result = outcome.result;
        if outcome.result.is_ok() && self.how != libc::SHUT_WR {
            self.common.fd.iter().for_each(|socket| socket.0.note_input_shut());
        }
        Progress::Done
    }

    fn queue(&self) -> OpQueue {
        if self.how == libc::SHUT_RD { OpQueue::Free } else { OpQueue::Output }
    }
}

without_output!(Connect, Shutdown);

/// The plan for receiving into `room` bytes at `start`.
#[inline]
pub(super) fn plan_recv(
    env: &Env<'_>,
    common: &Common,
    start: *mut u8,
    room: usize,
    flags: i32,
) -> Plan {
    let (start, room) = (address(start), room.min(i32::MAX as usize));
    let request = Sqe::of(start, room, 0).with_op_flags(flags as u32);
    let arguments = [common.raw(), start, room, libc::MSG_DONTWAIT as usize];
    let call = SystemCall::new(libc::SYS_recvfrom, arguments);
    if common.has_shut_datagrams() {
        return Plan::Inline(call);
    }
    env.either(&RECV, common, request, call)
}

/// Receives from a socket, as `recv(2)` does. A count of 0 on a stream is its end.
pub struct Recv<B> {
    common: Common,
    buffer: B,
}

impl<B: Sink> Recv<B> {
    /// Receives into `buffer`. One with no capacity gives `EINVAL`.
    pub fn new(socket: &Descriptor, buffer: B) -> Self {
        Self { common: Common::on(socket), buffer }
    }
}

// SAFETY: the plans point only to the buffer, which the operation owns.
unsafe impl<B: Sink> OpImpl for Recv<B> {
    op_fields!(RECV);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let is_socket = self.common.socket().is_some();
        start_read(&mut self.common, std::slice::from_mut(&mut self.buffer), is_socket)
            .unwrap_or_else(|| {
                let (start, room) = self.buffer.room();
                plan_recv(env, &self.common, start, room, 0)
            })
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        // SAFETY: a success is the count that the kernel wrote.
        unsafe { on_bytes_read(&mut self.common, std::slice::from_mut(&mut self.buffer), outcome) }
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Input
    }

    fn put_back(&mut self) {
        keep_unread(&self.common, std::slice::from_ref(&self.buffer));
    }
}

impl<B: Sink> Operation for Recv<B> {
    type Output = Done<B>;

    fn into_output(self) -> Done<B> {
        (self.common.count(), self.buffer)
    }
}

/// The ring must not retry a datagram by itself. A Unix socket consumes the bytes before it finds
/// its peer's queue full, so the retry would send an empty one.
#[inline]
pub(super) fn send_flags(common: &Common) -> i32 {
    match common.kind() {
        Some(Kind::Datagrams) => libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT,
        _ => libc::MSG_NOSIGNAL,
    }
}

/// The plan for sending `bytes`.
#[inline]
pub(super) fn plan_send(env: &Env<'_>, facts: &Facts, common: &Common, bytes: &[u8]) -> Plan {
    if let Some(errno) = common.fd.as_ref().and_then(Descriptor::error_before_send) {
        return Plan::Fail(errno);
    }
    let (start, len) = (address(bytes), bytes.len().min(i32::MAX as usize));
    let request = Sqe::of(start, len, 0).with_op_flags(send_flags(common) as u32);
    let arguments = [common.raw(), start, len, (libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT) as usize];
    env.either(facts, common, request, SystemCall::new(libc::SYS_sendto, arguments))
}

/// Sends a whole buffer, as a blocking `send(2)` does, but never raises `SIGPIPE`.
///
/// If it is cancelled or fails part-way, its result is the count so far. The next send or receive
/// then gives the socket's error.
pub struct Send<B> {
    common: Common,
    buffer: B,
    written: Written,
    zero_copy: bool,
}

impl<B: Source> Send<B> {
    /// Sends `buffer`, after the sends that are queued on `socket`.
    pub fn new(socket: &Descriptor, buffer: B) -> Self {
        Self {
            common: Common::on(socket),
            written: Written::of(buffer.bytes().len()),
            buffer,
            zero_copy: false,
        }
    }

    /// Lets the network card read the buffer in place, which pays for large ones. The result then
    /// comes when the kernel has finished with it. Where that cannot be done, the bytes are copied.
    pub fn zero_copy(mut self) -> Self {
        self.zero_copy = true;
        self
    }

    /// Leaves out the bytes that have been sent already, though it counts them.
    pub(crate) fn after(mut self, sent: usize) -> Self {
        self.written.so_far = sent;
        self
    }
}

// SAFETY: the plans point only to the buffer, which the operation owns. The engine keeps it until
// a zero-copy request's notification.
unsafe impl<B: Source> OpImpl for Send<B> {
    op_fields!(SEND);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        self.zero_copy &= env.has(Feature::SendZc);
        let facts = if self.zero_copy { &SEND_ZERO_COPY } else { &SEND };
        plan_send(env, facts, &self.common, &self.buffer.bytes()[self.written.so_far..])
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        let refused = matches!(
            outcome.result,
            Err(Errno::OPNOTSUPP | Errno::NOMEM | Errno::NOBUFS | Errno::MSGSIZE)
        );
        if refused && std::mem::take(&mut self.zero_copy) {
            return Progress::Again;
        }
        self.written.on_result(&mut self.common, outcome)
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Output
    }

    fn succeeded(&self) -> bool {
        self.written.is_whole(&self.common)
    }

    fn put_back(&mut self) {
        self.common.keep_send_error();
    }
}

impl<B: Source> Operation for Send<B> {
    type Output = Done<B>;

    fn into_output(self) -> Done<B> {
        (self.common.count(), self.buffer)
    }
}
