//! What reads and writes share: choosing among the rings, readiness and worker threads.

use std::io;

use rustix::io::Errno;
use rustix::io_uring::IoringOp;

use super::env::Env;
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use super::unblocking::{self, Route};
use super::{Facts, SystemCall};
use crate::config::Feature;
use crate::resource::buffer::Region;
use crate::resource::descriptor::{Inner, Kind};
use crate::sys::call::{Header, RWF_NOSIGNAL, Span, address, has_rwf_nosignal};
use crate::sys::medium::Medium;
use crate::sys::ring::Sqe;

const INLINE_SPANS: usize = 8;

const WHOLE_READS_BEFORE_NOWAIT: u8 = 16;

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
    pub(super) fixed_opcode: IoringOp,
    pub(super) call: libc::c_long,
    pub(super) queue: OpQueue,
}

/// Where in the file, and how the last attempt was made.
#[derive(Default)]
pub(super) struct Transfer {
    pub(super) offset: Option<u64>,
    attempt: Attempt,
    /// The file's position before the attempt, if that is to be put right or taken back.
    start: Option<u64>,
    /// The part that a worker thread is given, or the length of a read in the ring.
    piece: Span,
    /// How much a read at the position took from the cache before its last call.
    head: usize,
    /// No worker thread could be started, so the ring must do.
    lacks_threads: bool,
    /// How many bytes from `start` the position has been moved past, ahead of a write.
    reserved: u32,
    /// The file's count of seeks when a read was made.
    pub(super) seeks: u32,
    /// For a vectored [`Transfer::receive_call`].
    header: Option<Box<Header>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Attempt {
    #[default]
    Plain,
    /// A plain call with `RWF_NOWAIT`, which the file may not know.
    NoWait,
    /// In the ring, which gives `EAGAIN` for ever on some files that have `O_NONBLOCK`.
    FileInRing,
    /// In the ring with `RWF_NOWAIT`, so that no worker gets the file and it needs no barrier.
    NoWaitInRing,
    /// Straight to one of the ring's workers, after that.
    FileOnWorker,
    Polled,
}

impl Transfer {
    pub(super) fn at(offset: Option<u64>) -> Self {
        Self { offset, ..Self::default() }
    }

    /// A file's reads and writes share its position, and so take turns with each other.
    #[inline]
    pub(super) fn queue(&self, direction: &Direction, common: &Common) -> OpQueue {
        match &common.fd {
            _ if self.offset.is_some() => OpQueue::Free,
            Some(fd) if fd.0.kind() == Kind::File => OpQueue::Output,
            _ => direction.queue,
        }
    }

    #[inline]
    pub(super) fn blocked_on(&self, wait: Wait) -> Option<Wait> {
        (self.offset.is_none() && self.attempt != Attempt::FileInRing).then_some(wait)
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
        if self.head > 0 {
            return Plan::Succeed(0);
        }
        let (kind, writes, has_number) =
            (fd.kind(), direction.queue == OpQueue::Output, fd.raw() >= 0);
        let off = match self.offset.map(|offset| offset.saturating_add(moved as u64)) {
            None => fd.own_position().unwrap_or(u64::MAX),
            Some(offset) if offset > i64::MAX as u64 => return Plan::Fail(Errno::INVAL),
            // The ring would ignore the offset.
            Some(_) if kind == Kind::Pipe || kind.is_socket() => return Plan::Fail(Errno::SPIPE),
            Some(offset) => offset,
        };
        let may_signal = writes && kind == Kind::Pipe;
        let quiet = may_signal && env.config.allows(Feature::RwfNosignal) && has_rwf_nosignal();
        let op_flags = if quiet { RWF_NOSIGNAL } else { 0 };
        let suits_ring = match kind {
            _ if !has_number => true,
            Kind::File if fd.medium() == Medium::MayBeFuse => false,
            Kind::File if self.lacks_threads => true,
            // The ring does not lock the position, so it could overwrite another process's write.
            Kind::File => !writes || self.offset.is_some(),
            // These may ignore the ring's request not to block, and the ring ignores their offsets.
            Kind::Device => false,
            Kind::Anonymous => !writes && self.offset.is_none(),
            Kind::Datagrams => writes || !common.has_shut_datagrams(),
            _ => quiet || !may_signal,
        };
        let at_position = self.offset.is_none() && !(writes && has_number);
        self.settle(fd, 0);
        self.start = at_position.then(|| fd.position()).flatten();

        let (facts, addr, len) = match *spans {
            [[start, len]] => (direction.single, start, len.min(i32::MAX as usize)),
            _ => (direction.vectored, address(spans), spans.len()),
        };
        // The ring's workers block every signal.
        let on_worker = may_signal && !quiet || self.attempt == Attempt::FileOnWorker;
        let flags = if on_worker { Sqe::ASYNC } else { 0 };
        let request = Sqe { off, flags, op_flags, ..Sqe::of(addr, len, 0) };
        let Some(mut request) = env.in_ring(facts, common, request).filter(|_| suits_ring) else {
            if let Some(count) = (!writes).then(|| self.read_cached(fd, spans)).flatten() {
                self.attempt = Attempt::Plain;
                return Plan::Succeed(count);
            }
            return match self.plain_call(direction, fd, spans, off, op_flags) {
                Plan::Inline(call) if may_signal && !quiet => Plan::Inline(call.hiding_sigpipe()),
                plan => plan,
            };
        };
        if env.config.io_poll
            && self.offset.is_some()
            && has_number
            && !on_worker
            && fd.is_unbuffered()
        {
            self.attempt = Attempt::Polled;
            // On a worker, ext4 may wait for a write to end, which then nobody polls for.
            let op_flags = if writes { libc::RWF_NOWAIT as u32 } else { 0 };
            return Plan::Polled(Sqe { fd: fd.raw(), flags: 0, op_flags, ..request });
        }
        if self.lacks_threads && writes && has_number && self.offset.is_none() {
            let len = spans.iter().map(|span| span[1]).sum::<usize>().min(i32::MAX as usize);
            self.start = fd.reserve(len);
            if let Some(start) = self.start {
                (request.off, self.reserved) = (start, len as u32);
            }
        }
        if kind == Kind::File && !on_worker {
            self.attempt = Attempt::FileInRing;
            // A miss costs a second read, so the file must have earned the try.
            if let (&[[_, len]], Some(_), false) = (spans, self.offset, writes) {
                self.piece = [0, len];
                if fd.whole_reads.get() >= WHOLE_READS_BEFORE_NOWAIT && fd.medium() == Medium::Disk
                {
                    (self.attempt, request.op_flags) =
                        (Attempt::NoWaitInRing, libc::RWF_NOWAIT as u32);
                }
            }
        }
        match region.and_then(|region| region.index_in(env.releases)) {
            Some(buf_index) => {
                Plan::Ring(Sqe { opcode: direction.fixed_opcode as u8, buf_index, ..request })
            }
            None => Plan::Ring(request),
        }
    }

    /// The last count of a read that has ended without waiting. Either way it may leave a `head`.
    fn read_cached(&mut self, fd: &Inner, spans: &[Span]) -> Option<usize> {
        // SAFETY: a read's spans are buffers that its operation owns.
        let read = |spans: &[Span], offset| unsafe { fd.read_cached_into(spans, offset) };
        let (&[[start, len]], None) = (spans, self.offset) else {
            return read(spans, Some(self.offset?));
        };
        loop {
            match read(&[[start + self.head, len - self.head]], None)? {
                count if count == 0 || count == len - self.head => return Some(count),
                count => self.head += count,
            }
        }
    }

    /// The outcome of the whole read, given that of its last call.
    #[inline]
    pub(super) fn with_head(&self, outcome: Outcome) -> Outcome {
        if self.head == 0 { outcome } else { Ok(self.head + outcome.result.unwrap_or(0)).into() }
    }

    /// The system call: inline if it cannot block, and otherwise on a worker thread.
    #[inline]
    pub(super) fn plain_call(
        &mut self,
        direction: &Direction,
        fd: &Inner,
        spans: &[Span],
        off: u64,
        flags: u32,
    ) -> Plan {
        // An eventfd takes the flag for a write, and blocks all the same.
        let ignores_nowait = matches!(fd.kind(), Kind::Device | Kind::Anonymous)
            && direction.queue == OpQueue::Output;
        let nowait = fd.kind() != Kind::File && !fd.refuses_nowait.get() && !ignores_nowait;
        self.attempt = if nowait { Attempt::NoWait } else { Attempt::Plain };
        let flags = flags as usize | if nowait { libc::RWF_NOWAIT as usize } else { 0 };
        let call = |number: i32, spans: &[Span]| {
            let arguments = [number as usize, address(spans), spans.len(), off as usize, 0, flags];
            SystemCall::new(direction.call, arguments)
        };
        let written = (direction.queue == OpQueue::Output).then_some(spans);
        let route = match fd.kind() {
            Kind::File => Route::Thread(usize::MAX),
            _ if nowait => Route::Inline(fd.raw()),
            kind if kind.is_socket() && written.is_none() => {
                return Plan::Inline(self.receive_call(fd, spans));
            }
            _ => unblocking::choose(fd, written, self.offset.is_some()),
        };
        match route {
            Route::Inline(number) => Plan::Inline(call(number, spans)),
            Route::NotReady => Plan::Fail(Errno::AGAIN),
            Route::Thread(most) if spans.iter().map(|span| span[1]).sum::<usize>() > most => {
                let [start, len] = spans.iter().copied().find(|span| span[1] > 0).unwrap_or([0; 2]);
                self.piece = [start, len.min(most)];
                Plan::Thread(call(fd.raw(), std::slice::from_ref(&self.piece)))
            }
            Route::Thread(_) if self.head > 0 => {
                self.piece = [spans[0][0] + self.head, spans[0][1] - self.head];
                Plan::Thread(call(fd.raw(), std::slice::from_ref(&self.piece)))
            }
            Route::Thread(_) => Plan::Thread(call(fd.raw(), spans)),
        }
    }

    /// Before Linux 6.4 a socket refuses `RWF_NOWAIT`. A blocking read would cost a thread, and
    /// give 0 both for an empty datagram and for the end.
    #[cold]
    fn receive_call(&mut self, fd: &Inner, spans: &[Span]) -> SystemCall {
        let (number, flags) = (fd.raw() as usize, libc::MSG_DONTWAIT as usize);
        if let [[start, len]] = *spans {
            return SystemCall::new(libc::SYS_recvfrom, [number, start, len, flags]);
        }
        let header = self.header.insert(Box::new(Header::of(spans)));
        SystemCall::new(libc::SYS_recvmsg, [number, address(&raw mut **header), flags])
    }

    /// How much of `len` bytes the [`Transfer::plain_call`] that was planned for a thread moves.
    pub(super) fn moved_by_thread(&self, len: usize) -> usize {
        if self.piece[1] == 0 { len } else { self.piece[1] }
    }

    /// Gives back what was reserved, but for the `count` bytes that were written.
    #[inline]
    fn settle(&mut self, fd: &Inner, count: usize) {
        let reserved = std::mem::take(&mut self.reserved) as usize;
        if let Some(start) = self.start.take_if(|_| reserved > 0).filter(|_| count < reserved) {
            fd.rewind(start + reserved as u64, reserved - count);
        }
    }

    /// Moves the file's position past what the attempt moved, if the kernel has not.
    #[inline]
    pub(super) fn note_moved(&mut self, common: &Common, outcome: Outcome) {
        common.fd.iter().for_each(|fd| self.settle(&fd.0, outcome.result.unwrap_or(0)));
        if let (Some(start), Some(fd), Ok(count)) = (self.start, &common.fd, outcome.result)
            && self.attempt != Attempt::Plain
        {
            fd.0.advance(start, count);
        }
    }

    /// Takes back a read at the file's position, if that can be done.
    pub(super) fn rewind(&self, common: &Common) -> bool {
        let (Some(start), Some(fd), Ok(count)) = (self.start, &common.fd, common.result) else {
            return false;
        };
        fd.0.rewind(start + count as u64, count)
    }

    /// Whether the file refused the way in which the call was made, so that it must be made again.
    #[inline]
    pub(super) fn must_retry(&mut self, common: &Common, outcome: Outcome) -> bool {
        match (self.attempt, outcome.result, &common.fd) {
            (Attempt::NoWait, Err(Errno::OPNOTSUPP), Some(fd)) => fd.0.refuses_nowait.set(true),
            (Attempt::FileInRing | Attempt::Polled, Err(Errno::AGAIN), _) => {
                self.attempt = Attempt::FileOnWorker
            }
            (Attempt::FileInRing, Ok(count), Some(fd)) => {
                let whole = fd.0.whole_reads.get().saturating_add(1);
                fd.0.whole_reads.set(if count == self.piece[1] { whole } else { 0 });
                return false;
            }
            (Attempt::NoWaitInRing, result, Some(fd)) if result != Ok(self.piece[1]) => {
                fd.0.whole_reads.set(0);
                self.attempt = Attempt::Plain;
            }
            (Attempt::Plain, Err(Errno::NOMEM), Some(fd))
                if !self.lacks_threads && fd.0.kind() == Kind::File =>
            {
                self.lacks_threads = true
            }
            _ => return false,
        }
        true
    }

    #[inline]
    pub(super) fn count(&self, common: &Common) -> io::Result<usize> {
        if self.attempt == Attempt::Polled && common.result == Err(Errno::OPNOTSUPP) {
            let why = "the device or its file system refuses polled I/O (IOPOLL); NVMe needs the nvme.poll_queues parameter";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        common.count()
    }
}

/// Carries a write on after a short count, as a blocking call would.
pub(super) struct Written {
    pub(super) so_far: usize,
    pub(super) whole: usize,
}

impl Written {
    #[inline]
    pub(super) fn of(whole: usize) -> Self {
        Self { so_far: 0, whole }
    }

    #[inline]
    pub(super) fn on_result(&mut self, common: &mut Common, outcome: Outcome) -> Progress {
        let count = outcome.result.unwrap_or(0);
        self.so_far = self.whole.min(self.so_far + count);
        if count > 0 && self.so_far < self.whole {
            return Progress::Again;
        }
        common.result = outcome.result;
        if let (Err(errno), Some(fd)) = (outcome.result, &common.fd) {
            common.result = Err(fd.cause_of(errno));
        }
        if self.so_far > 0 {
            common.keep_send_error();
            common.result = Ok(self.so_far);
        }
        Progress::Done
    }

    pub(super) fn is_whole(&self, common: &Common) -> bool {
        common.result == Ok(self.whole)
    }
}
