//! The event that carries one of the engine's operations. Wrappers and trace callbacks know only
//! tevent's four kinds, so to them it is an immediate.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::rc::{Rc, Weak};

use tevring::Shot;
use tevring::engine::{Engine, Finished, Host, Token};
use tevring::op::Multishot;

use super::common;
use crate::context::wrapper::HandlerArgs;
use crate::support::talloc::{self, Object, Parent};
use crate::types::{Call, Core, Event, Immediate, Scope};

/// Why a handler runs.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    /// [`Operation::claim`] has an item.
    Item,
    End,
}

pub(crate) type Handler = unsafe fn(*mut c_void, Progress);

#[repr(C)]
pub(crate) struct Operation {
    immediate: Immediate,
    handler: Handler,
    /// Items that the handler has heard of. They stay in the engine, which can still put them back.
    unclaimed: Cell<u32>,
}

impl Object for Operation {
    const NAME: &CStr = Immediate::NAME;
}

/// How the engine's resources find their way back to `core`.
pub(crate) fn host(core: &Rc<Core>) -> impl FnOnce() -> Weak<dyn Host> {
    || Rc::downgrade(core) as _
}

impl Operation {
    /// A child of `data`, which is what the handler is given. Null if memory is short.
    pub(crate) unsafe fn new(data: Parent, handler: Handler, name: *const c_char) -> *mut Self {
        let immediate = Immediate::new(Call { data: data.cast_mut(), name, location: name });
        let operation = Self { immediate, handler, unclaimed: Cell::new(0) };
        // SAFETY: the caller vouches for the parent, and the object is checked for null.
        unsafe {
            let operation = talloc::new(data, operation);
            if !operation.is_null() {
                talloc::set_destructor(operation, Some(destroy));
            }
            operation
        }
    }

    fn event(&self) -> &Event {
        &self.immediate.event
    }

    /// `token` is that of an operation whose payload is this event.
    pub(crate) fn attach(&self, scope: &Scope, token: Token) {
        scope.core.wake();
        self.event().attach(scope, Some(token));
    }

    fn with_engine<T>(&self, work: impl FnOnce(&Engine<*const Event>, Token) -> T) -> Option<T> {
        let (core, token) = (self.event().core()?, self.event().token.get()?);
        let answer = work(&core.engine, token);
        core.wake();
        Some(answer)
    }

    /// Asks it to end soon. False if it has been detached.
    pub(crate) fn cancel(&self) -> bool {
        self.with_engine(Engine::cancel_operation).is_some()
    }

    /// Cancels it, and waits until the kernel has let go of its socket.
    pub(crate) fn cancel_and_wait(&self) {
        self.cancel();
        self.with_engine(|engine, _| engine.flush_releases(true));
    }

    /// Takes the operation out of the engine, if it has ended.
    pub(crate) fn finish(&self) -> Option<Finished> {
        self.with_engine(Engine::finish_operation)?.map(|(_, finished)| finished)
    }

    /// The error with which it has ended.
    pub(crate) fn error(&self) -> Option<c_int> {
        self.with_engine(Engine::operation_error)?
    }

    /// Takes the next item that the handler has heard of.
    pub(crate) fn claim<M: Multishot>(&self) -> Option<Shot<M::Item>> {
        self.unclaimed.set(self.unclaimed.get().checked_sub(1)?);
        self.with_engine(|engine, token| {
            if self.unclaimed.get() == 0 {
                engine.pause_operation(token, false);
            }
            engine.take_shot::<M>(token)
        })?
    }

    /// Keeps items from piling up while nobody claims them. One that is being stopped goes on.
    fn pause_if_unclaimed(&self) {
        if self.unclaimed.get() > 0 {
            self.with_engine(|engine, token| engine.pause_operation(token, true));
        }
    }

    /// Lets go of the operation. What it took and did not hand over goes back to its descriptor.
    pub(crate) fn abandon(&self) {
        if let Some(core) = self.event().core() {
            self.event().detach();
            // The loop may never wait again, and the kernel would go on accepting.
            core.flush_releases();
        }
    }
}

unsafe extern "C" fn destroy(operation: *mut Operation) -> c_int {
    // SAFETY: talloc calls this with the event still whole.
    unsafe {
        (*operation).abandon();
        // The program knows nothing of it, so it must not linger among the program's objects.
        if (*operation).event().busy.get() > 0 {
            talloc::steal(ptr::null(), operation);
        }
        (*operation).event().release("tevent_immediate")
    }
}

#[inline(never)]
pub(super) unsafe fn report(this: *const Operation, core: &Core, progress: Progress) {
    // SAFETY: the caller vouches for the event, which `run` keeps allocated. While it is attached,
    // its parent, which is the handler's data, is live.
    unsafe {
        let operation = &*this;
        if let Progress::Item = progress {
            // An earlier one is unclaimed only if its handler is running this pass.
            operation.pause_if_unclaimed();
            operation.unclaimed.set(operation.unclaimed.get() + 1);
        }
        let handler = |_, data| (operation.handler)(data, progress);
        let finish = || {
            match progress {
                Progress::Item => operation.pause_if_unclaimed(),
                Progress::End => operation.abandon(),
            }
            false
        };
        common::run(this.cast(), core, HandlerArgs::Immediate, handler, finish);
    }
}
