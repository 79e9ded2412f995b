//! Operations of the user's own.

use std::any::Any;
use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rustix::io::Errno;

use super::env::Env;
use super::op_impl::{OpImpl, op_fields};
use super::plan::{Common, OpQueue, Plan, Wait};
use super::{Facts, Fallback, Operation, SystemCall};
use crate::interest::Interest;
use crate::resource::descriptor::Descriptor;
use crate::sys::ring::Sqe;

/// The fields of an `io_uring_sqe` that are an operation's to set. The context sets the rest.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RingRequest {
    /// An `IORING_OP_*` number.
    pub opcode: u8,
    /// `ioprio`, which some opcodes use for flags.
    pub ioprio: u16,
    /// `off`, or `addr2`.
    pub off: u64,
    /// `addr`.
    pub addr: u64,
    /// `len`.
    pub len: u32,
    /// The opcode's own flags: `rw_flags`, `msg_flags` and so on.
    pub op_flags: u32,
    /// `addr3`.
    pub addr3: u64,
}

impl RingRequest {
    /// A request with this opcode, and zero in every other field.
    pub fn new(opcode: u8) -> Self {
        Self { opcode, ..Self::default() }
    }
}

/// An operation that the library does not have. Run it as a [`Custom`].
///
/// It describes one call twice, for the ring and as a system call, and the context picks. It is
/// `Send` so that its methods, which run inside the loop, hold no handle to the context.
///
/// A panic in the making of a form ends the operation, and goes on in place of its handler. One in
/// `dispose` or the destructor, when nobody waits for the result, stops there.
///
/// ```
/// use std::{io, os::fd::RawFd};
/// use tevring::op::{Custom, Definition, RingRequest, SystemCall};
///
/// struct Truncate(u64);
///
/// // SAFETY: neither form points to any memory.
/// unsafe impl Definition for Truncate {
///     type Output = io::Result<()>;
///
///     fn ring_request(&mut self) -> Option<RingRequest> {
///         let mut request = RingRequest::new(55); // IORING_OP_FTRUNCATE
///         request.off = self.0;
///         Some(request)
///     }
///
///     fn system_call(&mut self, fd: RawFd) -> SystemCall {
///         SystemCall::new(libc::SYS_ftruncate, [fd as usize, self.0 as usize])
///     }
///
///     fn finish(self, result: io::Result<usize>) -> Self::Output {
///         result.map(drop)
///     }
/// }
///
/// let path = std::env::temp_dir().join(format!("truncate-{}", std::process::id()));
/// let ctx = tevring::Context::new()?;
/// let file = ctx.descriptor(std::fs::File::create(&path)?);
/// ctx.submit(Custom::new(Truncate(100)).on(&file), |_, result| result.unwrap()).detach();
/// ctx.run()?;
/// assert_eq!(std::fs::metadata(&path)?.len(), 100);
/// # std::fs::remove_file(path)?;
/// # Ok::<(), io::Error>(())
/// ```
///
/// # Safety
///
/// Both forms must be sound to run, on any thread, and give exactly one completion. Memory that
/// they point to must be in the value or owned by it. Either form may be asked for more than once,
/// and only the latest is run. The value does not move, and none of its methods is called, from the
/// making of that form until its result is in.
pub unsafe trait Definition: Send + 'static {
    /// What its handler is given.
    type Output;

    /// The ring form, or `None` if there is none. It is used if the kernel lists the opcode.
    fn ring_request(&mut self) -> Option<RingRequest>;

    /// The plain form. `fd` is the descriptor, or `AT_FDCWD` if the operation has none.
    fn system_call(&mut self, fd: RawFd) -> SystemCall;

    /// With [`Interest::NONE`], the default, the plain form runs on a worker thread as the user
    /// who asked.
    ///
    /// With `READ` or `WRITE` it runs on the loop's thread, in order with the descriptor's other
    /// reads or writes. It must not block; after `EAGAIN` it is tried again on that readiness.
    fn waits_for(&self) -> Interest {
        Interest::NONE
    }

    /// Makes the output from the call's result.
    fn finish(self, result: io::Result<usize>) -> Self::Output;

    /// Releases a result that nobody wants, such as a new descriptor.
    fn dispose(&mut self, result: usize) {
        let _ = result;
    }
}

const CUSTOM: Facts = Facts::without_opcode("Custom", Fallback::Pool);
/// There is no telling what it does, but one on no descriptor need not hold up every call by name.
const CUSTOM_ON_FILE: Facts = CUSTOM.changing_files();
const CUSTOM_WHEN_READY: Facts = Facts::without_opcode("Custom", Fallback::Readiness);

/// The user's value, whose panics must not unwind through a half-changed engine.
struct PanicGuard<D> {
    /// Taken only to make the output.
    definition: Option<D>,
    panic: Option<Box<dyn Any + Send>>,
}

impl<D> PanicGuard<D> {
    /// `None` if `work` panics.
    fn with<T>(&mut self, work: impl FnOnce(&mut D) -> T) -> Option<T> {
        let definition = self.definition.as_mut()?;
        catch_unwind(AssertUnwindSafe(|| work(definition)))
            .map_err(|panic| self.panic = Some(panic))
            .ok()
    }

    fn into_inner(mut self) -> D {
        if let Some(panic) = self.panic.take() {
            resume_unwind(panic);
        }
        self.definition.take().expect("only this takes the definition")
    }
}

impl<D> Drop for PanicGuard<D> {
    fn drop(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.definition.take())));
    }
}

/// Runs a [`Definition`].
pub struct Custom<D> {
    common: Common,
    interest: Interest,
    definition: PanicGuard<D>,
}

impl<D: Definition> Custom<D> {
    /// An operation on no descriptor.
    pub fn new(definition: D) -> Self {
        Self {
            common: Common::new(None),
            interest: definition.waits_for(),
            definition: PanicGuard { definition: Some(definition), panic: None },
        }
    }

    /// Runs it on `fd`. A direct descriptor needs the ring form; without that it gives `EBADF`.
    pub fn on(mut self, fd: &Descriptor) -> Self {
        self.common = Common::on(fd);
        self
    }
}

// SAFETY: the definition promises the same.
unsafe impl<D: Definition> OpImpl for Custom<D> {
    op_fields!(|this| match this.common.fd {
        _ if !this.interest.is_empty() => &CUSTOM_WHEN_READY,
        Some(_) => &CUSTOM_ON_FILE,
        None => &CUSTOM,
    });

    fn plan(&mut self, env: &mut Env<'_>) -> Plan {
        let Some(request) = self.definition.with(D::ring_request) else {
            return Plan::Fail(Errno::CANCELED);
        };
        if request.is_none() && self.common.fd.as_ref().is_some_and(Descriptor::is_direct) {
            return Plan::Fail(Errno::BADF);
        }
        let in_ring = request.and_then(|request| {
            let RingRequest { opcode, ioprio, off, addr, len, op_flags, addr3 } = request;
            let request = Sqe { ioprio, off, addr, len, op_flags, addr3, ..Sqe::default() };
            env.in_ring(&Facts { ring: Some((opcode, "")), ..CUSTOM }, &self.common, request)
        });
        in_ring.map(Plan::Ring).unwrap_or_else(|| {
            let fd = self.common.raw() as RawFd;
            match self.definition.with(|definition| definition.system_call(fd)) {
                None => Plan::Fail(Errno::CANCELED),
                Some(call) if self.interest.is_empty() => Plan::Thread(call),
                Some(call) => Plan::Inline(call),
            }
        })
    }

    fn queue(&self) -> OpQueue {
        match self.interest {
            Interest::READ => OpQueue::Input,
            Interest::WRITE => OpQueue::Output,
            _ => OpQueue::Free,
        }
    }

    fn blocked_on(&mut self) -> Option<Wait> {
        (!self.interest.is_empty()).then_some(Wait { interest: self.interest, on_second: false })
    }

    fn needs_identity(&self) -> bool {
        self.interest.is_empty()
    }

    fn may_leave_ring(&self) -> bool {
        true
    }

    fn put_back(&mut self) {
        if let Ok(result) = self.common.result {
            self.definition.with(|definition| definition.dispose(result));
        }
    }
}

impl<D: Definition> Operation for Custom<D> {
    type Output = D::Output;

    fn into_output(self) -> D::Output {
        self.definition.into_inner().finish(self.common.count())
    }
}
