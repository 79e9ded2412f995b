//! Back ends by name. Each of ours is the same table of functions with its own engine settings.

use std::ffi::{CStr, CString, c_int};
use std::ptr;

use tevring::engine::ForkSafe;

use super::run;
use crate::event::fd;
use crate::event::immediate;
use crate::event::signal;
use crate::event::timer;
use crate::support::settings::BackendKind;
use crate::support::talloc::{self, Parent};
use crate::types::{Ev, Ops, Text};

macro_rules! built_in {
    ($name:literal, $backend_kind:expr) => {{
        unsafe extern "C" fn context_init(ev: Ev) -> c_int {
            // SAFETY: the C contract.
            unsafe { &*ev }.scope.core.configure($backend_kind);
            0
        }
        let ops = Ops {
            context_init,
            add_fd: fd::add,
            set_fd_close_fn: fd::set_close_fn,
            get_fd_flags: fd::flags,
            set_fd_flags: fd::set_flags,
            add_timer: timer::add,
            schedule_immediate: immediate::schedule,
            add_signal: Some(signal::add),
            loop_once: run::one_pass,
            loop_wait: run::while_events_remain,
        };
        ($name, ops)
    }};
}

const STANDARD: &CStr = c"standard";

static BUILT_IN: [(&CStr, Ops); 5] = [
    built_in!(c"standard", BackendKind::standard()),
    built_in!(c"epoll", BackendKind::Epoll),
    built_in!(c"poll_mt", BackendKind::PollMt),
    built_in!(c"poll", BackendKind::Poll),
    built_in!(c"io_uring", BackendKind::IoUring),
];

struct Registry {
    /// The program's own, oldest first.
    registered: Vec<(CString, &'static Ops)>,
    default: Option<CString>,
    /// Until the first look-up, a program may claim one of our names.
    consulted: bool,
}

static REGISTRY: ForkSafe<Registry> =
    ForkSafe::new(Registry { registered: Vec::new(), default: None, consulted: false });

impl Registry {
    fn all(&self) -> impl Iterator<Item = (&CStr, &'static Ops)> {
        let theirs = self.registered.iter().rev().map(|(name, ops)| (name.as_c_str(), *ops));
        let claimed = |name: &CStr| self.registered.iter().any(|(other, _)| **other == *name);
        let ours = BUILT_IN.iter().filter(move |(name, _)| self.consulted && !claimed(name));
        theirs.chain(ours.map(|(name, ops)| (*name, ops)))
    }
}

unsafe fn optional<'a>(name: Text) -> Option<&'a CStr> {
    // SAFETY: the caller vouches for a string that is not null.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn tevent_find_ops_byname(name: Text) -> Option<&'static Ops> {
    // SAFETY: the C contract.
    let name = unsafe { optional(name) };
    REGISTRY.with(|registry| {
        registry.consulted = true;
        let wanted = name.or(registry.default.as_deref()).unwrap_or(STANDARD);
        registry.all().find(|(name, _)| *name == wanted).map(|(_, ops)| ops)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_register_backend(name: Text, ops: Option<&'static Ops>) -> bool {
    // SAFETY: the C contract.
    let (Some(name), Some(ops)) = (unsafe { optional(name) }, ops) else { return false };
    REGISTRY.with(|registry| {
        if registry.all().all(|(taken, _)| taken != name) {
            registry.registered.push((name.to_owned(), ops));
        }
    });
    true
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_set_default_backend(name: Text) {
    // SAFETY: the C contract.
    let name = unsafe { optional(name) }.map(CStr::to_owned);
    REGISTRY.with(|registry| registry.default = name);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_backend_list(parent: Parent) -> *mut Text {
    let names: Vec<CString> = REGISTRY.with(|registry| {
        registry.consulted = true;
        registry.all().map(|(name, _)| name.to_owned()).collect()
    });
    // SAFETY: the C contract; the list has room for each name and a final null.
    unsafe {
        let size = (names.len() + 1) * size_of::<Text>();
        let list = talloc::_talloc_zero(parent, size, c"const char *".as_ptr()).cast::<Text>();
        for (index, name) in names.iter().enumerate().filter(|_| !list.is_null()) {
            let copy = talloc::talloc_strdup(list.cast(), name.as_ptr());
            if copy.is_null() {
                talloc::free(list);
                return ptr::null_mut();
            }
            list.add(index).write(copy);
        }
        list
    }
}
