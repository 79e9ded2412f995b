//! How an operation describes itself to the engine, which knows none of them by name.
//!
//! The engine asks for a [`Plan`], carries it out, and gives the operation the [`Outcome`]; and so
//! on until the operation says that it is done.

use std::any::Any;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use rustix::io::Errno;

use super::env::Env;
use super::facts::{Facts, Fallback};
use super::plan::{Common, OpQueue, Outcome, Plan, Progress, Wait};
use crate::resource::ReleaseQueue;
use crate::resource::descriptor::Descriptor;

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

    /// Ends it on the caller's thread, before it is submitted, if that cannot wait. `may_use` says
    /// whether a descriptor, or with `None` a name, may be used now, and gives the context's queue.
    #[inline(always)]
    fn end_at_once(&mut self, _may_use: MayUse) -> bool {
        false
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

    /// Whether it might use a worker thread although its facts say that the ring can run it.
    fn may_leave_ring(&self) -> bool {
        false
    }

    /// The result with which its next call on a worker thread would be its last, and a success.
    /// One that has such a result may be planned before its turn, and again.
    fn expected_result(&self) -> Option<usize> {
        None
    }

    /// Shows `visit` the present link of a chain and those after it, for as long as it returns
    /// true. Returns whether it always did.
    fn visit_links(&mut self, visit: &mut dyn FnMut(&mut dyn OpImpl) -> bool) -> bool;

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

pub(crate) type MayUse = fn(Option<&Descriptor>) -> Option<Rc<ReleaseQueue>>;

/// The methods of [`OpImpl`] that only name fields.
macro_rules! op_fields {
    (|$this:ident| $facts:expr) => {
        fn facts(&self) -> &'static super::Facts {
            let $this = self;
            $facts
        }

        #[inline]
        fn common(&self) -> &super::plan::Common {
            &self.common
        }

        #[inline]
        fn common_mut(&mut self) -> &mut super::plan::Common {
            &mut self.common
        }

        fn visit_links(&mut self, visit: &mut dyn FnMut(&mut dyn OpImpl) -> bool) -> bool {
            visit(self)
        }
    };
    ($facts:ident) => {
        op_fields!(|_this| &$facts);
    };
}
pub(super) use op_fields;

/// A path or name for the kernel. One with a NUL byte in it fails its operation with `EINVAL`.
pub(super) struct Name(Option<CString>);

impl Name {
    pub(super) fn new(name: impl AsRef<OsStr>) -> Self {
        Self(CString::new(name.as_ref().as_bytes()).ok())
    }

    pub(super) fn as_c_str(&self) -> Option<&std::ffi::CStr> {
        self.0.as_deref()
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
            None => return super::plan::Plan::Fail(rustix::io::Errno::INVAL),
        }
    };
}
pub(super) use name_address;
