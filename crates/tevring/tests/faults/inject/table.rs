//! Every system call that the library makes: how it can fail, or why it is left alone.

use libc::{EAGAIN, EBUSY, EINTR, EMFILE, ENOBUFS, ENOMEM, ENOSPC, c_long};

use super::tracer::{Call, Shortening, Target};
use Effect::{Short, Shortage, Spurious};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Effect {
    /// An error that only means "try again", and that the user must never see.
    Spurious(i32),
    /// An error that may last, and that the user may be told of.
    Shortage(i32),
    /// The call is made, but does less than it was asked to.
    Short(Shortening),
}

/// Calls that fail alike.
pub struct Row {
    pub calls: &'static [(c_long, &'static str)],
    /// The kernel can give the effects only to calls like these.
    pub applies: fn(&Call) -> bool,
    pub effects: &'static [Effect],
}

macro_rules! calls {
    ($($call:ident)*) => { &[$((libc::$call, stringify!($call).split_at("SYS_".len()).1)),*] };
}

macro_rules! rows {
    ($($($call:ident)+, $applies:expr => $($effect:expr),+;)*) => {
        &[$(Row { calls: calls!($($call)+), applies: $applies, effects: &[$($effect),+] }),*]
    };
}

pub const ROWS: &[Row] = rows! {
    SYS_epoll_create1 SYS_eventfd2 SYS_timerfd_create SYS_io_uring_setup SYS_pipe2 SYS_pidfd_open
        SYS_openat SYS_openat2, any => Shortage(EMFILE), Shortage(ENOMEM);
    SYS_socket, any => Shortage(EMFILE), Shortage(ENOBUFS);
    SYS_accept4, any => Spurious(EINTR), Spurious(EAGAIN), Shortage(EMFILE), Shortage(ENOMEM);
    SYS_connect, any => Shortage(ENOBUFS);
    SYS_bind SYS_listen SYS_setsockopt SYS_shutdown, any => Shortage(ENOMEM);

    SYS_epoll_ctl, adds_a_member => Shortage(ENOMEM), Shortage(ENOSPC);
    SYS_epoll_wait SYS_epoll_pwait2, any => Spurious(EINTR);
    SYS_poll SYS_ppoll, any => Spurious(EINTR), Shortage(ENOMEM);

    SYS_io_uring_enter, submits => Shortage(EAGAIN), Shortage(EBUSY), Shortage(ENOMEM);
    SYS_io_uring_enter, submits => Short(Shortening::Submissions);
    SYS_io_uring_enter, |call| !submits(call) => Spurious(EINTR);
    SYS_io_uring_register, registers => Shortage(ENOMEM);

    SYS_sendto SYS_sendmsg SYS_sendmmsg, any => Spurious(EINTR), Spurious(EAGAIN), Shortage(ENOBUFS);
    SYS_recvfrom SYS_recvmsg SYS_recvmmsg, any => Spurious(EINTR), Spurious(EAGAIN), Shortage(ENOMEM);
    SYS_sendto SYS_recvfrom, is_on_a_stream => Short(Shortening::Count(2));
    SYS_sendmmsg SYS_recvmmsg, any => Short(Shortening::Count(2));
    SYS_sendmsg SYS_recvmsg, is_on_a_stream => Short(Shortening::Message);
    SYS_preadv2 SYS_pwritev2, moves_data => Spurious(EINTR), Shortage(ENOMEM), Short(Shortening::Vectors);
    SYS_preadv2 SYS_pwritev2, |call| call.target() == Target::Stream => Spurious(EAGAIN);
    SYS_read, |call| call.target() == Target::Counter => Spurious(EAGAIN);
    SYS_read SYS_write, |call| call.target() == Target::File => Spurious(EINTR), Shortage(ENOMEM);
    SYS_splice, any => Spurious(EINTR), Spurious(EAGAIN), Shortage(ENOMEM), Short(Shortening::Count(4));
    SYS_sendfile, any => Spurious(EINTR), Spurious(EAGAIN), Shortage(ENOMEM), Short(Shortening::Count(3));
    SYS_mincore, any => Shortage(EAGAIN);

    SYS_fsync SYS_fdatasync SYS_fallocate SYS_ftruncate, any => Spurious(EINTR), Shortage(ENOSPC);
    SYS_mkdirat SYS_setxattr SYS_fsetxattr, any => Shortage(ENOSPC);
    SYS_copy_file_range SYS_fchmod, any => Shortage(ENOSPC);
    SYS_getdents64, any => Spurious(EINTR), Shortage(ENOMEM);
    SYS_renameat2 SYS_unlinkat, any => Shortage(EBUSY);
    SYS_statx SYS_fstat SYS_newfstatat SYS_getxattr SYS_fgetxattr SYS_listxattr SYS_flistxattr
        SYS_removexattr SYS_fremovexattr, any => Shortage(ENOMEM);

    // A new thread's own mappings are std's, which aborts without them.
    SYS_mmap, |call| call.on_main_thread => Shortage(ENOMEM);
    SYS_madvise, |call| call.on_main_thread => Shortage(ENOMEM);
    SYS_clone SYS_clone3, any => Shortage(EAGAIN);
};

/// Which of these are made depends on the version of libc.
pub const LIBC_CHOOSES: &[&str] = &["fstat", "newfstatat", "clone", "clone3"];

/// Calls that have none of these failures as the library makes them. They are not even traced.
pub const LEFT_ALONE: &[&[(c_long, &str)]] = &[
    // Linux releases the thing whatever it returns.
    calls!(SYS_close SYS_munmap SYS_exit SYS_exit_group),
    // They read or set a few words of the process's or a file's state, and neither wait nor allocate.
    calls!(SYS_fcntl SYS_ioctl SYS_lseek SYS_getsockopt SYS_getsockname SYS_getpeername),
    calls!(SYS_timerfd_settime SYS_prlimit64 SYS_uname SYS_clock_gettime SYS_clock_getres SYS_wait4),
    calls!(SYS_rt_sigaction SYS_rt_sigprocmask SYS_rt_sigreturn SYS_getpid SYS_gettid),
    calls!(SYS_capget SYS_getgroups SYS_getresuid SYS_getresgid SYS_geteuid SYS_getegid),
    calls!(SYS_setfsuid SYS_setfsgid),
    &[(451, "cachestat")],
    // The heap, locks and the start of a thread, which are libc's and std's.
    calls!(SYS_brk SYS_mprotect SYS_mremap SYS_futex SYS_sched_yield SYS_getrandom),
    calls!(SYS_rseq SYS_set_robust_list SYS_sigaltstack SYS_sched_getaffinity SYS_prctl),
    // Pinning, which no scenario does. The `tasks` suite has it refused.
    calls!(SYS_sched_setaffinity),
    // The scenarios' other threads.
    calls!(SYS_clock_nanosleep SYS_kill SYS_restart_syscall),
];

/// Whether a call that no row applies to is accounted for.
pub fn is_known(call: &Call) -> bool {
    // An eventfd takes a write unless its 64-bit count is full.
    let notifies = call.number == libc::SYS_write && call.target() == Target::Counter;
    notifies || ROWS.iter().flat_map(|row| row.calls).any(|&(number, _)| number == call.number)
}

fn any(_: &Call) -> bool {
    true
}

/// Nothing else allocates.
fn adds_a_member(call: &Call) -> bool {
    call.args[1] as i32 == libc::EPOLL_CTL_ADD && call.args[2] as i32 >= 0
}

/// An enter that has submitted something returns the count, even if its wait is interrupted.
fn submits(call: &Call) -> bool {
    call.args[1] as u32 > 0
}

/// Giving something back allocates nothing.
fn registers(call: &Call) -> bool {
    const UNREGISTERING: [u32; 5] = [1, 3, 10, 21, 23];
    !UNREGISTERING.contains(&(call.args[1] as u32))
}

fn moves_data(call: &Call) -> bool {
    call.target() != Target::Counter
}

/// A datagram moves whole or not at all.
fn is_on_a_stream(call: &Call) -> bool {
    !call.is_on_udp()
}
