//! Forked children that cannot hang or outlive their test.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};

const HANG_GUARD: Duration = Duration::from_secs(30);
const PANICKED: i32 = 101;
pub(crate) const SKIPPED: i32 = 77;

static HANG_TIMER: AtomicPtr<libc::c_void> = AtomicPtr::new(ptr::null_mut());

/// A forked child of the calling process.
#[derive(Debug)]
#[must_use = "a child's failure goes unnoticed unless it is joined"]
pub struct Child(pub(crate) Pid);

impl Child {
    /// The child's process id.
    pub fn pid(&self) -> i32 {
        self.0.as_raw_nonzero().get()
    }

    /// Waits for the child, and returns how it ended.
    pub fn wait(self) -> ExitStatus {
        let (_, status) = retry_on_intr(|| waitpid(Some(self.0), WaitOptions::empty()))
            .expect("the child should still be ours")
            .expect("a blocking wait has a result");
        ExitStatus::from_raw(status.as_raw())
    }

    /// Waits for the child, and fails or skips the trial if the child did.
    #[track_caller]
    pub fn join(self) {
        let status = self.wait();
        skip_if_child_did(status);
        assert!(status.success(), "the child {}", describe(status));
    }
}

/// Forks. Returns `None` in the child, which should end with [`exit_child`].
///
/// Other threads of the caller must hold no lock that the child needs.
pub fn fork() -> Option<Child> {
    // SAFETY: trials are single-threaded unless they choose otherwise, and the C library
    // keeps its allocator usable across a fork.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork failed: {}", io::Error::last_os_error());
    let child = Pid::from_raw(pid).map(Child);
    if child.is_none() {
        set_parent_process_death_signal(Some(Signal::KILL)).expect("prctl should succeed");
        arm_hang_guard();
    }
    child
}

/// Starts `body` in a forked child, which exits when `body` returns or panics.
///
/// The parent drops `body` unrun, so let it borrow what the parent still needs.
pub fn spawn_child(body: impl FnOnce()) -> Child {
    fork().unwrap_or_else(|| match catch_unwind(AssertUnwindSafe(body)) {
        Ok(()) => exit_child(),
        Err(_) => exit(PANICKED),
    })
}

/// Runs `body` to its end in a forked child, and fails if the child does.
#[track_caller]
pub fn in_child(body: impl FnOnce()) {
    spawn_child(body).join();
}

/// Ends the calling child with success, running no destructors.
pub fn exit_child() -> ! {
    exit(0)
}

/// Ends the trial, which is reported as ignored for `reason`.
pub fn skip(reason: impl Display) -> ! {
    eprintln!("{reason}");
    exit(SKIPPED)
}

/// Ends the trial as skipped if `status` is that of a child that called [`skip`].
pub fn skip_if_child_did(status: ExitStatus) {
    if status.code() == Some(SKIPPED) {
        exit(SKIPPED);
    }
}

pub(crate) fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGKILL) => "was killed: it outlasted its hang guard".into(),
        Some(libc::SIGSYS) => "made a system call that its seccomp filter forbids".into(),
        _ => format!("ended with {status}"),
    }
}

/// Keeps the developer's own `TEVRING_*` settings out of the trials.
pub(crate) fn clear_settings() {
    for name in ["TEVRING_BACKEND", "TEVRING_READINESS", "TEVRING_DISABLE"] {
        // SAFETY: the harness has one thread.
        unsafe { std::env::remove_var(name) };
    }
}

fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions. Unlike `exit`, it flushes no inherited buffer.
    unsafe { libc::_exit(code) }
}

/// A kernel timer that sends `SIGKILL` needs no thread, descriptor or catchable signal.
fn arm_hang_guard() {
    // SAFETY: all zeroes is valid for these C types, and each pointer is to a live local.
    let made = unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGKILL;
        libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, HANG_TIMER.as_ptr()) == 0
    };
    assert!(made, "no hang guard: {}", io::Error::last_os_error());
    reset_hang_guard(HANG_GUARD);
}

/// Gives the calling trial or child `time` from now, in whole seconds, in place of its first 30 s.
pub fn reset_hang_guard(time: Duration) {
    // SAFETY: all zeroes is a valid `itimerspec`, and `fork` made the timer.
    let armed = unsafe {
        let mut expiry: libc::itimerspec = mem::zeroed();
        expiry.it_value.tv_sec = time.as_secs().cast_signed();
        libc::timer_settime(HANG_TIMER.load(Ordering::Relaxed), 0, &expiry, ptr::null_mut()) == 0
    };
    assert!(armed, "no hang guard: {}", io::Error::last_os_error());
}
