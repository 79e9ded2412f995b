//! What reads and writes share: choosing among the rings, readiness and the pool.

use std::io;

use rustix::io::Errno;

use super::describe::{Common, Lane, Outcome, Plan};
use super::env::Env;
use super::message::Span;
use super::{Facts, SystemCall};
use crate::config::Feature;
use crate::resource::buffer::Region;
use crate::resource::descriptor::Kind;
use crate::sys::call::{Care, RWF_NOSIGNAL, address, has_rwf_nosignal};
use crate::sys::ring::Sqe;

const INLINE_SPANS: usize = 8;

/// The iovecs of a vectored call. A few need no allocation.
#[derive(Default)]
pub(super) struct Spans {
    few: [Span; INLINE_SPANS],
    many: Vec<Span>,
}

impl Spans {
    pub(super) fn set(&mut self, spans: impl ExactSizeIterator<Item = Span>) -> &[Span] {
        let count = spans.len();
        if count > INLINE_SPANS {
            self.many = spans.collect();
            return &self.many;
        }
        self.few.iter_mut().zip(spans).for_each(|(place, span)| *place = span);
        &self.few[..count]
    }
}

/// The opcodes and the call for one direction.
pub(super) struct Direction {
    pub(super) single: &'static Facts,
    pub(super) vectored: &'static Facts,
    pub(super) fixed_opcode: u8,
    pub(super) call: libc::c_long,
    pub(super) lane: Lane,
}

/// Where in the file, and how the last attempt was made.
#[derive(Default)]
pub(super) struct Transfer {
    pub(super) offset: Option<u64>,
    tried_nowait: bool,
    polled: bool,
    /// Set for a write in the ring at a file's position, with that position if it is known.
    start: Option<Option<u64>>,
}

impl Transfer {
    #[inline]
    pub(super) fn lane(&self, direction: &Direction) -> Lane {
        if self.offset.is_some() { Lane::Free } else { direction.lane }
    }

    /// `spans` must stay in place until the plan's outcome. `moved` bytes have gone before.
    #[inline(always)]
    pub(super) fn plan(
        &mut self,
        env: &Env<'_>,
        direction: &Direction,
        common: &Common,
        spans: &[Span],
        region: Option<&Region>,
        moved: usize,
    ) -> Plan {
        let Some(fd) = common.fd.as_ref().map(|fd| &fd.0) else { return Plan::Fail(Errno::BADF) };
        let kind = fd.kind();
        let off = match self.offset.map(|offset| offset.saturating_add(moved as u64)) {
            None if fd.position_is_lost.get() => return Plan::Fail(Errno::BADFD),
            None => u64::MAX,
            Some(offset) if offset > i64::MAX as u64 => return Plan::Fail(Errno::INVAL),
            // The ring would ignore the offset.
            Some(_) if kind == Kind::Pipe || kind.is_socket() => return Plan::Fail(Errno::SPIPE),
            Some(offset) => offset,
        };
        // A direct descriptor may be a FIFO, for all we know.
        let may_signal = direction.lane == Lane::Output && (kind == Kind::Pipe || fd.raw() < 0);
        let quiet = may_signal && env.config.allows(Feature::RwfNosignal) && has_rwf_nosignal();
        let op_flags = if quiet { RWF_NOSIGNAL } else { 0 };
        let (facts, addr, len) = match *spans {
            [[start, len]] => (direction.single, start, len.min(i32::MAX as usize)),
            _ => (direction.vectored, address(spans), spans.len()),
        };
        // The ring's workers block every signal.
        let flags = if may_signal && !quiet && kind == Kind::Pipe { Sqe::ASYNC } else { 0 };
        let request =
            Sqe { off, addr: addr as u64, len: len as u32, flags, op_flags, ..Sqe::default() };
        (self.tried_nowait, self.start) = (false, None);
        if let Some(request) =
            env.in_ring(facts, common, request).filter(|_| quiet || !may_signal || fd.raw() < 0)
        {
            if direction.lane == Lane::Output && kind == Kind::File && self.offset.is_none() {
                self.start = Some(fd.position());
            }
            self.polled = env.config.io_poll && self.offset.is_some() && fd.is_unbuffered();
            return match region.and_then(|region| region.index_in(env.hub)) {
                _ if self.polled => Plan::Polled(Sqe { fd: fd.raw(), flags: 0, ..request }),
                Some(buf_index) => {
                    Plan::Ring(Sqe { opcode: direction.fixed_opcode, buf_index, ..request })
                }
                None => Plan::Ring(request),
            };
        }
        self.tried_nowait = kind != Kind::File && !fd.refuses_nowait.get();
        let flags =
            op_flags as usize | if self.tried_nowait { libc::RWF_NOWAIT as usize } else { 0 };
        let call = SystemCall::new(
            direction.call,
            [common.raw(), address(spans), spans.len(), off as usize, 0, flags],
        );
        match kind {
            Kind::File => Plan::Pool(call),
            _ => Plan::Inline(
                call,
                Care {
                    unblock: (!self.tried_nowait).then(|| fd.raw()),
                    hide_sigpipe: may_signal && !quiet,
                },
            ),
        }
    }

    /// A write in the ring that fails part-way leaves the file position where it was. This puts
    /// that right, and returns whether the rest may be written without overwriting what went before.
    pub(super) fn move_past(&self, common: &Common, count: usize) -> bool {
        let (Some(start), Some(fd)) = (self.start, &common.fd) else { return true };
        let moved = start.is_some_and(|start| fd.0.set_position(start + count as u64));
        fd.0.position_is_lost.set(!moved);
        moved
    }

    /// Whether the file turned out not to know `RWF_NOWAIT`, so that the call must be made again.
    #[inline]
    pub(super) fn must_retry(&self, common: &Common, outcome: Outcome) -> bool {
        let refused = self.tried_nowait && outcome.result == Err(Errno::OPNOTSUPP);
        common.fd.iter().filter(|_| refused).for_each(|fd| fd.0.refuses_nowait.set(true));
        refused
    }

    #[inline]
    pub(super) fn count(&self, common: &Common) -> io::Result<usize> {
        if self.polled && common.result == Err(Errno::OPNOTSUPP) {
            let why = "the device or its file system refuses polled I/O (IOPOLL); NVMe needs the nvme.poll_queues parameter";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        common.count()
    }
}
