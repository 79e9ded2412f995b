//! Installing our signal handler, and putting back what was there.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use super::info::RawInfo;
use super::tally::Tally;
use crate::sys::fork::ForkSafe;
use crate::sys::{SysResult, check};

struct Caught {
    number: i32,
    readers: usize,
    flags: i32,
    earlier: libc::sigaction,
}

static CAUGHT: ForkSafe<Vec<Caught>> = ForkSafe::new(Vec::new());

pub(super) fn catch(number: i32, flags: i32) -> SysResult<()> {
    CAUGHT.with(|all| {
        let Some(caught) = all.iter_mut().find(|caught| caught.number == number) else {
            all.push(Caught { number, readers: 1, flags, earlier: install(number, flags)? });
            return Ok(());
        };
        if flags & !caught.flags & libc::SA_SIGINFO != 0 {
            install(number, caught.flags | libc::SA_SIGINFO)?;
            caught.flags |= libc::SA_SIGINFO;
        }
        caught.readers += 1;
        Ok(())
    })
}

pub(super) fn release(number: i32) {
    CAUGHT.with(|all| {
        let Some(at) = all.iter().position(|caught| caught.number == number) else { return };
        all[at].readers -= 1;
        if all[at].readers == 0 {
            // SAFETY: this is the action that the kernel gave us for the same signal.
            unsafe { libc::sigaction(number, &all.swap_remove(at).earlier, ptr::null_mut()) };
        }
    });
}

/// Code that chains handlers passes one argument, so we ask for three only when we need them.
fn install(number: i32, flags: i32) -> SysResult<libc::sigaction> {
    // SAFETY: all zeroes is a valid action with an empty mask; the handler's signature matches
    // the flags, and it makes only async-signal-safe calls.
    unsafe {
        let (mut action, mut earlier): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        action.sa_flags = flags;
        action.sa_sigaction = match flags & libc::SA_SIGINFO {
            0 => on_signal as *const () as usize,
            _ => on_signal_with_info as *const () as usize,
        };
        check(libc::sigaction(number, &action, &mut earlier)).map(|_| earlier)
    }
}

pub(super) fn unblock(number: i32) {
    // SAFETY: all zeroes is the empty set, and it outlives the calls.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}

extern "C" fn on_signal(number: c_int) {
    on_signal_with_info(number, ptr::null_mut(), ptr::null_mut());
}

extern "C" fn on_signal_with_info(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(tally) = Tally::of(number) else { return };
    // SAFETY: errno is this thread's own. `info` and `context` are null or the kernel's records,
    // and it restores the signal mask from `context` when we return.
    unsafe {
        let errno = *libc::__errno_location();
        let info = (!info.is_null()).then(|| info.cast::<RawInfo>().read_unaligned());
        if tally.record(info.as_ref()) && !context.is_null() {
            libc::sigaddset(&raw mut (*context.cast::<libc::ucontext_t>()).uc_sigmask, number);
        }
        *libc::__errno_location() = errno;
    }
}
