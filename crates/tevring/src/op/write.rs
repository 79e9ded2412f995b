//! Writing to files, pipes and anything else.

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::ReadinessOrPool;
use super::env::Env;
use super::net::{SEND, plan_send};
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::transfer::{Direction, Spans, Transfer, Written};
use super::{Done, Facts, Operation, Source};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::SysResult;
use crate::sys::call::{Header, Span, SystemCall, address};
use crate::sys::medium::Medium;

pub(super) const WRITE: Facts =
    Facts::new("Write", IoringOp::Write, "5.11", ReadinessOrPool).changing_files();
pub(super) const WRITE_VECTORED: Facts =
    Facts::new("WriteVectored", IoringOp::Writev, "5.11", ReadinessOrPool).changing_files();

const WRITING: Direction = Direction {
    single: &WRITE,
    vectored: &WRITE_VECTORED,
    fixed_opcode: IoringOp::WriteFixed,
    call: libc::SYS_pwritev2,
    queue: OpQueue::Output,
};

/// Only a send can be told not to raise `SIGPIPE` on every kernel.
#[inline]
fn is_a_send(common: &Common, transfer: &Transfer) -> bool {
    transfer.offset.is_none() && common.kind().is_some_and(Kind::is_socket)
}

/// What came of [`write_now`].
pub(crate) enum WriteNow {
    Made(SysResult<usize>),
    /// It is ready for this many bytes, but only a call that may block can write them.
    NeedsThread(usize),
}

/// Writes what a pipe, socket or terminal has room for, straight from `bytes`, without `SIGPIPE`.
pub(crate) fn write_now(fd: &Descriptor, bytes: &[u8]) -> WriteNow {
    let (common, mut transfer) = (Common::on(fd), Transfer::default());
    let span = [[address(bytes), bytes.len()]];
    loop {
        let plan = if is_a_send(&common, &transfer) {
            let flags = (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) as usize;
            let arguments = [common.raw(), address(bytes), bytes.len(), flags];
            Plan::Inline(SystemCall::new(libc::SYS_sendto, arguments))
        } else {
            transfer.plain_call(&WRITING, &fd.0, &span, u64::MAX, 0)
        };
        let result = match plan {
            Plan::Inline(call) => {
                let call = if fd.0.kind() == Kind::Pipe { call.hiding_sigpipe() } else { call };
                // SAFETY: the call only reads `bytes`, and `fd` stays open.
                unsafe { call.make() }
            }
            Plan::Fail(errno) => Err(errno),
            _ => return WriteNow::NeedsThread(transfer.moved_by_thread(bytes.len())),
        };
        if result != Err(Errno::INTR) && !transfer.must_retry(&common, result.into()) {
            return WriteNow::Made(result.map_err(|errno| fd.cause_of(errno)));
        }
    }
}

/// The parts of `OpImpl` and `Operation` that do not depend on how many buffers there are.
macro_rules! writing {
    ($operation:ident, $output:ty, $facts:ident, |$this:ident, $env:ident| $plan:block) => {
        impl<B: Source> $operation<B> {
            /// Writes at `offset`, as `pwrite(2)` does, without waiting for the file's other writes.
            pub fn at(mut self, offset: u64) -> Self {
                self.transfer.offset = Some(offset);
                self
            }
        }

        // SAFETY: the plans point only to the operation's own fields, and to buffers that it owns.
        unsafe impl<B: Source> OpImpl for $operation<B> {
            op_fields!($facts);

            fn plan(&mut self, $env: &mut Env<'_>) -> Plan {
                let $this = self;
                $plan
            }

            fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
                if self.transfer.must_retry(&self.common, outcome) {
                    return Progress::Again;
                }
                self.transfer.note_moved(&self.common, outcome);
                self.written.on_result(&mut self.common, outcome)
            }

            fn queue(&self) -> OpQueue {
                self.transfer.queue(&WRITING, &self.common)
            }

            fn blocked_on(&mut self) -> Option<Wait> {
                self.transfer.blocked_on(Wait::WRITE)
            }

            fn may_leave_ring(&self) -> bool {
                self.transfer.offset.is_none()
                    || self.common.fd.as_ref().is_some_and(|fd| fd.0.medium() == Medium::MayBeFuse)
            }

            fn put_back(&mut self) {
                self.common.keep_send_error();
            }

            /// Quotas, and whether a set-uid bit survives, depend on who writes.
            fn needs_identity(&self) -> bool {
                self.common.kind() == Some(Kind::File)
            }

            fn expected_result(&self) -> Option<usize> {
                let rest = self.written.whole - self.written.so_far;
                (self.common.kind() == Some(Kind::File)).then_some(rest)
            }

            fn succeeded(&self) -> bool {
                self.written.is_whole(&self.common)
            }
        }

        impl<B: Source> Operation for $operation<B> {
            type Output = Done<$output>;

            fn into_output(self) -> Self::Output {
                (self.transfer.count(&self.common), self.buffers)
            }
        }
    };
}

/// Writes a whole buffer, as a blocking `write(2)` does, but never raises `SIGPIPE`.
///
/// If it is cancelled or fails part-way, its result is the count so far, and the next call on a
/// socket gives the error.
pub struct Write<B> {
    common: Common,
    buffers: B,
    written: Written,
    transfer: Transfer,
    span: [Span; 1],
}

impl<B: Source> Write<B> {
    /// Writes `buffer`, after the writes that are queued on `fd`.
    pub fn new(fd: &Descriptor, buffer: B) -> Self {
        let written = Written::of(buffer.bytes().len());
        Self {
            common: Common::on(fd),
            buffers: buffer,
            written,
            transfer: Transfer::default(),
            span: [[0; 2]],
        }
    }
}

/// The plan for writing `bytes` from `so_far` on. `span` must stay in place until its outcome.
#[inline(always)]
pub(super) fn plan_write(
    env: &Env<'_>,
    common: &Common,
    transfer: &mut Transfer,
    span: &mut [Span; 1],
    (bytes, so_far): (&impl Source, usize),
) -> Plan {
    let rest = &bytes.bytes()[so_far..];
    if is_a_send(common, transfer) {
        return plan_send(env, &SEND, common, rest);
    }
    *span = [[address(rest), rest.len()]];
    transfer.plan(env, &WRITING, common, span, bytes.region(), so_far)
}

writing!(Write, B, WRITE, |this, env| {
    let progress = (&this.buffers, this.written.so_far);
    plan_write(env, &this.common, &mut this.transfer, &mut this.span, progress)
});

/// Writes up to 1,024 buffers in turn, like [`Write`].
pub struct WriteVectored<B> {
    common: Common,
    buffers: Vec<B>,
    written: Written,
    transfer: Transfer,
    spans: Spans,
    header: Header,
}

impl<B: Source> WriteVectored<B> {
    /// Writes `buffers`, after the writes that are queued on `fd`.
    pub fn new(fd: &Descriptor, buffers: Vec<B>) -> Self {
        let written = Written::of(buffers.iter().map(|buffer| buffer.bytes().len()).sum());
        Self {
            common: Common::on(fd),
            buffers,
            written,
            transfer: Transfer::default(),
            spans: Spans::default(),
            header: Header::default(),
        }
    }
}

writing!(WriteVectored, Vec<B>, WRITE_VECTORED, |this, env| {
    let mut skip = this.written.so_far;
    let spans = this.spans.set(this.buffers.iter().map(|buffer| {
        let (gone, rest) = buffer.bytes().split_at(skip.min(buffer.bytes().len()));
        skip -= gone.len();
        [address(rest), rest.len()]
    }));
    if is_a_send(&this.common, &this.transfer) {
        // Unlike `sendmsg`, `writev` makes no empty datagram.
        if this.written.whole == 0 {
            this.common.result = Ok(0);
            return Plan::Done;
        }
        this.header = Header::of(spans);
        return this.header.plan_send(env, &this.common);
    }
    this.transfer.plan(env, &WRITING, &this.common, spans, None, this.written.so_far)
});
