//! `sendmsg` and `recvmsg`: addresses, and passing descriptors.

use std::any::Any;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Readiness;
use super::control::{self, SCM_PIDFD};
use super::env::{Env, made};
use super::net::send_flags;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Backoff, Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::transfer::Written;
use super::{Address, Done, Facts, Operation, Sink, Source, SystemCall};
use crate::resource::buffer::fill;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::resource::unread::Received;
use crate::sys::call::{Header, Span, address};
use crate::sys::ring::Sqe;

pub(super) const SEND_MSG: Facts = Facts::new("SendMsg", IoringOp::Sendmsg, "5.11", Readiness);
pub(super) const RECV_MSG: Facts = Facts::new("RecvMsg", IoringOp::Recvmsg, "5.11", Readiness);

/// The kernel's limit on descriptors in one message.
const MOST_FDS: usize = 253;

/// Those that leave the kernel nothing to do with the buffer once the call has returned.
const SEND_FLAGS: i32 = libc::MSG_CONFIRM
    | libc::MSG_DONTROUTE
    | libc::MSG_DONTWAIT
    | libc::MSG_EOR
    | libc::MSG_MORE
    | libc::MSG_NOSIGNAL
    | libc::MSG_OOB;

impl Header {
    /// The header must stay in place until the plan's outcome.
    pub(super) fn plan_send(&self, env: &Env<'_>, common: &Common) -> Plan {
        self.plan_send_with(env, common, 0)
    }

    fn plan_send_with(&self, env: &Env<'_>, common: &Common, flags: i32) -> Plan {
        if let Some(errno) = common.fd.as_ref().and_then(Descriptor::error_before_send) {
            return Plan::Fail(errno);
        }
        self.plan(
            env,
            &SEND_MSG,
            common,
            libc::SYS_sendmsg,
            address(self),
            send_flags(common) | flags,
        )
    }

    fn plan_receive(&mut self, env: &Env<'_>, common: &Common) -> Plan {
        // The ring's own retry would have only the control room that its first attempt left.
        let once = if self.control_len > 0 { libc::MSG_DONTWAIT } else { 0 };
        let place = address(&raw mut *self);
        self.plan(env, &RECV_MSG, common, libc::SYS_recvmsg, place, libc::MSG_CMSG_CLOEXEC | once)
    }

    pub(super) fn plan(
        &self,
        env: &Env<'_>,
        facts: &Facts,
        common: &Common,
        number: libc::c_long,
        place: usize,
        flags: i32,
    ) -> Plan {
        let call =
            SystemCall::new(number, [common.raw(), place, (flags | libc::MSG_DONTWAIT) as usize]);
        // The oldest rings refuse control messages. Those with direct descriptors take them.
        if self.control_len > 0 && common.has_number()
            || number == libc::SYS_recvmsg && common.has_shut_datagrams()
        {
            return Plan::Inline(call);
        }
        env.either(facts, common, Sqe::of(place, 1, 0).with_op_flags(flags as u32), call)
    }
}

/// Sends a whole buffer like [`Send`](super::Send), with an address or descriptors.
pub struct SendMsg<B> {
    common: Common,
    buffer: B,
    written: Written,
    to: Address,
    backoff: Backoff,
    /// Keeps the descriptors in `control` open.
    keeper: Option<Box<dyn Any>>,
    control: Vec<u8>,
    /// How much of `control` goes with every call. Descriptors go with the first alone.
    repeated: usize,
    flags: i32,
    span: [Span; 1],
    header: Header,
}

impl<B: Source> SendMsg<B> {
    /// Sends `buffer`, after the sends that are queued on `socket`.
    pub fn new(socket: &Descriptor, buffer: B) -> Self {
        let written = Written::of(buffer.bytes().len());
        Self {
            common: Common::on(socket),
            buffer,
            written,
            to: Address::default(),
            backoff: Backoff::default(),
            keeper: None,
            control: Vec::new(),
            repeated: 0,
            flags: 0,
            span: [[0; 2]],
            header: Header::default(),
        }
    }

    /// Addresses a datagram.
    pub fn to(mut self, peer: impl Into<Address>) -> Self {
        self.to = peer.into();
        self
    }

    /// Passes up to 253 descriptors with the first byte, and closes them here when it is done.
    pub fn with_fds(self, fds: Vec<OwnedFd>) -> Self {
        let numbers = Vec::from_iter(fds.iter().map(AsRawFd::as_raw_fd));
        // SAFETY: the keeper owns them.
        unsafe { self.with_numbers(&numbers, Box::new(fds)) }
    }

    /// Passes descriptors that `keeper` holds open, and drops that when it is done.
    ///
    /// # Safety
    ///
    /// The numbers must be the caller's to lend, and stay open for as long as `keeper` lives.
    #[doc(hidden)]
    pub unsafe fn with_numbers(mut self, numbers: &[RawFd], keeper: Box<dyn Any>) -> Self {
        self.control.truncate(self.repeated);
        if !numbers.is_empty() {
            control::append_rights(&mut self.control, numbers);
        }
        self.keeper = Some(keeper);
        self
    }

    /// Adds `MSG_*` flags, and those messages in `control` that hold no descriptors. It must come
    /// before any descriptors are given. `None` if a flag cannot be honoured.
    ///
    /// # Safety
    ///
    /// Whatever a message points to must outlive the operation.
    #[doc(hidden)]
    pub unsafe fn with_control(mut self, control: &[u8], flags: i32) -> Option<Self> {
        self.control = control::without_descriptors(control);
        (self.repeated, self.flags) = (self.control.len(), flags);
        (flags & !SEND_FLAGS == 0).then_some(self)
    }

    fn may_wait(&self) -> bool {
        self.flags & libc::MSG_DONTWAIT == 0
    }
}

// SAFETY: the plans point only to the operation's own fields, and to what they own.
unsafe impl<B: Source> OpImpl for SendMsg<B> {
    op_fields!(SEND_MSG);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        if let Some(sleep) = self.backoff.sleep() {
            return sleep;
        }
        let (mut rest, mut flags) = (&self.buffer.bytes()[self.written.so_far..], self.flags);
        // Each call makes its last byte the urgent one, even if it stops short.
        if flags & libc::MSG_OOB != 0 && rest.len() > 1 && self.common.kind() == Some(Kind::Stream)
        {
            (rest, flags) = (&rest[..rest.len() - 1], flags & !(libc::MSG_OOB | libc::MSG_EOR));
        }
        self.span = [[address(rest), rest.len()]];
        self.header = Header::of(&self.span);
        if self.to.len > 0 {
            (self.header.name, self.header.name_len) = (address(&self.to.storage), self.to.len);
        }
        let control_len = if self.written.so_far == 0 { self.control.len() } else { self.repeated };
        if control_len > 0 {
            (self.header.control, self.header.control_len) =
                (address(&self.control[..]), control_len);
        }
        self.header.plan_send_with(env, &self.common, flags)
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        if outcome.result == Err(Errno::AGAIN) && self.may_wait() {
            self.backoff.failed();
            return Progress::Again;
        }
        self.written.on_result(&mut self.common, outcome)
    }

    /// A Unix socket stays writable while a peer that it is not connected to is full.
    fn blocked_on(&mut self) -> Option<Wait> {
        (self.may_wait() && self.to.family() != libc::AF_UNIX).then_some(Wait::WRITE)
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Output
    }

    fn succeeded(&self) -> bool {
        self.written.is_whole(&self.common)
    }

    fn put_back(&mut self) {
        // A Unix socket refuses for the address in hand.
        if self.to.family() != libc::AF_UNIX {
            self.common.keep_send_error();
        }
    }

    fn release_descriptors(&mut self) {
        (self.common.fd, self.keeper) = (None, None);
    }
}

impl<B: Source> Operation for SendMsg<B> {
    type Output = Done<B>;

    fn into_output(self) -> Done<B> {
        (self.common.count(), self.buffer)
    }
}

/// What [`RecvMsg`] received, beside the bytes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// How many bytes are in the buffer.
    pub len: usize,
    /// The sender, where the protocol names it.
    pub from: Address,
    /// The descriptors that came with it, close-on-exec.
    pub fds: Vec<OwnedFd>,
    /// The datagram was longer than the buffer, and the rest is gone.
    pub truncated: bool,
    /// More descriptors came than there was room for, and the rest are closed.
    pub fds_truncated: bool,
}

/// Receives like [`Recv`](super::Recv), with the sender's address and any descriptors.
pub struct RecvMsg<B> {
    common: Common,
    buffer: B,
    from: Address,
    fds: Vec<OwnedFd>,
    control: Vec<u8>,
    span: [Span; 1],
    header: Header,
}

impl<B: Sink> RecvMsg<B> {
    /// Receives into `buffer`. One with no capacity gives `EINVAL`.
    pub fn new(socket: &Descriptor, buffer: B) -> Self {
        Self {
            common: Common::on(socket),
            buffer,
            from: Address::default(),
            fds: Vec::new(),
            control: Vec::new(),
            span: [[0; 2]],
            header: Header::default(),
        }
    }

    /// Makes room for this many descriptors, up to 253. By default there is none.
    pub fn max_fds(mut self, count: usize) -> Self {
        self.control = vec![0; control::HEADER + count.min(MOST_FDS) * size_of::<RawFd>()];
        self
    }
}

// SAFETY: the plans point only to the operation's own fields, and to what they own.
unsafe impl<B: Sink> OpImpl for RecvMsg<B> {
    op_fields!(RECV_MSG);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let (start, room) = self.buffer.room();
        if room == 0 {
            return Plan::Fail(Errno::INVAL);
        }
        let socket = self.common.socket().map(|socket| &socket.0);
        match socket.and_then(|it| it.unread.take_data(room, || it.kind().has_messages())) {
            Some(Ok(Received { bytes, from, fds, cut, .. })) => {
                fill(&mut self.buffer, &bytes);
                (self.from, self.fds, self.header.flags) =
                    (from.map(|from| *from).unwrap_or_default(), fds, cut);
                self.common.result = Ok(bytes.len());
                return Plan::Done;
            }
            Some(Err(errno)) => return Plan::Fail(errno),
            None => {}
        }
        (self.span, self.from) = ([[address(start), room]], Address::blank());
        // An attempt that failed may have written control messages too.
        self.control.fill(0);
        self.header = Header {
            name: address(&raw mut self.from.storage),
            name_len: self.from.len,
            control: if self.control.is_empty() { 0 } else { address(self.control.as_mut_ptr()) },
            control_len: self.control.len(),
            ..Header::of(&self.span)
        };
        self.header.plan_receive(env, &self.common)
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        self.common.result = self.common.unless_broken(outcome.result);
        if let Ok(len) = outcome.result {
            self.from.len = self.header.name_len;
            // SAFETY: the kernel wrote that many bytes, and installed those descriptors for us alone.
            unsafe {
                self.buffer.filled(len);
                self.fds = control::take_installed(libc::SCM_RIGHTS, &self.control);
                drop(control::take_installed(SCM_PIDFD, &self.control));
            }
        }
        Progress::Done
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Input
    }

    fn put_back(&mut self) {
        let Some(socket) = &self.common.fd else { return };
        let has_sender = socket.0.kind().has_messages() && self.from.family() != libc::AF_UNSPEC;
        let has_more = has_sender || !self.fds.is_empty();
        match self.common.result {
            Ok(len) if len > 0 || has_more || self.common.was_empty_message() => {
                socket.put_back(Received {
                    bytes: self.buffer.bytes().to_vec(),
                    from: Some(Box::new(self.from)),
                    fds: std::mem::take(&mut self.fds),
                    cut: self.header.flags,
                    ..Received::default()
                })
            }
            _ => self.common.keep_receive_error(),
        }
    }
}

impl<B: Sink> Operation for RecvMsg<B> {
    type Output = (io::Result<Message>, B);

    fn into_output(self) -> Self::Output {
        let message = Message {
            len: self.common.result.unwrap_or(0),
            from: self.from,
            fds: self.fds,
            truncated: self.header.flags & libc::MSG_TRUNC != 0,
            fds_truncated: self.header.flags & libc::MSG_CTRUNC != 0,
        };
        (made(&self.common, Some(message)), self.buffer)
    }
}
