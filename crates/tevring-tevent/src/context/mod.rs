//! Contexts: finding the live one, logging and reporting misuse.

pub(crate) mod trace;
mod wake;
pub(crate) mod wrapper;

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::support::log::{FATAL, LogFn, WARNING, call_abort_fn, tevring_log_to_stderr};
use crate::support::process::fail;
use crate::types::{Context, Core, Scope};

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
unsafe extern "C" fn tevent_set_debug(
    ev: &Context,
    log: Option<LogFn>,
    context: *mut c_void,
) -> c_int {
    let Some(core) = ev.main_only("tevent_set_debug") else { return fail(libc::EINVAL, -1) };
    core.logger.sink.set(log.map(|log| (log, context)));
    core.logger.max_level.set(if log.is_some() { WARNING } else { FATAL });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_set_debug_stderr(ev: &Context) -> c_int {
    // SAFETY: this logger needs no context.
    unsafe { tevent_set_debug(ev, Some(tevring_log_to_stderr), ptr::null_mut()) }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_set_max_debug_level(ev: &Context, level: c_int) -> c_int {
    ev.scope.core.logger.max_level.replace(level)
}

/// Logs a misuse, and reports it to the program's abort function, which may return.
#[cold]
pub(crate) unsafe fn abort_with(ev: *mut Context, text: &str) {
    // SAFETY: the caller vouches that `ev` is null or live.
    if let Some(core) = unsafe { ev.as_ref() }.map(|ev| ev.scope.core.clone()) {
        core.logger.log(FATAL, || format!("abort: {text}"));
    }
    call_abort_fn(text);
}
