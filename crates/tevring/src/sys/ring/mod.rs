//! An io_uring instance, with a backlog in front of its submission queue.

mod abi;
mod queues;
mod refusal;
mod resources;
mod setup;
mod spares;

use std::cell::RefCell;
use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::io::Errno;
use rustix::io_uring::IoringRegisterOp::{self, RegisterEventfd, UnregisterRingFds};
use rustix::io_uring::{
    IoringCqFlags, IoringEnterFlags as Enter, IoringFeatureFlags, IoringRegisterFlags,
    IoringSetupFlags, IoringSqFlags, io_uring_getevents_arg, io_uring_params, io_uring_ptr,
    io_uring_rsrc_update,
};

pub(crate) use abi::{Cqe, Sqe};
pub(crate) use refusal::{can_start_a_thread, no_workers, switched_off};
pub(crate) use resources::BufferQueue;
pub(crate) use setup::LARGEST_RING;
pub use spares::spare_rings;

use super::epoll::EpollEvent;
use super::fork::{PrivateFd, Process};
use super::{SysResult, Timespec, pointer_or_null, syscall};
use crate::clock::{NEVER, Nanos};
use crate::config::{Feature, FeatureSet};
use crate::error::Result;
use queues::Queues;

/// The most events that one `EPOLL_WAIT` request returns.
pub(crate) const EPOLL_BATCH: usize = 256;

/// The `user_data` of requests whose completions mean nothing.
pub(crate) const IGNORED: u64 = 1 << 34;
/// Set in the `user_data` of operations, and in neither of the other two nor in a watch's.
pub(crate) const OPERATION: u64 = 1 << 33;
/// The `user_data` of the one wait on an epoll set.
pub(crate) const EPOLL_SET: u64 = 1 << 35;

/// With doubling sleeps between them, this many failures last a tenth of a second.
const MOST_SHORTAGES: u8 = 10;

/// Whether an enter that failed in this way may work later.
pub(crate) fn is_shortage(errno: Errno) -> bool {
    matches!(errno, Errno::AGAIN | Errno::BUSY | Errno::NOMEM)
}

/// What a wait holds out for. Once its patience is spent, one completion ends it.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub(crate) count: u32,
    pub(crate) patience_micros: u32,
}

/// What a ring was asked to be.
#[derive(Clone, Copy, Eq, PartialEq)]
struct Shape {
    flags: IoringSetupFlags,
    entries: u32,
    completions: u32,
}

/// What must be taken out of a ring before another context has it.
#[derive(Default)]
struct Registered {
    eventfd: bool,
    files: bool,
    buffers: bool,
    groups: Vec<u16>,
    identities: usize,
}

/// In a forked child a ring must not be used, only dropped.
pub(crate) struct Ring {
    queues: Queues,
    /// Every request waits here for the next enter, so a full ring only delays it.
    backlog: Vec<Sqe>,
    submitted: usize,
    /// The descriptor, or its registered index.
    target: RawFd,
    enter_flags: Enter,
    features: FeatureSet,
    opcodes: [u64; 4],
    has_submission_thread: bool,
    /// Enters in a row that failed for want of memory.
    shortages: u8,
    epoll_events: Option<NonNull<[EpollEvent; EPOLL_BATCH]>>,
    kernel_holds_epoll_events: bool,
    /// The flags that it was made with.
    made_with: IoringSetupFlags,
    kernel_offers: IoringFeatureFlags,
    /// What a later context must ask for to be given it. `None` if it is simply to be closed.
    shape: Option<Shape>,
    registered: RefCell<Registered>,
    process: Process,
    /// `None` once it goes by its registered index alone.
    fd: Option<PrivateFd>,
}

impl Ring {
    fn assemble(fd: PrivateFd, queues: Queues, params: &io_uring_params) -> Self {
        Self {
            queues,
            backlog: Vec::new(),
            submitted: 0,
            target: fd.as_raw_fd(),
            enter_flags: Enter::GETEVENTS,
            features: FeatureSet::default(),
            opcodes: [0; 4],
            has_submission_thread: false,
            shortages: 0,
            epoll_events: None,
            kernel_holds_epoll_events: false,
            made_with: params.flags,
            kernel_offers: params.features,
            shape: None,
            registered: RefCell::default(),
            process: Process::current(),
            fd: Some(fd),
        }
    }

    /// Whether the kernel announces a completion by interrupting whatever call the thread is in.
    pub(crate) fn interrupts_its_thread(&self) -> bool {
        !self.has(Feature::DeferTaskrun) && !self.has_submission_thread
    }

    /// Leaves it registered when this is dropped, so that it is torn down with the thread.
    fn stay_until_thread_ends(&mut self) {
        self.do_without(Feature::RegisteredRing);
    }

    #[inline]
    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(feature)
    }

    #[inline]
    pub(crate) fn supports(&self, opcode: u8) -> bool {
        self.opcodes[usize::from(opcode / 64)] & 1 << (opcode % 64) != 0
    }

    /// # Safety
    ///
    /// What the request points to must stay valid until its last completion.
    #[inline(always)]
    pub(crate) unsafe fn queue(&mut self, request: Sqe) {
        self.backlog.reserve(1);
        self.backlog.push(request);
    }

    pub(crate) fn queue_slot_close(&mut self, slot: u32) {
        self.backlog.push(Sqe::close_slot(slot, IGNORED));
    }

    pub(crate) fn do_without(&mut self, feature: Feature) {
        self.features.remove(feature);
    }

    #[inline]
    pub(crate) fn queue_poll(&mut self, fd: RawFd, mask: u32, user_data: u64) {
        self.backlog.push(Sqe::poll(fd, mask, user_data));
    }

    pub(crate) fn queue_cancel(&mut self, target: u64) {
        self.backlog.push(Sqe::cancel(target, IGNORED));
    }

    /// Queues an `EPOLL_WAIT` that completes as [`EPOLL_SET`], unless one is outstanding.
    pub(crate) fn queue_epoll_wait(&mut self, epoll: BorrowedFd<'_>, most: usize) {
        if std::mem::replace(&mut self.kernel_holds_epoll_events, true) {
            return;
        }
        let buffer = *self
            .epoll_events
            .get_or_insert_with(|| Box::leak(Box::new([EpollEvent::EMPTY; EPOLL_BATCH])).into());
        self.backlog.push(Sqe {
            opcode: abi::OP_EPOLL_WAIT,
            fd: epoll.as_raw_fd(),
            addr: buffer.as_ptr().expose_provenance() as u64,
            len: most.min(EPOLL_BATCH) as u32,
            user_data: EPOLL_SET,
            ..Sqe::default()
        });
    }

    /// The first `count` events that the completed `EPOLL_WAIT` returned.
    pub(crate) fn epoll_events(&self, count: usize) -> &[EpollEvent] {
        match self.epoll_events {
            Some(buffer) if !self.kernel_holds_epoll_events => {
                // SAFETY: the buffer is ours, and no request can write to it now.
                let events = unsafe { buffer.as_ref() };
                &events[..count.min(EPOLL_BATCH)]
            }
            _ => &[],
        }
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// The requests that the kernel has not seen.
    #[inline]
    pub(crate) fn unsent(&self) -> &[Sqe] {
        &self.backlog[self.submitted..]
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        self.queues.flags().contains(IoringSqFlags::CQ_OVERFLOW)
    }

    /// Keeps the kernel's side of the ring alive after this is dropped.
    pub(crate) fn leak(&mut self) {
        self.queues.leak();
    }

    /// Whether another enter would post more completions at once.
    #[inline]
    pub(crate) fn is_holding_completions(&self) -> bool {
        self.queues.flags().intersects(IoringSqFlags::TASKRUN | IoringSqFlags::CQ_OVERFLOW)
    }

    #[inline]
    pub(crate) fn next_completion(&mut self) -> Option<Cqe> {
        let cqe = self.queues.next_completion()?;
        if cqe.user_data == EPOLL_SET {
            self.kernel_holds_epoll_events = false;
        }
        Some(cqe)
    }

    /// Submits one ringful of the backlog and, if that is all of it, waits for a completion.
    #[inline(always)]
    pub(crate) fn enter(&mut self, timeout: Nanos) -> Result<()> {
        self.enter_for(None, timeout)
    }

    /// The same, but it may hold out for a `batch`, which needs [`Feature::MinTimeout`].
    #[inline(always)]
    pub(crate) fn enter_for(&mut self, batch: Option<Batch>, timeout: Nanos) -> Result<()> {
        let waiting = &self.backlog[self.submitted..];
        let entered = if self.has_submission_thread {
            self.feed_submission_thread(timeout)
        } else {
            let offered = self.queues.offer(waiting);
            let timeout = if offered as usize == waiting.len() { timeout } else { 0 };
            self.enter_once(offered, timeout, batch.filter(|_| timeout != 0), Enter::empty())
                .map(|taken| self.submitted += taken.min(offered as usize))
        };
        match entered {
            Ok(()) => self.shortages = 0,
            Err(Errno::TIME | Errno::INTR) => {}
            // Older kernels want room in the completion queue first.
            Err(Errno::BUSY | Errno::AGAIN) if self.queues.has_completions() => {}
            Err(errno) => self.wait_out(errno)?,
        }
        if self.submitted == self.backlog.len() {
            self.backlog.clear();
            self.submitted = 0;
        }
        Ok(())
    }

    /// Sleeps for a moment if the kernel is short of memory, unless that has gone on too long.
    #[cold]
    fn wait_out(&mut self, errno: Errno) -> Result<()> {
        if !is_shortage(errno) || self.shortages == MOST_SHORTAGES {
            self.shortages = 0;
            return Err(refusal::of("io_uring_enter", errno));
        }
        std::thread::sleep(Duration::from_micros(100 << self.shortages));
        self.shortages += 1;
        Ok(())
    }

    #[inline(never)]
    fn feed_submission_thread(&mut self, timeout: Nanos) -> SysResult<()> {
        let appended = self.queues.append(&self.backlog[self.submitted..]);
        self.submitted += appended;
        let asleep = appended > 0 && self.queues.flags().contains(IoringSqFlags::NEED_WAKEUP);
        let wake = if asleep { Enter::SQ_WAKEUP } else { Enter::empty() };
        if self.submitted < self.backlog.len() {
            self.enter_once(0, 0, None, Enter::SQ_WAKEUP | Enter::SQ_WAIT)?;
        } else if asleep || timeout != 0 || self.is_holding_completions() {
            self.enter_once(0, timeout, None, wake)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn enter_once(
        &self,
        count: u32,
        timeout: Nanos,
        batch: Option<Batch>,
        extra_flags: Enter,
    ) -> SysResult<usize> {
        let timespec = Timespec::from_timeout(timeout);
        let args = io_uring_getevents_arg {
            ts: io_uring_ptr::new(pointer_or_null(&timespec).cast_mut().cast()),
            min_wait_usec: batch.map_or(0, |batch| batch.patience_micros),
            ..Default::default()
        };
        let (flags, args, size) = match timeout {
            0 | NEVER if batch.is_none() => (self.enter_flags, ptr::null(), 0),
            _ => (self.enter_flags | Enter::EXT_ARG, &raw const args, size_of_val(&args)),
        };
        let wanted = batch.map_or(usize::from(timeout != 0), |batch| batch.count as usize);
        // SAFETY: the arguments outlive the call, and whatever the requests point to outlives them.
        unsafe {
            syscall(
                libc::SYS_io_uring_enter,
                [
                    self.target as usize,
                    count as usize,
                    wanted,
                    (flags | extra_flags).bits() as usize,
                    args.expose_provenance(),
                    size,
                ],
            )
        }
    }

    /// Makes `counter`, an eventfd, readable whenever there are completions to fetch.
    pub(crate) fn register_cq_eventfd(&self, counter: impl AsFd) -> Result<()> {
        let mut fd = counter.as_fd().as_raw_fd();
        // SAFETY: the argument is one descriptor number.
        let registered = unsafe { self.register(RegisterEventfd, (&raw mut fd).cast(), 1) };
        registered.map_err(|errno| refusal::of("io_uring_register", errno))?;
        self.registered.borrow_mut().eventfd = true;
        Ok(())
    }

    /// Spares the signals while nobody waits, and returns whether it could.
    ///
    /// Unmuting must not miss one. That needs the kernel to set its flag before it reads ours, in
    /// an order that only this architecture keeps for it.
    pub(crate) fn mute_cq_eventfd(&self) -> bool {
        let can = cfg!(target_arch = "x86_64")
            && self.has(Feature::DeferTaskrun)
            && self.has(Feature::TaskrunFlag);
        if can {
            self.queues.set_cq_flags(IoringCqFlags::EVENTFD_DISABLED, Ordering::Relaxed);
        }
        can
    }

    /// Returns whether there are completions to fetch, which may not have signalled.
    pub(crate) fn unmute_cq_eventfd(&self) -> bool {
        self.queues.set_cq_flags(IoringCqFlags::empty(), Ordering::SeqCst);
        self.is_holding_completions() || self.queues.has_completions()
    }

    /// # Safety
    ///
    /// `argument` and `count` must be what `opcode` expects.
    unsafe fn register(
        &self,
        opcode: IoringRegisterOp,
        argument: *mut c_void,
        count: u32,
    ) -> SysResult<u32> {
        let (target, flags) = match &self.fd {
            Some(fd) => (fd.as_raw_fd(), IoringRegisterFlags::empty()),
            None => (self.target, IoringRegisterFlags::USE_REGISTERED_RING),
        };
        let opcode = (opcode as u32 | flags.bits()) as usize;
        let arguments =
            [target as usize, opcode, argument.expose_provenance(), count as usize, 0, 0];
        // SAFETY: the caller vouches for the argument.
        unsafe { syscall(libc::SYS_io_uring_register, arguments) }.map(|result| result as u32)
    }

    /// Teardown is asynchronous, so a buffer that the kernel still holds has to leak.
    fn free_epoll_events(&mut self) {
        let is_unsent = self.unsent().iter().any(|request| request.user_data == EPOLL_SET);
        let is_held = self.process.is_current() && self.kernel_holds_epoll_events && !is_unsent;
        if let Some(buffer) = self.epoll_events.take().filter(|_| !is_held) {
            // SAFETY: it came from a box, and no request of this process refers to it.
            drop(unsafe { Box::from_raw(buffer.as_ptr()) });
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if self.process.is_current() && self.has(Feature::RegisteredRing) {
            let mut update = io_uring_rsrc_update::default();
            update.offset = self.target as u32;
            // SAFETY: the argument is one update record.
            let _ = unsafe { self.register(UnregisterRingFds, (&raw mut update).cast(), 1) };
        }
        self.free_epoll_events();
    }
}
