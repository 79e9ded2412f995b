//! Everything that faces the kernel.

#![allow(unsafe_code)]

pub(crate) mod address;
pub(crate) mod affinity;
mod alarm;
pub(crate) mod buffered_write;
pub(crate) mod call;
pub(crate) mod datagrams;
pub(crate) mod epoll;
pub(crate) mod file;
pub(crate) mod fork;
pub(crate) mod heap;
pub(crate) mod identity;
pub(crate) mod job_queue;
pub(crate) mod lookup;
pub(crate) mod mailbox;
pub(crate) mod medium;
pub(crate) mod memory;
pub(crate) mod notice;
pub(crate) mod notifier;
pub(crate) mod poll;
pub(crate) mod ring;
pub(crate) mod shared_memory;
pub(crate) mod signal;
pub(crate) mod splice;
pub(crate) mod stdio;
pub(crate) mod thread_bound;
pub(crate) mod wake_set;
pub(crate) mod worker_threads;

use rustix::io::Errno;

use crate::clock::{NEVER, Nanos};

pub(crate) type SysResult<T> = Result<T, Errno>;

/// Turns libc's "negative, and look at errno" into a `Result`.
#[inline]
pub(crate) fn check(result: impl TryInto<usize>) -> SysResult<usize> {
    result.try_into().map_err(|_| last_errno())
}

/// Makes a system call in line. The kernel's mitigations empty the processor's stack of return
/// addresses, so each function between the loop and a wait costs a misprediction.
///
/// # Safety
///
/// The arguments must be valid for the call.
#[inline(always)]
unsafe fn syscall(number: libc::c_long, args: [usize; 6]) -> SysResult<usize> {
    #[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
    {
        let result: isize;
        // SAFETY: this is the kernel's calling convention, and the caller vouches for the call.
        unsafe {
            std::arch::asm!(
                "syscall",
                inlateout("rax") number => result,
                in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
                in("r10") args[3], in("r8") args[4], in("r9") args[5],
                lateout("rcx") _, lateout("r11") _,
                options(nostack),
            );
        }
        usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result as i32))
    }
    #[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
    // SAFETY: the caller vouches for the call.
    check(unsafe { libc::syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]) })
}

#[cold]
fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// Whether the program is set-uid, set-gid or has file capabilities, so that its environment
/// comes from someone less trusted.
pub(crate) fn is_privileged_program() -> bool {
    // SAFETY: getauxval only reads the process's auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The kernel's own `timespec`, which is 64 bits wide everywhere.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Timespec {
    seconds: i64,
    nanos: i64,
}

impl Timespec {
    #[inline]
    pub(crate) fn from_timeout(timeout: Nanos) -> Option<Self> {
        const SECOND: Nanos = 1_000_000_000;
        (timeout != NEVER).then_some(Self { seconds: timeout / SECOND, nanos: timeout % SECOND })
    }
}

#[inline]
fn pointer_or_null<T>(value: &Option<T>) -> *const T {
    value.as_ref().map_or(std::ptr::null(), std::ptr::from_ref)
}
