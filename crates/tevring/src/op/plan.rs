//! The steps that an operation asks the engine for, and what every operation holds.

use std::io;

use rustix::io::Errno;

use crate::clock::Nanos;
use crate::interest::Interest;
use crate::resource::descriptor::{Descriptor, Kind};
use crate::sys::SysResult;
use crate::sys::call::SystemCall;
use crate::sys::ring::Sqe;

/// The queue that an operation joins on its descriptor.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum OpQueue {
    /// One at a time, so that what an abandoned one took can be put back in order.
    Input,
    /// One at a time, so that bytes keep their order.
    Output,
    /// No waiting for others.
    Free,
}

/// Readiness to wait for.
#[derive(Clone, Copy)]
pub struct Wait {
    pub(crate) interest: Interest,
    pub(crate) on_second: bool,
}

impl Wait {
    pub(crate) const READ: Self = Self { interest: Interest::READ, on_second: false };
    pub(crate) const SHUT: Self = Self { interest: Interest::ERROR, on_second: false };
    pub(crate) const WRITE: Self = Self { interest: Interest::WRITE, on_second: false };
}

/// An operation's next step.
pub enum Plan {
    Ring(Sqe),
    /// A multishot request that the kernel would not end when its socket is shut down.
    RingUntilShut(Sqe),
    /// For the `IOPOLL` ring.
    Polled(Sqe),
    Inline(SystemCall),
    Thread(SystemCall),
    /// Several calls, in one trip to a worker thread.
    Function(Function),
    /// A worker thread opens a FIFO until that stops giving `ENXIO`, and is free in between.
    ThreadUntilReader(SystemCall),
    Wait(Wait),
    WaitAtMost(Wait, Nanos),
    Sleep(Nanos),
    /// Do nothing until it is unparked.
    Park,
    /// Cancel the descriptor's other operations, and go on when the kernel has let go of it.
    Drain,
    /// It has made the call itself.
    Succeed(usize),
    Fail(Errno),
    /// Plan again: it may be on another descriptor now.
    Again,
    Done,
}

/// A function, and the address that it is given.
#[derive(Clone, Copy)]
pub struct Function(pub(crate) unsafe fn(usize) -> SysResult<usize>, pub(crate) usize);

/// What came of a step.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub(crate) result: SysResult<usize>,
    /// The completion's flags, if the ring made it.
    pub(crate) flags: u32,
}

impl From<SysResult<usize>> for Outcome {
    #[inline]
    fn from(result: SysResult<usize>) -> Self {
        Self { result, flags: 0 }
    }
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Progress {
    Done,
    Again,
    /// Take a multishot request back from the kernel, and then plan again.
    Interrupt,
}

/// What every operation holds.
pub struct Common {
    pub(crate) fd: Option<Descriptor>,
    pub(crate) result: SysResult<usize>,
    /// Its error is a cancel's or a deadline's, and not the descriptor's.
    pub(crate) was_stopped: bool,
    /// Its count of 0 is the end of a datagram socket's input, and not an empty datagram.
    pub(crate) is_end: bool,
}

impl Common {
    pub(super) fn new(fd: Option<&Descriptor>) -> Self {
        Self { fd: fd.cloned(), result: Err(Errno::CANCELED), was_stopped: false, is_end: false }
    }

    #[inline]
    pub(super) fn on(fd: &Descriptor) -> Self {
        Self::new(Some(fd))
    }

    /// The descriptor as a system call's argument. With none, paths start at the working directory.
    #[inline]
    pub(super) fn raw(&self) -> usize {
        self.fd.as_ref().map_or(libc::AT_FDCWD, |fd| fd.0.raw()) as usize
    }

    #[inline]
    pub(super) fn kind(&self) -> Option<Kind> {
        self.fd.as_ref().map(|fd| fd.0.kind())
    }

    /// Whether a plain call can use the descriptor.
    #[inline]
    pub(super) fn has_number(&self) -> bool {
        self.raw() as i32 >= 0
    }

    /// After a shutdown, a multishot request on a Unix listener or for datagrams would never end.
    #[inline]
    pub(super) fn input_is_shut(&self) -> bool {
        self.fd.as_ref().is_some_and(|fd| fd.0.input_shut.get())
    }

    /// After a shutdown, the ring may give 0 both for an empty datagram and for the end. A call that
    /// cannot block gives `EAGAIN` for the end.
    #[inline]
    pub(super) fn has_shut_datagrams(&self) -> bool {
        self.input_is_shut() && self.kind() == Some(Kind::Datagrams)
    }

    /// Whether a count of 0 was a message, rather than the end, which the kernel will give again.
    pub(super) fn was_empty_message(&self) -> bool {
        self.fd.as_ref().is_some_and(|fd| match fd.0.kind() {
            Kind::Datagrams => !self.is_end,
            Kind::Packets => !fd.0.is_drained(),
            _ => false,
        })
    }

    /// Notes what a 0 meant, if it came from a ring request that the kernel may have let block.
    #[cold]
    pub(crate) fn note_blocking_zero(&mut self) {
        let socket = self.fd.as_ref().filter(|fd| fd.0.kind() == Kind::Datagrams);
        self.is_end |= socket.is_some_and(|fd| fd.0.is_drained());
    }

    /// The descriptor, if it is a socket. The kernel is left to refuse any other.
    #[inline]
    pub(super) fn socket(&self) -> Option<&Descriptor> {
        self.fd.as_ref().filter(|fd| fd.0.kind().is_socket())
    }

    /// The descriptor and the error that it gave, for an operation whose result nobody wants.
    pub(super) fn unreported_error(&self) -> Option<(&Descriptor, Errno)> {
        self.fd.as_ref().zip(self.result.err()).filter(|_| !self.was_stopped)
    }

    /// Keeps the error of a write that will not report it, for the next call.
    #[inline]
    pub(super) fn keep_send_error(&self) {
        self.unreported_error().map(|(fd, errno)| fd.keep_send_error(errno));
    }

    /// The same for a read.
    pub(super) fn keep_receive_error(&self) {
        self.unreported_error().map(|(fd, errno)| fd.keep_receive_error(errno));
    }

    /// A read's result, given what the descriptor has [kept](Descriptor::unless_broken).
    #[inline]
    pub(super) fn unless_broken(&self, result: SysResult<usize>) -> SysResult<usize> {
        self.fd.as_ref().map_or(result, |fd| fd.unless_broken(result))
    }

    #[inline]
    pub(super) fn count(&self) -> io::Result<usize> {
        self.result.map_err(io::Error::from)
    }
}

/// Waits that grow from a millisecond to a quarter of a second, for shortages that no event ends.
#[derive(Default)]
pub(super) struct Backoff {
    next: Nanos,
    due: bool,
}

impl Backoff {
    pub(super) fn failed(&mut self) {
        (self.next, self.due) = ((self.next * 2).clamp(1_000_000, 250_000_000), true);
    }

    pub(super) fn sleep(&mut self) -> Option<Plan> {
        std::mem::take(&mut self.due).then_some(Plan::Sleep(self.next))
    }
}

pub(super) const MILLISECOND: Nanos = 1_000_000;

/// How long to sleep after this many `EAGAIN`s in a row, if the file still polls as ready.
#[inline]
pub(crate) fn pause_after(blockings: u8) -> Option<Nanos> {
    const INNOCENT: u8 = 4;
    blockings.checked_sub(INNOCENT).map(|doublings| MILLISECOND << doublings.min(7))
}
