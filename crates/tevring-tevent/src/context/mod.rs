//! Contexts: making, resetting and freeing them.

pub(crate) mod run;
pub(crate) mod trace;
mod waiting;
pub(crate) mod wrapper;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::rc::Rc;

use tevring::engine::Engine;

use crate::backends::settings::Flavour;
use crate::backends::{Ops, tevent_find_ops_byname};
use crate::diagnostics::{Logger, abort_with};
use crate::event::{self, Event};
use crate::native::passing::close_unlocked_spares;
use crate::process::fail;
use crate::talloc::{self, Object, Parent};
use crate::threads::Mail;
use run::Nesting;
use trace::Tracers;
use waiting::Waiting;
use wrapper::Wrapper;

/// `struct tevent_context`: a main context, or a wrapper round one.
pub(crate) struct Context {
    pub(crate) scope: Scope,
}

impl Object for Context {
    const NAME: &CStr = c"struct tevent_context";
}

/// The state behind a main context. It is counted, so that a handler may free the context.
pub(crate) struct Core {
    pub(crate) engine: Engine<*const Event>,
    /// Null once the context has been freed.
    pub(crate) ev: Cell<*mut Context>,
    pub(crate) ops: &'static Ops,
    pub(crate) logger: Logger,
    pub(crate) tracers: Tracers,
    pub(crate) mail: RefCell<Option<Rc<Mail>>>,
    pub(crate) signal_events: Cell<usize>,
    /// The thread on which this context last served signals, and the count of deliveries then.
    pub(crate) signals_seen: Cell<Option<(libc::pthread_t, u64)>>,
    flavour: Cell<Flavour>,
    waiting: Waiting,
    nesting: Nesting,
    wrappers: Cell<usize>,
}

impl Core {
    /// Detaches every event and threaded context, and closes the kernel objects.
    fn reset(&self) {
        self.wake();
        if let Some(mail) = self.mail.take() {
            mail.close();
        }
        event::detach_all(self);
        close_unlocked_spares();
        self.nesting.reset();
    }
}

/// The context through which an event was added.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) core: Rc<Core>,
    pub(crate) wrapper: Option<Rc<Wrapper>>,
}

/// Lets a request keep a context that may be freed first.
pub(crate) type Anchor = Scope;

impl Scope {
    pub(crate) unsafe fn new(ev: *mut Context) -> Self {
        // SAFETY: the caller vouches that the context is live.
        unsafe { &*ev }.scope.clone()
    }

    /// The context, or null if it has been freed.
    fn get(&self) -> *mut Context {
        match &self.wrapper {
            Some(wrapper) => wrapper.ev(),
            None => self.core.ev.get(),
        }
    }

    pub(crate) fn is_freed(&self) -> bool {
        self.get().is_null()
    }

    /// The context, or null if it or its main context has been freed.
    pub(crate) fn usable(&self) -> *mut Context {
        if self.core.ev.get().is_null() { ptr::null_mut() } else { self.get() }
    }

    /// The main context, unless it or the wrapper has been freed.
    pub(crate) fn main(&self) -> Option<*mut Context> {
        Some(self.core.ev.get()).filter(|ev| !ev.is_null() && !self.is_freed())
    }
}

impl Context {
    /// The core, for a `function` that a wrapper does not support.
    pub(crate) fn main_only(&self, function: &str) -> Option<&Core> {
        if self.scope.wrapper.is_none() {
            return Some(&self.scope.core);
        }
        // SAFETY: the pointer is null or live.
        unsafe { abort_with(self.scope.core.ev.get(), &format!("{function}() on wrapper")) };
        None
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_context_init(parent: Parent) -> *mut Context {
    // SAFETY: the C contract.
    unsafe { tevent_context_init_byname(parent, ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_context_init_byname(
    parent: Parent,
    name: *const c_char,
) -> *mut Context {
    // SAFETY: the C contract.
    unsafe { tevent_context_init_ops(parent, tevent_find_ops_byname(name), ptr::null_mut()) }
}

/// The last argument is for back ends that reach into the context, which only tevent's own can.
#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_context_init_ops(
    parent: Parent,
    ops: Option<&'static Ops>,
    _: *mut c_void,
) -> *mut Context {
    let flavour = Flavour::default();
    let config = flavour.config();
    let waiting = Waiting::new(config.backend);
    let (Some(ops), Ok(engine)) = (ops, Engine::new(config)) else {
        return ptr::null_mut();
    };
    let core = Rc::new(Core {
        engine,
        ev: Cell::new(ptr::null_mut()),
        ops,
        logger: Logger::default(),
        tracers: Tracers::default(),
        mail: RefCell::new(None),
        signal_events: Cell::new(0),
        signals_seen: Cell::new(None),
        flavour: Cell::new(flavour),
        waiting,
        nesting: Nesting::default(),
        wrappers: Cell::new(0),
    });
    // SAFETY: the C contract, and the context is checked for null before use.
    unsafe {
        let ev =
            talloc::new(parent, Context { scope: Scope { core: core.clone(), wrapper: None } });
        if ev.is_null() {
            return ev;
        }
        core.ev.set(ev);
        talloc::set_destructor(ev, Some(destroy));
        if (ops.context_init)(ev) != 0 {
            talloc::free(ev);
            return ptr::null_mut();
        }
        ev
    }
}

unsafe extern "C" fn destroy(ev: *mut Context) -> c_int {
    // SAFETY: talloc calls this once, with the context still whole, and then frees it.
    unsafe {
        let core = &(*ev).scope.core;
        let quieten = || {
            core.reset();
            core.tracers.clear();
            core.logger.silence();
        };
        quieten();
        // talloc would free them after the state is gone, and their destructors may use the context.
        talloc::talloc_free_children(ev.cast());
        quieten();
        core.ev.set(ptr::null_mut());
        ev.drop_in_place();
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_re_initialise(ev: *mut Context) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        if (*ev).main_only("tevent_re_initialise").is_none() {
            return fail(libc::ENOSYS, -1);
        }
        // Resetting runs callbacks, which may free the context.
        let core = (*ev).scope.core.clone();
        core.reset();
        if core.ev.get().is_null() { fail(libc::EINVAL, -1) } else { (core.ops.context_init)(ev) }
    }
}
