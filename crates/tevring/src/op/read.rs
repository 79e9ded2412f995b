//! Reading from files, pipes and anything else.

use std::slice;

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::ReadinessOrPool;
use super::env::Env;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::transfer::{Direction, Spans, Transfer};
use super::{Done, Facts, Operation, Sink};
use crate::resource::buffer::fill;
use crate::resource::descriptor::Descriptor;
use crate::sys::SysResult;
use crate::sys::call::{Span, address};

pub(super) const READ: Facts = Facts::new("Read", IoringOp::Read, "5.11", ReadinessOrPool);
pub(super) const READ_VECTORED: Facts =
    Facts::new("ReadVectored", IoringOp::Readv, "5.11", ReadinessOrPool);

const READING: Direction = Direction {
    single: &READ,
    vectored: &READ_VECTORED,
    fixed_opcode: IoringOp::ReadFixed,
    call: libc::SYS_preadv2,
    queue: OpQueue::Input,
};

/// Empties the buffers, and ends the read at once if they have no room or bytes were put back.
#[inline]
pub(super) fn start_read(
    common: &mut Common,
    buffers: &mut [impl Sink],
    sequential: bool,
) -> Option<Plan> {
    let room = buffers.iter_mut().map(|buffer| buffer.room().1).sum();
    if room == 0 {
        // The kernel would answer 0, which looks like the end of the file.
        return Some(Plan::Fail(Errno::INVAL));
    }
    let fd = &common.fd.as_ref().filter(|_| sequential)?.0;
    common.result = fd.unread.take_data(room, || fd.kind().has_messages())?.map(|received| {
        buffers.iter_mut().fold(&received.bytes[..], |rest, buffer| fill(buffer, rest));
        received.bytes.len()
    });
    Some(Plan::Done)
}

/// # Safety
///
/// A success must be the count that the kernel wrote into the buffers, in order.
#[inline]
pub(super) unsafe fn on_bytes_read(
    common: &mut Common,
    buffers: &mut [impl Sink],
    outcome: Outcome,
) -> Progress {
    common.result = common.unless_broken(outcome.result);
    let mut left = outcome.result.unwrap_or(0);
    for buffer in buffers {
        let len = left.min(buffer.room().1);
        // SAFETY: the caller vouches for the count.
        unsafe { buffer.filled(len) };
        left -= len;
    }
    Progress::Done
}

/// Keeps what an abandoned read took, for the next one.
pub(super) fn keep_unread(common: &Common, buffers: &[impl Sink]) {
    let Some(fd) = &common.fd else { return };
    match common.result {
        Ok(len) if len > 0 || common.was_empty_message() => {
            let bytes = buffers.iter().flat_map(|buffer| buffer.bytes()).copied().collect();
            fd.put_back_bytes(bytes);
        }
        _ => common.keep_receive_error(),
    }
}

/// Reads what a pipe, socket or terminal has now straight into `target`, unless that takes a worker.
/// `fd` must have a number.
pub(crate) fn read_now(fd: &Descriptor, target: &mut [u8]) -> Option<SysResult<usize>> {
    let (common, mut transfer) = (Common::on(fd), Transfer::default());
    let span = [[address(target.as_mut_ptr()), target.len()]];
    loop {
        let result = match transfer.plain_call(&READING, &fd.0, &span, u64::MAX, 0) {
            // SAFETY: the call writes only to `target`, and `fd` stays open.
            Plan::Inline(call) => unsafe { call.make() },
            Plan::Fail(errno) => Err(errno),
            _ => return None,
        };
        if result != Err(Errno::INTR) && !transfer.must_retry(&common, result.into()) {
            return Some(common.unless_broken(result));
        }
    }
}

#[inline]
fn seeks_of(common: &Common) -> u32 {
    common.fd.as_ref().map_or(0, |fd| fd.0.seeks.get())
}

#[inline]
fn span_of(buffer: &mut impl Sink) -> Span {
    let (start, room) = buffer.room();
    [address(start), room]
}

/// The parts of `OpImpl` and `Operation` that do not depend on how many buffers there are.
macro_rules! reading {
    ($operation:ident, $output:ty, $facts:ident, |$this:ident| $buffers:expr, |$env:ident| $plan:block) => {
        impl<B: Sink> $operation<B> {
            /// Reads at `offset`, as `pread(2)` does, without waiting for the file's other reads.
            pub fn at(mut self, offset: u64) -> Self {
                self.transfer.offset = Some(offset);
                self
            }
        }

        // SAFETY: the plans point only to the operation's spans, and to buffers that it owns.
        unsafe impl<B: Sink> OpImpl for $operation<B> {
            op_fields!($facts);

            fn plan(&mut self, $env: &mut Env<'_>) -> Plan {
                let $this = self;
                let sequential = $this.transfer.offset.is_none();
                $this.transfer.seeks = seeks_of(&$this.common);
                start_read(&mut $this.common, $buffers, sequential).unwrap_or_else(|| $plan)
            }

            fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
                let $this = self;
                if $this.transfer.must_retry(&$this.common, outcome) {
                    return Progress::Again;
                }
                let outcome = $this.transfer.with_head(outcome);
                $this.transfer.note_moved(&$this.common, outcome);
                // SAFETY: a success is the count that the kernel wrote.
                unsafe { on_bytes_read(&mut $this.common, $buffers, outcome) }
            }

            fn queue(&self) -> OpQueue {
                self.transfer.queue(&READING, &self.common)
            }

            fn blocked_on(&mut self) -> Option<Wait> {
                self.transfer.blocked_on(Wait::READ)
            }

            fn put_back(&mut self) {
                let $this = self;
                let is_next = $this.transfer.offset.is_none()
                    && $this.transfer.seeks == seeks_of(&$this.common);
                if is_next && !$this.transfer.rewind(&$this.common) {
                    keep_unread(&$this.common, $buffers);
                }
            }
        }

        impl<B: Sink> Operation for $operation<B> {
            type Output = Done<$output>;

            fn into_output(self) -> Self::Output {
                (self.transfer.count(&self.common), self.buffers)
            }
        }
    };
}

/// Reads once, as `read(2)` does. The count may be short; 0 is the end of the file.
///
/// ```
/// use tevring::{Context, op};
///
/// let ctx = Context::new()?;
/// let program = ctx.descriptor(std::fs::File::open(std::env::current_exe()?)?);
/// let read = op::Read::new(&program, Vec::with_capacity(3)).at(1);
/// let _pending = ctx.submit(read, |_, (_, magic)| assert_eq!(magic, b"ELF"));
/// ctx.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Read<B> {
    common: Common,
    buffers: B,
    transfer: Transfer,
    span: [Span; 1],
}

impl<B: Sink> Read<B> {
    /// Reads into `buffer`. One with no capacity gives `EINVAL`.
    pub fn new(fd: &Descriptor, buffer: B) -> Self {
        Self {
            common: Common::on(fd),
            buffers: buffer,
            transfer: Transfer::default(),
            span: [[0; 2]],
        }
    }
}

reading!(Read, B, READ, |this| slice::from_mut(&mut this.buffers), |env| {
    this.span = [span_of(&mut this.buffers)];
    this.transfer.plan(env, &READING, &this.common, &this.span, this.buffers.region(), 0)
});

/// Reads once into up to 1,024 buffers in turn, as `readv(2)` does.
pub struct ReadVectored<B> {
    common: Common,
    buffers: Vec<B>,
    transfer: Transfer,
    spans: Spans,
}

impl<B: Sink> ReadVectored<B> {
    /// Reads into `buffers`. With no capacity among them it gives `EINVAL`.
    pub fn new(fd: &Descriptor, buffers: Vec<B>) -> Self {
        Self {
            common: Common::on(fd),
            buffers,
            transfer: Transfer::default(),
            spans: Spans::default(),
        }
    }
}

reading!(ReadVectored, Vec<B>, READ_VECTORED, |this| &mut this.buffers[..], |env| {
    let spans = this.spans.set(this.buffers.iter_mut().map(span_of));
    this.transfer.plan(env, &READING, &this.common, spans, None, 0)
});
