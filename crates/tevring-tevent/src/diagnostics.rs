//! The debug callback, and aborting on misuse.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use crate::context::Context;
use crate::process::fail;

pub(crate) const FATAL: c_int = 0;
pub(crate) const ERROR: c_int = 1;
pub(crate) const WARNING: c_int = 2;

/// Only C calls one of these, so its real signature does not matter here.
type LogFn = unsafe extern "C" fn();
type AbortFn = unsafe extern "C" fn(reason: *const c_char);

unsafe extern "C" {
    fn tevring_log_through(
        log: LogFn,
        context: *mut c_void,
        level: c_int,
        format: *const c_char,
        ...
    );
    fn tevring_log_to_stderr();
}

#[derive(Default)]
pub(crate) struct Logger {
    sink: Cell<Option<(LogFn, *mut c_void)>>,
    most_verbose: Cell<c_int>,
}

impl Logger {
    pub(crate) fn log(&self, level: c_int, text: impl FnOnce() -> String) {
        if let Some((log, context)) = self.sink.get().filter(|_| level <= self.most_verbose.get()) {
            let text = CString::new(text()).unwrap_or_default();
            // SAFETY: the C contract; the format takes one string.
            unsafe { tevring_log_through(log, context, level, c"%s\n".as_ptr(), text.as_ptr()) };
        }
    }

    pub(crate) fn silence(&self) {
        self.sink.set(None);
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
    core.logger.most_verbose.set(if log.is_some() { WARNING } else { FATAL });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_set_debug_stderr(ev: &Context) -> c_int {
    // SAFETY: this logger needs no context.
    unsafe { tevent_set_debug(ev, Some(tevring_log_to_stderr), ptr::null_mut()) }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_set_max_debug_level(ev: &Context, level: c_int) -> c_int {
    ev.scope.core.logger.most_verbose.replace(level)
}

static ABORT_FN: Mutex<Option<AbortFn>> = Mutex::new(None);

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_set_abort_fn(abort: Option<AbortFn>) {
    *ABORT_FN.lock().unwrap_or_else(PoisonError::into_inner) = abort;
}

/// Reports a misuse to the program's abort function, which may return, or else aborts.
#[cold]
pub(crate) unsafe fn abort_with(ev: *mut Context, text: &str) {
    // SAFETY: the caller vouches that `ev` is null or live.
    if let Some(core) = unsafe { ev.as_ref() }.map(|ev| ev.scope.core.clone()) {
        core.logger.log(FATAL, || format!("abort: {text}"));
    }
    let Some(abort) = *ABORT_FN.lock().unwrap_or_else(PoisonError::into_inner) else {
        hard_abort(text)
    };
    // SAFETY: the C contract.
    unsafe { abort(CString::new(text).unwrap_or_default().as_ptr()) };
}

/// For a misuse after which memory would be corrupted.
#[cold]
pub(crate) fn hard_abort(text: &str) -> ! {
    tell_operator(text);
    std::process::abort()
}

/// Writes a line to standard error, which Samba's daemons point at their logs.
pub(crate) fn tell_operator(text: &str) {
    let _ = std::io::stderr().write_all(format!("tevring: {}\n", text.trim_end()).as_bytes());
}

/// A C string that may be null, for a message.
pub(crate) unsafe fn show<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller vouches for a string that is not null.
    if text.is_null() { "(null)".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}
