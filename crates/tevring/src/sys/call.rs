//! A system call as plain data, so that an operation describes it once for any thread.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::OnceLock;
use std::{mem, ptr};

use rustix::io::Errno;

use super::{SysResult, check, syscall};

pub(crate) const RWF_NOSIGNAL: u32 = 0x100;

/// `struct iovec`.
pub(crate) type Span = [usize; 2];

/// The kernel's `struct user_msghdr`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) name: usize,
    pub(crate) name_len: u32,
    pub(crate) spans: usize,
    pub(crate) span_count: usize,
    pub(crate) control: usize,
    pub(crate) control_len: usize,
    pub(crate) flags: i32,
}

impl Header {
    pub(crate) fn of(spans: &[Span]) -> Self {
        Self { spans: address(spans), span_count: spans.len(), ..Self::default() }
    }
}

/// A system call's number and arguments.
#[derive(Clone, Copy, Debug)]
pub struct SystemCall {
    number: libc::c_long,
    args: [usize; 6],
    hides_sigpipe: bool,
}

impl SystemCall {
    /// The call with this `SYS_*` number. Arguments that are left out are zero; at most six fit.
    #[inline]
    pub fn new<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> Self {
        const { assert!(N <= 6) };
        let mut args = [0; 6];
        args[..N].copy_from_slice(&arguments);
        Self { number, args, hides_sigpipe: false }
    }

    /// Keeps a write to a broken pipe from ending the process.
    pub(crate) fn hiding_sigpipe(self) -> Self {
        Self { hides_sigpipe: true, ..self }
    }

    /// # Safety
    ///
    /// The arguments must be valid for the call.
    #[inline(always)]
    pub(crate) unsafe fn make(self) -> SysResult<usize> {
        // SAFETY: the caller vouches for the call.
        let make = || unsafe { syscall(self.number, self.args) };
        if self.hides_sigpipe { without_sigpipe(make) } else { make() }
    }
}

#[inline(never)]
pub(super) fn without_sigpipe(write: impl FnOnce() -> SysResult<usize>) -> SysResult<usize> {
    // SAFETY: all zeroes is an empty set and a zero timeout, and they outlive the calls.
    unsafe {
        let (mut pipe, mut earlier) = (mem::zeroed(), mem::zeroed());
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut earlier);
        let result = write();
        if result == Err(Errno::PIPE) {
            libc::sigtimedwait(&pipe, ptr::null_mut(), &mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, ptr::null_mut());
        result
    }
}

/// Runs `work` with every signal blocked, even those that libc keeps for itself.
pub(crate) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let set_mask = |new: &u64, old: *mut u64| {
        let call =
            [libc::SIG_SETMASK as usize, address(new), old.expose_provenance(), size_of::<u64>()];
        // SAFETY: both masks are the kernel's size, and the old one is null or writable.
        let _ = unsafe { SystemCall::new(libc::SYS_rt_sigprocmask, call).make() };
    };
    let mut earlier = 0;
    set_mask(&u64::MAX, &mut earlier);
    let result = work();
    set_mask(&earlier, ptr::null_mut());
    result
}

/// Runs `work` with every signal blocked that a program may catch.
///
/// libc's own still arrive, so `work` may take a lock that `seteuid` holds while it waits for them.
pub(crate) fn with_catchable_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes is an empty set, and both sets outlive the calls.
    unsafe {
        let (mut all, mut earlier) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut earlier);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, ptr::null_mut());
        result
    }
}

/// A pointer as the kernel takes it.
#[inline]
pub(crate) fn address<T: ?Sized>(pointer: *const T) -> usize {
    pointer.cast::<u8>().expose_provenance()
}

/// Whether a write to a pipe can be told not to raise `SIGPIPE`.
pub(crate) fn has_rwf_nosignal() -> bool {
    static FOUND: OnceLock<bool> = OnceLock::new();
    if let Some(&found) = FOUND.get() {
        return found;
    }
    let Ok((_reader, writer)) = std::io::pipe() else { return false };
    let byte = [std::io::IoSlice::new(b"?")];
    let call =
        [writer.as_raw_fd() as usize, address(&byte), 1, usize::MAX, 0, RWF_NOSIGNAL as usize];
    // SAFETY: an IoSlice is an iovec, and it outlives the call.
    let found = unsafe { SystemCall::new(libc::SYS_pwritev2, call).make() }.is_ok();
    *FOUND.get_or_init(|| found)
}

/// Reads an option that rustix has no call for, and returns its length.
pub(super) fn socket_option(fd: RawFd, level: i32, name: i32, value: &mut [u8]) -> SysResult<u32> {
    let (start, mut len) = (value.as_mut_ptr().cast(), value.len() as u32);
    // SAFETY: the kernel writes at most `len` bytes.
    check(unsafe { libc::getsockopt(fd, level, name, start, &mut len) }).map(|_| len)
}

/// A Unix peer's process, user and group. The process may be 0, which rustix's type cannot hold.
pub(crate) fn peer_credentials(socket: std::os::fd::BorrowedFd<'_>) -> SysResult<(i32, u32, u32)> {
    let (fd, mut words) = (std::os::fd::AsRawFd::as_raw_fd(&socket), [[0; 4]; 3]);
    socket_option(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, words.as_flattened_mut())?;
    let [pid, uid, gid] = words.map(u32::from_ne_bytes);
    Ok((pid as i32, uid, gid))
}

/// The most connections that can wait on a listener.
pub(crate) fn listen_backlog(listener: Option<RawFd>) -> u32 {
    let of_tcp = listener.and_then(|fd| {
        // For a listener, the eighth word of tcp_info holds its backlog.
        let mut info = [[0; 4]; 8];
        socket_option(fd, libc::IPPROTO_TCP, libc::TCP_INFO, info.as_flattened_mut()).ok()?;
        Some(u32::from_ne_bytes(info[7]))
    });
    let ceiling =
        || std::fs::read_to_string("/proc/sys/net/core/somaxconn").ok()?.trim().parse().ok();
    of_tcp.or_else(ceiling).unwrap_or(u32::from(u16::MAX))
}
