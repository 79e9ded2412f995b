//! Installing our signal handler, and putting back what was there.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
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

impl Caught {
    fn ask_for_details_if(&mut self, flags: i32) -> SysResult<()> {
        if flags & !self.flags & libc::SA_SIGINFO != 0 {
            install(self.number, self.flags | libc::SA_SIGINFO)?;
            self.flags |= libc::SA_SIGINFO;
        }
        Ok(())
    }
}

static CAUGHT: ForkSafe<Vec<Caught>> = ForkSafe::new(Vec::new());

/// For each signal that is caught for good, the handler that ours has displaced.
static DISPLACED: [OnceLock<libc::sigaction>; 128] = [const { OnceLock::new() }; 128];

pub(super) fn catch(number: i32, flags: i32) -> SysResult<()> {
    CAUGHT.with(|all| {
        let Some(caught) = all.iter_mut().find(|caught| caught.number == number) else {
            all.push(Caught { number, readers: 1, flags, earlier: install(number, flags)? });
            return Ok(());
        };
        caught.ask_for_details_if(flags)?;
        caught.readers += 1;
        Ok(())
    })
}

/// Has our handler call the one that it displaced, which may be tokio's, and will never be put back.
pub(super) fn pass_on(number: i32) -> SysResult<()> {
    let ours = [on_signal as *const () as usize, on_signal_with_info as *const () as usize];
    CAUGHT.with(|all| {
        let Some(caught) = all.iter_mut().find(|it| it.number == number) else { return Ok(()) };
        let handler = caught.earlier.sa_sigaction;
        if ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) && !ours.contains(&handler) {
            caught.ask_for_details_if(caught.earlier.sa_flags)?;
            let _ = DISPLACED[number as usize - 1].set(caught.earlier);
        }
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
    // and it restores the signal mask from `context` when we return. A displaced handler has the
    // signature that its flags say.
    unsafe {
        let errno = *libc::__errno_location();
        let details = (!info.is_null()).then(|| info.cast::<RawInfo>().read_unaligned());
        if tally.record(details.as_ref()) && !context.is_null() {
            libc::sigaddset(&raw mut (*context.cast::<libc::ucontext_t>()).uc_sigmask, number);
        }
        if let Some(displaced) = DISPLACED[number as usize - 1].get() {
            type Detailed = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
            if displaced.sa_flags & libc::SA_SIGINFO == 0 {
                mem::transmute::<usize, extern "C" fn(c_int)>(displaced.sa_sigaction)(number);
            } else if !info.is_null() {
                mem::transmute::<usize, Detailed>(displaced.sa_sigaction)(number, info, context);
            }
        }
        *libc::__errno_location() = errno;
    }
}
