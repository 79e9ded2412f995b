//! How an operation describes itself to the engine, which knows none of them by name.
//!
//! The engine asks for a [`Plan`], carries it out, and gives the operation the [`Outcome`]; and so
//! on until the operation says that it is done.

use std::any::Any;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

use super::env::Env;
use super::facts::{Facts, Fallback};
use crate::clock::Nanos;
use crate::interest::Interest;
use crate::resource::descriptor::Descriptor;
use crate::sys::SysResult;
use crate::sys::call::{CallFlags, SystemCall};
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
    Inline(SystemCall, CallFlags),
    Thread(SystemCall),
    /// The pool opens a FIFO again and again while that gives `ENXIO`, and is free in between.
    ThreadUntilReader(SystemCall),
    Wait(Wait),
    WaitAtMost(Wait, Nanos),
    Sleep(Nanos),
    /// Do nothing until it is unparked.
    Park,
    /// Cancel the descriptor's other operations, and go on when the kernel has let go of it.
    Drain,
    Fail(Errno),
    /// Plan again: it may be on another descriptor now.
    Again,
    Done,
}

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
}

impl Common {
    pub(super) fn new(fd: Option<&Descriptor>) -> Self {
        Self { fd: fd.cloned(), result: Err(Errno::CANCELED), was_stopped: false }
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

    /// After a shutdown, a multishot request on a Unix listener or for datagrams would never end.
    #[inline]
    pub(super) fn input_is_shut(&self) -> bool {
        self.fd.as_ref().is_some_and(|fd| fd.0.input_shut.get())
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

/// # Safety
///
/// Whatever a plan points to must stay valid, and be left alone, until its outcome has been
/// taken in. The engine keeps the operation at one address for that long. After the errors
/// `ECANCELED`, `ETIMEDOUT` and `EBADF`, `on_result` must come to [`Progress::Done`].
pub unsafe trait OpImpl: Any {
    fn facts(&self) -> &'static Facts;
    fn common(&self) -> &Common;
    fn common_mut(&mut self) -> &mut Common;
    fn plan(&mut self, env: &mut Env<'_>) -> Plan;

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        self.common_mut().result = outcome.result;
        Progress::Done
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Free
    }

    fn second(&self) -> Option<&Descriptor> {
        None
    }

    /// Its queue on the second descriptor. On its own target, only [`OpQueue::Free`] will do.
    fn second_queue(&self) -> OpQueue {
        OpQueue::Free
    }

    /// What to wait for after `EAGAIN`, or `None` to take it as the result.
    fn blocked_on(&mut self) -> Option<Wait> {
        match self.queue() {
            OpQueue::Input => Some(Wait::READ),
            OpQueue::Output => Some(Wait::WRITE),
            OpQueue::Free => None,
        }
    }

    /// Whether it must run as the user who asked for it.
    fn needs_identity(&self) -> bool {
        self.facts().fallback == Fallback::Pool
    }

    /// The same, for the whole of a chain.
    fn any_step_needs_identity(&self) -> bool {
        self.needs_identity()
    }

    /// Whether it might use the pool although its facts say that the ring can run it.
    fn may_leave_ring(&self) -> bool {
        false
    }

    /// Whether a soft chain goes on after it.
    fn succeeded(&self) -> bool {
        self.common().result.is_ok()
    }

    /// Nobody wants the result: puts back what was taken from the descriptor.
    fn put_back(&mut self) {}

    /// Its result has not been taken, and the next operation in its queue goes on regardless.
    fn give_way(&mut self) {}

    /// Its memory has to be leaked, which need not keep its files open.
    fn release_descriptors(&mut self) {
        self.common_mut().fd = None;
    }

    /// Ends with `errno`, whatever it had achieved.
    fn force_error(&mut self, errno: Errno) {
        self.common_mut().result = Err(errno);
    }
}

/// The methods of [`OpImpl`] that only name fields.
macro_rules! op_fields {
    (|$this:ident| $facts:expr) => {
        fn facts(&self) -> &'static super::Facts {
            let $this = self;
            $facts
        }

        #[inline]
        fn common(&self) -> &super::op_impl::Common {
            &self.common
        }

        #[inline]
        fn common_mut(&mut self) -> &mut super::op_impl::Common {
            &mut self.common
        }
    };
    ($facts:ident) => {
        op_fields!(|_this| &$facts);
    };
}
pub(super) use op_fields;

/// Makes operations of types whose result is only success or failure.
macro_rules! without_output {
    ($($operation:ty),*) => {$(
        impl super::Operation for $operation {
            type Output = std::io::Result<()>;

            fn into_output(self) -> Self::Output {
                self.common.count().map(drop)
            }
        }
    )*};
}
pub(super) use without_output;

/// A path or name for the kernel. One with a NUL byte in it fails its operation with `EINVAL`.
pub(super) struct Name(Option<CString>);

impl Name {
    pub(super) fn new(name: impl AsRef<OsStr>) -> Self {
        Self(CString::new(name.as_ref().as_bytes()).ok())
    }

    pub(super) fn address(&self) -> Option<usize> {
        self.0.as_ref().map(|name| name.as_ptr().expose_provenance())
    }
}

/// The address of a [`Name`], or an early return from `plan`.
macro_rules! name_address {
    ($name:expr) => {
        match $name.address() {
            Some(address) => address,
            None => return super::op_impl::Plan::Fail(rustix::io::Errno::INVAL),
        }
    };
}
pub(super) use name_address;
