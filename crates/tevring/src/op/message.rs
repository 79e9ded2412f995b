//! `sendmsg` and `recvmsg`: addresses, and passing descriptors.

use std::any::Any;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Readiness;
use super::env::{Env, made};
use super::net::send_flags;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Backoff, Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::transfer::Written;
use super::{Address, Done, Facts, Operation, Sink, Source, SystemCall};
use crate::resource::buffer::fill;
use crate::resource::descriptor::Descriptor;
use crate::resource::unread::Received;
use crate::sys::call::{Header, Span, address};
use crate::sys::ring::Sqe;

pub(super) const SEND_MSG: Facts = Facts::new("SendMsg", IoringOp::Sendmsg, "5.11", Readiness);
pub(super) const RECV_MSG: Facts = Facts::new("RecvMsg", IoringOp::Recvmsg, "5.11", Readiness);

/// The kernel's limit on descriptors in one message.
const MOST_FDS: usize = 253;

impl Header {
    /// The header must stay in place until the plan's outcome.
    pub(super) fn plan_send(&self, env: &Env<'_>, common: &Common) -> Plan {
        if let Some(errno) = common.fd.as_ref().and_then(Descriptor::error_before_send) {
            return Plan::Fail(errno);
        }
        self.plan(env, &SEND_MSG, common, libc::SYS_sendmsg, address(self), send_flags(common))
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

/// Control messages are a length, a level, a type and then data, each message aligned to a word.
const CONTROL_HEADER: usize = size_of::<usize>() + 2 * size_of::<i32>();

/// With `SO_PASSPIDFD`, a new descriptor for the sender's process, or a negative error number.
const SCM_PIDFD: i32 = 4;

fn control_tag(kind: i32) -> Vec<u8> {
    [libc::SOL_SOCKET, kind].iter().flat_map(|field| field.to_ne_bytes()).collect()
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
        self.control.clear();
        if !numbers.is_empty() {
            self.control.extend((CONTROL_HEADER + size_of_val(numbers)).to_ne_bytes());
            self.control.extend(control_tag(libc::SCM_RIGHTS));
            self.control.extend(numbers.iter().flat_map(|number| number.to_ne_bytes()));
        }
        self.keeper = Some(keeper);
        self
    }
}

// SAFETY: the plans point only to the operation's own fields, and to what they own.
unsafe impl<B: Source> OpImpl for SendMsg<B> {
    op_fields!(SEND_MSG);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        if let Some(sleep) = self.backoff.sleep() {
            return sleep;
        }
        let rest = &self.buffer.bytes()[self.written.so_far..];
        self.span = [[address(rest), rest.len()]];
        self.header = Header::of(&self.span);
        if self.to.len > 0 {
            (self.header.name, self.header.name_len) = (address(&self.to.storage), self.to.len);
        }
        if self.written.so_far == 0 && !self.control.is_empty() {
            (self.header.control, self.header.control_len) =
                (address(&self.control[..]), self.control.len());
        }
        self.header.plan_send(env, &self.common)
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        if outcome.result == Err(Errno::AGAIN) {
            self.backoff.failed();
            return Progress::Again;
        }
        self.written.on_result(&mut self.common, outcome)
    }

    /// A Unix socket stays writable while a peer that it is not connected to is full.
    fn blocked_on(&mut self) -> Option<Wait> {
        (self.to.family() != libc::AF_UNIX).then_some(Wait::WRITE)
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
        self.control = vec![0; CONTROL_HEADER + count.min(MOST_FDS) * size_of::<RawFd>()];
        self
    }

    /// Takes the descriptors out of the control messages of one kind.
    ///
    /// # Safety
    ///
    /// A receive must just have succeeded, and `kind` be one that installs descriptors. Each kind
    /// may be taken once.
    unsafe fn take_installed(&self, kind: i32) -> Vec<OwnedFd> {
        let (mut numbers, mut rest) = (Vec::new(), &self.control[..]);
        while let Some(len) = rest.first_chunk().map(|len| usize::from_ne_bytes(*len))
            && let Some(data) = rest.get(CONTROL_HEADER..len)
        {
            if rest[size_of::<usize>()..CONTROL_HEADER] == control_tag(kind) {
                numbers
                    .extend(data.as_chunks().0.iter().map(|number| RawFd::from_ne_bytes(*number)));
            }
            rest = rest.get(len.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
        }
        let installed = numbers.into_iter().filter(|&number| number >= 0);
        // SAFETY: the caller vouches that they are new, so nothing else owns them.
        installed.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect()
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
                self.fds = self.take_installed(libc::SCM_RIGHTS);
                drop(self.take_installed(SCM_PIDFD));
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
                    taken: 0,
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
