//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::{io, mem, ptr};

use libc::c_int;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tevring::Signal;

pub const NOBODY: libc::uid_t = 65534;

#[track_caller]
fn check(result: c_int) {
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// Sends `signal` to the calling thread.
pub fn raise(signal: Signal) {
    // SAFETY: takes no pointers.
    check(unsafe { libc::raise(signal.as_raw()) });
}

/// Sends `signal` to a process.
pub fn kill(pid: u32, signal: Signal) {
    // SAFETY: takes no pointers.
    check(unsafe { libc::kill(pid.cast_signed(), signal.as_raw()) });
}

/// Queues `signal` with `value` for this process.
pub fn queue(signal: Signal, value: usize) {
    let sival_ptr = ptr::without_provenance_mut(value);
    // SAFETY: the pointer is only carried as a number.
    check(unsafe { libc::sigqueue(libc::getpid(), signal.as_raw(), libc::sigval { sival_ptr }) });
}

/// The handler of `signal`: `SIG_DFL`, `SIG_IGN` or an address.
pub fn disposition(signal: Signal) -> libc::sighandler_t {
    // SAFETY: all zeroes is a valid `sigaction`, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        check(libc::sigaction(signal.as_raw(), ptr::null(), &mut action));
        action.sa_sigaction
    }
}

/// Gives `signal` a handler that does nothing but interrupt system calls, and returns it.
pub fn catch_outside_the_loop(signal: Signal) -> libc::sighandler_t {
    extern "C" fn nothing(_: c_int) {}
    // SAFETY: all zeroes is a valid `sigaction`, and an empty handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = nothing as extern "C" fn(c_int) as libc::sighandler_t;
        check(libc::sigaction(signal.as_raw(), &action, ptr::null_mut()));
        action.sa_sigaction
    }
}

/// Whether the calling thread blocks `signal`.
pub fn is_blocked(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid set, and the mask is only read.
    unsafe {
        let mut mask: libc::sigset_t = mem::zeroed();
        check(libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask));
        libc::sigismember(&mask, signal.as_raw()) == 1
    }
}

/// How many times the calling thread has gone to sleep.
pub fn sleeps() -> libc::c_long {
    // SAFETY: all zeroes is a valid `rusage`, and the call only writes to it.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        check(libc::getrusage(libc::RUSAGE_THREAD, &mut usage));
        usage.ru_nvcsw
    }
}

/// The `F_GETFD` flags of descriptor `number`, if it is open.
pub fn descriptor_flags(number: RawFd) -> Option<c_int> {
    // SAFETY: only asks, and fails cleanly on a closed number.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
    (flags >= 0).then_some(flags)
}

/// Closes descriptors behind their owners' backs, as a C daemon does.
pub fn close_all(numbers: impl IntoIterator<Item = RawFd>) {
    for number in numbers {
        // SAFETY: callers never again use or drop an owner of theirs for these numbers.
        unsafe { libc::close(number) };
    }
}

/// Whether the kernel will set up a ring, asked without the library.
pub fn kernel_gives_a_ring() -> bool {
    let mut parameters = [0_u64; 15];
    // SAFETY: the array has the size and alignment of `io_uring_params`.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) };
    close_all(RawFd::try_from(ring));
    ring >= 0
}

/// Sets the real and effective user, and returns whether that was allowed.
pub fn set_users(real: libc::uid_t, effective: libc::uid_t) -> bool {
    // SAFETY: takes no pointers.
    unsafe { libc::setreuid(real, effective) == 0 }
}

/// Sets a soft limit, and returns the old one.
pub fn set_limit(resource: Resource, current: Option<u64>) -> Option<u64> {
    let old = getrlimit(resource);
    setrlimit(resource, Rlimit { current, ..old }).unwrap();
    old.current
}

/// Sets an environment variable. The trial must not have started a thread.
pub fn set_env(name: &str, value: &str) {
    // SAFETY: a trial is single-threaded until it starts a thread itself.
    unsafe { std::env::set_var(name, value) };
}
