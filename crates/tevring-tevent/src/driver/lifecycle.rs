//! Making, resetting and freeing contexts and wrappers.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::rc::Rc;

use tevring::engine::Engine;

use super::backends::tevent_find_ops_byname;
use crate::event;
use crate::event::common::defer_free;
use crate::support::alive_flag::AliveFlag;
use crate::support::log::Logger;
use crate::support::passed_fds::close_unlocked_fds;
use crate::support::process::fail;
use crate::support::rc_cell::RcCell;
use crate::support::settings::{self, BackendKind};
use crate::support::talloc::{self, Parent};
use crate::types::tracers::Tracers;
use crate::types::waiting::Waiting;
use crate::types::{Context, Core, Data, Ev, Nesting, Ops, Scope, Text, Wrapper, WrapperOps};

impl Nesting {
    fn reset(&self) {
        self.level.set(0);
        self.hook.set(None);
    }
}

impl Core {
    /// Detaches every event and threaded context, and closes the kernel objects.
    fn reset(&self) {
        self.wake();
        if let Some(receiver) = self.receiver.take() {
            receiver.close();
        }
        event::detach_all(self);
        close_unlocked_fds();
        self.nesting.reset();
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
    let backend_kind = BackendKind::default();
    let config = backend_kind.config();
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
        monitor: settings::monitor(),
        receiver: RcCell::empty(),
        signal_events: Cell::new(0),
        signals_seen: Cell::new(None),
        backend_kind: Cell::new(backend_kind),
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
        let reset = || {
            core.reset();
            core.tracers.clear();
            core.logger.silence();
        };
        reset();
        // talloc would free them after the state is gone, and their destructors may use the context.
        talloc::free_children_first(ev);
        reset();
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

#[unsafe(no_mangle)]
unsafe extern "C" fn _tevent_context_wrapper_create(
    main: &Context,
    parent: Parent,
    ops: *const WrapperOps,
    state_out: *mut Data,
    state_size: usize,
    state_type: Text,
    _location: Text,
) -> Ev {
    let core = &main.scope.core;
    if main.scope.wrapper.is_some() || core.nesting.allowed.get() {
        return fail(libc::EINVAL, ptr::null_mut());
    }
    // SAFETY: the C contract, and both objects are checked for null before use.
    unsafe {
        let ev = talloc::new(parent, Context { scope: main.scope.clone() });
        if ev.is_null() {
            return ev;
        }
        let state = talloc::_talloc_zero(ev.cast(), state_size, state_type);
        let wrapper = Wrapper {
            object: Cell::new(ev),
            ops,
            state,
            in_use: Cell::new(false),
            alive: AliveFlag::new(),
        };
        (*ev).scope.wrapper = Some(Rc::new(wrapper));
        core.wrappers.set(core.wrappers.get() + 1);
        talloc::set_destructor(ev, Some(destroy_wrapper));
        if state.is_null() {
            talloc::free(ev);
            return ptr::null_mut();
        }
        state_out.write(state);
        ev
    }
}

unsafe extern "C" fn destroy_wrapper(ev: Ev) -> c_int {
    // SAFETY: talloc calls this with the wrapper still whole, and frees it only if we return 0.
    unsafe {
        let Scope { core, wrapper: Some(wrapper) } = Scope::new(ev) else { return 0 };
        let first_attempt = wrapper.alive.clear();
        if first_attempt {
            core.wrappers.set(core.wrappers.get() - 1);
            event::detach_wrapped(&core, &wrapper);
        }
        if wrapper.in_use.get() {
            return defer_free(ev.cast(), first_attempt, "tevent_context wrapper");
        }
        // Their destructors may use the wrapper, so they go before its state does.
        talloc::free_children_first(ev);
        ev.drop_in_place();
    }
    0
}
