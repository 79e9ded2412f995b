//! The debug callback, and aborting on misuse.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::ErrorKind;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tevring::monitor::log_line;

pub(crate) const FATAL: c_int = 0;
pub(crate) const ERROR: c_int = 1;
pub(crate) const WARNING: c_int = 2;

/// Only C calls one of these, so its real signature does not matter here.
pub(crate) type LogFn = unsafe extern "C" fn();
type AbortFn = unsafe extern "C" fn(reason: *const c_char);

unsafe extern "C" {
    fn tevring_log_through(
        log: LogFn,
        context: *mut c_void,
        level: c_int,
        format: *const c_char,
        ...
    );
    pub(crate) fn tevring_log_to_stderr();
}

#[derive(Default)]
pub(crate) struct Logger {
    pub(crate) sink: Cell<Option<(LogFn, *mut c_void)>>,
    pub(crate) max_level: Cell<c_int>,
}

impl Logger {
    pub(crate) fn log(&self, level: c_int, text: impl FnOnce() -> String) {
        if let Some((log, context)) = self.sink.get().filter(|_| level <= self.max_level.get()) {
            let text = CString::new(text()).unwrap_or_default();
            // SAFETY: the C contract; the format takes one string.
            unsafe { tevring_log_through(log, context, level, c"%s\n".as_ptr(), text.as_ptr()) };
        }
    }

    pub(crate) fn silence(&self) {
        self.sink.set(None);
    }
}

static ABORT_FN: Mutex<Option<AbortFn>> = Mutex::new(None);

#[unsafe(no_mangle)]
unsafe extern "C" fn tevent_set_abort_fn(abort: Option<AbortFn>) {
    *ABORT_FN.lock().unwrap_or_else(PoisonError::into_inner) = abort;
}

/// Calls the program's abort function, which may return, or else aborts.
pub(crate) fn call_abort_fn(text: &str) {
    let Some(abort) = *ABORT_FN.lock().unwrap_or_else(PoisonError::into_inner) else {
        hard_abort(text)
    };
    // SAFETY: the C contract.
    unsafe { abort(CString::new(text).unwrap_or_default().as_ptr()) };
}

/// For a misuse after which memory would be corrupted.
#[cold]
pub(crate) fn hard_abort(text: &str) -> ! {
    // Last words wait for a full pipe, but not for ever: its reader may be this very thread.
    for _ in 0..300 {
        match log_line(text.trim_end()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => break,
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    std::process::abort()
}

/// Writes a line to standard error, which Samba's daemons point at their logs, or else to syslog.
pub(crate) fn print_warning(text: &str) {
    let _ = log_line(text.trim_end());
}

/// A C string that may be null, for a message.
pub(crate) unsafe fn show<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller vouches for a string that is not null.
    if text.is_null() { "(null)".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}
