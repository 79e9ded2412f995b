//! Moving bytes between descriptors, within the kernel.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::Fallback::Pool;
use super::close::INSTALL;
use super::env::Env;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::transfer::Transfer;
use super::write::plan_write;
use super::{Facts, Operation, SystemCall};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::resource::unread::Received;
use crate::sys::SysResult;
use crate::sys::call::{Span, address};
use crate::sys::ring::Sqe;

pub(super) const SPLICE: Facts =
    Facts::new("Splice", IoringOp::Splice, "5.11", Pool).changing_files();

/// Moves bytes between a pipe and another descriptor, as `splice(2)` does. The count may be short.
///
/// It takes its turn among the writes to its target, and at the position of a file that is its
/// source. Bytes that an abandoned read left on its source go first.
pub struct Splice {
    common: Common,
    from: Option<Descriptor>,
    len: u32,
    /// In the source, and in the target.
    offsets: [Option<u64>; 2],
    /// The positions that we keep for ends with no number.
    starts: [Option<u64>; 2],
    waited_for_source: bool,
    /// The end that the request under way gives a number to.
    installing: Option<Descriptor>,
    unread: Option<Box<Unread>>,
}

impl Splice {
    /// Moves up to `len` bytes.
    pub fn new(from: &Descriptor, to: &Descriptor, len: u32) -> Self {
        Self {
            common: Common::on(to),
            from: Some(from.clone()),
            len,
            offsets: [None; 2],
            starts: [None; 2],
            waited_for_source: false,
            installing: None,
            unread: None,
        }
    }

    /// Reads the source at `offset`, leaving its position alone.
    pub fn from_offset(mut self, offset: u64) -> Self {
        self.offsets[0] = Some(offset);
        self
    }

    /// Writes the target at `offset`, leaving its position alone.
    pub fn to_offset(mut self, offset: u64) -> Self {
        self.offsets[1] = Some(offset);
        self
    }
}

/// Bytes that an abandoned read left on the source. They go first, by a plain write.
struct Unread {
    bytes: Vec<u8>,
    transfer: Transfer,
    span: [Span; 1],
}

impl Splice {
    fn ends(&self) -> [Option<&Descriptor>; 2] {
        [self.from.as_ref(), self.common.fd.as_ref()]
    }

    /// Makes both ends non-blocking, since no worker may sleep on a peer: there are only a few.
    /// A socket with no number takes a step, which gets it one for a moment.
    fn unblock(&mut self, env: &Env<'_>) -> Option<Plan> {
        let ends = self.from.iter().chain(&self.common.fd);
        let mut may_block = ends.filter(|fd| !matches!(fd.0.kind(), Kind::File | Kind::Pipe));
        may_block.clone().for_each(|fd| fd.0.make_nonblocking());
        let slot = may_block.find(|fd| fd.0.raw() < 0 && !fd.0.was_made_nonblocking())?.clone();
        let request = env.in_ring(&INSTALL, &Common::on(&slot), Sqe::default())?;
        self.installing = Some(slot);
        Some(Plan::Ring(request))
    }

    /// What earlier calls left on either end, if anything.
    fn take_unread(&self) -> Option<SysResult<Box<Unread>>> {
        // A call that the kernel refuses outright takes nothing.
        let has_pipe = self.ends().into_iter().flatten().any(|fd| fd.0.kind() == Kind::Pipe);
        let [Some(from), Some(to)] = self.ends() else { return None };
        let refuses_offset = to.0.kind() == Kind::Pipe || to.0.kind().is_socket();
        let has_bad_offset = self.offsets[1].is_some() && refuses_offset;
        if !has_pipe || has_bad_offset || self.len == 0 || self.offsets[0].is_some() {
            return None;
        }
        let taken = to.error_before_send().map(Err).or_else(|| {
            from.0.unread.take_data(self.len as usize, || from.0.kind().has_messages())
        })?;
        let transfer = Transfer::at(self.offsets[1]);
        Some(
            taken
                .map(|Received { bytes, .. }| Box::new(Unread { bytes, transfer, span: [[0; 2]] })),
        )
    }

    /// A datagram socket that has been shut down gives `EAGAIN` where a blocking call would give 0.
    fn source_has_ended(&self) -> bool {
        self.from.as_ref().is_some_and(|from| {
            from.0.kind() == Kind::Datagrams && from.0.is_drained() && from.0.unread.is_empty()
        })
    }

    fn put_back(&mut self, written: usize) {
        if let (Some(mut unread), Some(from)) = (self.unread.take(), &self.from)
            && written < unread.bytes.len()
        {
            let bytes = unread.bytes.split_off(written);
            from.put_back_bytes(bytes);
        }
    }

    fn plan_splice(&mut self, env: &Env<'_>) -> Plan {
        const SOURCE_IS_A_SLOT: u32 = 1 << 31;
        let [Some(from), Some(to)] = self.ends() else { return Plan::Fail(Errno::BADF) };
        let (source, flags) = (from.0.raw(), libc::SPLICE_F_NONBLOCK);
        let slot = from.0.registrations().slot.get();
        let (file_index, op_flags) =
            slot.map_or((source as u32, flags), |slot| (slot, flags | SOURCE_IS_A_SLOT));
        let own_positions = [from, to].map(|fd| fd.0.own_position());
        self.starts = [0, 1].map(|end| own_positions[end].filter(|_| self.offsets[end].is_none()));
        let [addr, off] =
            [0, 1].map(|end| self.offsets[end].or(self.starts[end]).unwrap_or(u64::MAX));
        let request = Sqe { addr, off, len: self.len, op_flags, file_index, ..Sqe::default() };
        let [from, to] = self
            .offsets
            .each_mut()
            .map(|offset| offset.as_mut().map_or(0, |offset| address(&raw mut *offset)));
        let call =
            [source as usize, from, self.common.raw(), to, self.len as usize, flags as usize];
        env.either(&SPLICE, &self.common, request, SystemCall::new(libc::SYS_splice, call))
    }
}

// SAFETY: the plans point only to the operation's own fields, and to what they own.
unsafe impl OpImpl for Splice {
    op_fields!(SPLICE);

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        if self.offsets.iter().flatten().any(|&offset| offset > i64::MAX as u64) {
            return Plan::Fail(Errno::INVAL);
        }
        self.installing = None;
        match self.unread.take().map(Ok).or_else(|| self.take_unread()).transpose() {
            Ok(unread) => self.unread = unread,
            Err(errno) => return Plan::Fail(errno),
        }
        if let Some(Unread { bytes, transfer, span }) = self.unread.as_deref_mut() {
            return plan_write(env, &self.common, transfer, span, (bytes, 0));
        }
        self.unblock(env).unwrap_or_else(|| self.plan_splice(env))
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        if let (Some(slot), Ok(number)) = (self.installing.take(), outcome.result) {
            // SAFETY: a success is the descriptor that was installed, which nothing else owns.
            let fd = unsafe { OwnedFd::from_raw_fd(number as RawFd) };
            slot.0.make_nonblocking_by(fd.as_fd());
            if slot.0.was_made_nonblocking() {
                return Progress::Again;
            }
            self.common.result = Err(Errno::PERM);
            return Progress::Done;
        }
        if let Some(unread) = &mut self.unread {
            if unread.transfer.must_retry(&self.common, outcome) {
                return Progress::Again;
            }
            unread.transfer.note_moved(&self.common, outcome);
        }
        let count = outcome.result.unwrap_or(0);
        self.put_back(count);
        let mut result = outcome.result;
        if result == Err(Errno::AGAIN) && self.source_has_ended() {
            result = Ok(0);
        }
        if let [Some(from), Some(to)] = self.ends() {
            for (fd, start) in [from, to].into_iter().zip(self.starts) {
                start.inspect(|&start| fd.0.advance(start, count));
            }
            if self.len > 0 {
                result = from.unless_broken(result.map_err(|errno| to.cause_of(errno)));
            }
        }
        self.common.result = result;
        Progress::Done
    }

    fn queue(&self) -> OpQueue {
        if self.offsets[1].is_some() { OpQueue::Free } else { OpQueue::Output }
    }

    fn second(&self) -> Option<&Descriptor> {
        self.from.as_ref()
    }

    /// Only a pipe can be spliced to from a file.
    fn second_queue(&self) -> OpQueue {
        let kinds = self.ends().map(|end| end.map(|fd| fd.0.kind()));
        let uses_position =
            kinds == [Some(Kind::File), Some(Kind::Pipe)] && self.offsets[0].is_none();
        if uses_position { OpQueue::Output } else { OpQueue::Free }
    }

    /// The kernel installs nothing under another identity, and only a file minds who writes.
    fn needs_identity(&self) -> bool {
        self.installing.is_none() && (self.unread.is_none() || self.may_leave_ring())
    }

    /// What was left on the source is written by a plain call.
    fn may_leave_ring(&self) -> bool {
        self.common.kind() == Some(Kind::File)
    }

    fn put_back(&mut self) {
        if let (Some((to, errno)), Some(from)) = (self.common.unreported_error(), &self.from) {
            _ = to.keep_send_error(errno) || errno != Errno::PIPE && from.keep_receive_error(errno);
        }
    }

    fn release_descriptors(&mut self) {
        (self.common.fd, self.from, self.installing) = (None, None, None);
    }

    /// `EAGAIN` does not say which end, so we wait for each in turn.
    fn blocked_on(&mut self) -> Option<Wait> {
        if let Some(unread) = &self.unread {
            let wait = unread.transfer.blocked_on(Wait::WRITE);
            // A read may have them meanwhile.
            wait.inspect(|_| self.put_back(0));
            return wait;
        }
        if self.source_has_ended() {
            return None;
        }
        // Bytes may have been put back while the call was under way.
        let has_unread = self.from.as_ref().is_some_and(|from| !from.0.unread.is_empty());
        self.waited_for_source = !self.waited_for_source && !has_unread;
        Some(if self.waited_for_source {
            Wait { on_second: true, ..Wait::READ }
        } else {
            Wait::WRITE
        })
    }
}

impl Operation for Splice {
    type Output = io::Result<usize>;

    fn into_output(self) -> Self::Output {
        self.common.count()
    }
}
