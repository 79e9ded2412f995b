//! `recvmsg` with `MSG_*` flags and any control messages, for C callers.
//!
//! The kernel is never left to wait, since it could not be stopped without losing what it had.
//! So `MSG_WAITALL` is a series of calls, which ends where the kernel's would.

use std::io;
use std::mem::take;

use libc::{MSG_DONTWAIT, MSG_ERRQUEUE, MSG_OOB, MSG_PEEK, MSG_TRUNC, MSG_WAITALL};
use rustix::io::Errno;

use super::control::{self, SCM_PIDFD};
use super::env::{Env, made};
use super::message::RECV_MSG;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::{Address, Operation, SystemCall};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::resource::unread::{ASIDE, Received};
use crate::sys::call::{Header, Span, address};

const FOR_THE_KERNEL: i32 = MSG_PEEK | MSG_TRUNC | ASIDE;
const ALWAYS: i32 = MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
const KNOWN: i32 = FOR_THE_KERNEL | ALWAYS | MSG_WAITALL | libc::MSG_NOSIGNAL;

/// Far more than the kernel has to say about one message.
const MOST_CONTROL: usize = 64 << 10;

/// Receives like [`RecvMsg`](super::RecvMsg). Flags that it cannot honour give `EOPNOTSUPP`.
pub struct RecvFlagged {
    common: Common,
    socket: Descriptor,
    flags: i32,
    room: usize,
    /// What it has so far. The bytes have capacity for all.
    got: Received,
    from: Address,
    control: Vec<u8>,
    span: [Span; 1],
    header: Header,
}

impl RecvFlagged {
    /// Receives as much as `buffer` has capacity for, and `control_room` bytes of control messages.
    pub fn new(socket: &Descriptor, mut buffer: Vec<u8>, control_room: usize, flags: i32) -> Self {
        buffer.clear();
        Self {
            common: Common::on(socket),
            socket: socket.clone(),
            flags,
            room: buffer.capacity(),
            got: Received { bytes: buffer, ..Received::default() },
            from: Address::default(),
            control: vec![0; control_room.min(MOST_CONTROL)],
            span: [[0; 2]],
            header: Header::default(),
        }
    }

    fn has(&self, flags: i32) -> bool {
        self.flags & flags != 0
    }

    fn is_stream(&self) -> bool {
        self.socket.0.kind() == Kind::Stream
    }

    fn refusal(&self) -> Option<Errno> {
        let (socket, is_stream) = (&self.socket.0, self.is_stream());
        if !socket.kind().is_socket() {
            return Some(Errno::NOTSOCK);
        }
        // These sockets would ignore the flag, and give ordinary data out of its turn.
        let overtakes =
            self.has(MSG_OOB) && !is_stream || self.has(MSG_ERRQUEUE) && socket.is_unix();
        // No event says that a socket has more than it had.
        let needs_polling = is_stream && self.has(MSG_PEEK) && self.has(MSG_WAITALL);
        if self.has(!KNOWN) || overtakes || needs_polling {
            return Some(Errno::OPNOTSUPP);
        }
        (self.room == 0 && is_stream && !self.has(MSG_ERRQUEUE)).then_some(Errno::INVAL)
    }

    /// The next of what abandoned operations have left, of which a peek has `seen` some.
    fn next_kept(&self, seen: usize) -> Option<Result<Received, Errno>> {
        let (unread, left) = (&self.socket.0.unread, self.room - self.got.bytes.len());
        if self.has(ASIDE) {
            // The kernel takes an error off its queue even for a peek.
            let flag = if self.has(MSG_ERRQUEUE) { MSG_ERRQUEUE } else { MSG_OOB };
            unread.take_aside(flag, left, flag == MSG_OOB && self.has(MSG_PEEK)).map(Ok)
        } else if self.has(MSG_PEEK) {
            unread.peek_data(seen, left, !self.is_stream())
        } else {
            unread.take_data(left, || !self.is_stream())
        }
    }

    /// Takes in what came with the bytes from `start` on. Returns whether more may join them.
    fn join(&mut self, start: usize, mut piece: Received) -> bool {
        let senders = [&self.got.control, &piece.control]
            .map(|control| control::data_of(libc::SCM_CREDENTIALS, control).next());
        if matches!(senders, [Some(earlier), Some(later)] if earlier != later) {
            piece.bytes = self.got.bytes.split_off(start);
            if !self.has(MSG_PEEK) {
                self.socket.put_back(piece);
            }
            return false;
        }
        if piece.control.is_empty() {
            piece.control = take(&mut self.got.control);
        }
        let (bytes, cut) = (take(&mut self.got.bytes), self.got.cut | piece.cut);
        self.got = Received { bytes, cut, ..piece };
        self.is_stream()
            && !self.has(ASIDE)
            && self.got.bytes.len() < self.room
            && self.got.fds.is_empty()
    }

    fn is_at_urgent_mark(&self) -> bool {
        const SIOCATMARK: usize = 0x8905;
        let mut answer = 0_i32;
        let arguments = [self.common.raw(), SIOCATMARK, address(&raw mut answer)];
        // SAFETY: the call writes only to `answer`.
        unsafe { SystemCall::new(libc::SYS_ioctl, arguments).make() }.is_ok() && answer != 0
    }

    fn succeed(&mut self) {
        self.common.result = Ok(self.got.bytes.len());
    }

    /// Takes in the `count` bytes of a call. Returns whether more may join them.
    ///
    /// # Safety
    ///
    /// The planned call must just have given that count.
    unsafe fn take_in(&mut self, count: usize) -> bool {
        let start = self.got.bytes.len();
        let len = count.min(self.room - start);
        let control = self.control.get(..self.header.control_len).unwrap_or_default();
        // SAFETY: the kernel wrote that many bytes, and installed those descriptors for us alone.
        let (fds, mut pidfds) = unsafe {
            self.got.bytes.set_len(start + len);
            let installed = |kind| control::take_installed(kind, control);
            (installed(libc::SCM_RIGHTS), installed(SCM_PIDFD))
        };
        let piece = Received {
            from: Some(Box::new(Address { len: self.header.name_len, ..self.from })),
            fds,
            pidfd: pidfds.pop(),
            control: control::without_descriptors(control),
            cut: self.header.flags & !libc::MSG_CMSG_CLOEXEC,
            missing: count - len,
            ..Received::default()
        };
        self.join(start, piece)
    }
}

// SAFETY: the plans point only to the operation's own fields, and to what they own.
unsafe impl OpImpl for RecvFlagged {
    op_fields!(RECV_MSG);

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        if let Some(errno) = self.refusal() {
            return Plan::Fail(errno);
        }
        if self.has(MSG_PEEK) {
            self.got.bytes.clear();
        }
        for seen in 0.. {
            let piece = match self.next_kept(seen) {
                Some(Ok(piece)) => piece,
                Some(Err(errno)) => return Plan::Fail(errno),
                None => break,
            };
            let start = self.got.bytes.len();
            self.got.bytes.extend_from_slice(&piece.bytes);
            // A peek goes on too, or no number of them would see past what was kept.
            if !(self.join(start, piece) && self.has(MSG_WAITALL | MSG_PEEK)) {
                self.succeed();
                return Plan::Done;
            }
        }
        let start = self.got.bytes.len();
        if start > 0 && self.is_at_urgent_mark() {
            self.succeed();
            return Plan::Done;
        }
        self.span = [[address(self.got.bytes.as_mut_ptr()) + start, self.room - start]];
        self.from = Address::blank();
        self.header = Header {
            name: address(&raw mut self.from.storage),
            name_len: self.from.len,
            control: if self.control.is_empty() { 0 } else { address(self.control.as_mut_ptr()) },
            control_len: self.control.len(),
            ..Header::of(&self.span)
        };
        // TCP would discard the bytes, which then could not be put back.
        let withheld = if self.is_stream() { MSG_TRUNC } else { 0 };
        let flags = self.flags & FOR_THE_KERNEL & !withheld | ALWAYS;
        let arguments = [self.common.raw(), address(&raw mut self.header), flags as usize];
        Plan::Inline(SystemCall::new(libc::SYS_recvmsg, arguments))
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        let has_some = !self.got.bytes.is_empty();
        match outcome.result {
            Err(errno) if has_some && self.common.was_stopped => {
                self.succeed();
                self.put_back();
                self.common.result = Err(errno);
            }
            Err(errno) if has_some => {
                self.socket.keep_receive_error(errno);
                self.succeed();
            }
            Err(errno) => self.common.result = Err(self.socket.cause_of(errno)),
            Ok(0) if has_some || self.common.is_end => self.succeed(),
            Ok(count) => {
                // SAFETY: any other success is that of the call.
                let may_grow = unsafe { self.take_in(count) };
                if may_grow && count > 0 && self.has(MSG_WAITALL) {
                    return Progress::Again;
                }
                self.succeed();
                if !self.has(ASIDE) {
                    self.common.result = self.common.unless_broken(self.common.result);
                }
            }
        }
        Progress::Done
    }

    /// What lies beside the data must not wait behind a receive of that.
    fn queue(&self) -> OpQueue {
        if self.has(ASIDE) { OpQueue::Free } else { OpQueue::Input }
    }

    fn blocked_on(&mut self) -> Option<Wait> {
        let has_peeked = self.has(MSG_PEEK) && !self.got.bytes.is_empty();
        (!self.has(ASIDE | MSG_DONTWAIT) && !has_peeked).then_some(Wait::READ)
    }

    fn put_back(&mut self) {
        let Ok(len) = self.common.result else { return self.common.keep_receive_error() };
        let was_taken = !self.has(MSG_PEEK) || self.got.cut & MSG_ERRQUEUE != 0;
        let is_something = len > 0
            || self.got.cut & (MSG_TRUNC | ASIDE) != 0
            || !self.got.fds.is_empty()
            || self.common.was_empty_message();
        if was_taken && is_something {
            self.socket.put_back(take(&mut self.got));
        }
    }
}

impl Operation for RecvFlagged {
    type Output = io::Result<Received>;

    fn into_output(mut self) -> Self::Output {
        if !self.has(MSG_TRUNC) {
            self.got.missing = 0;
        }
        made(&self.common, Some(self.got))
    }
}
