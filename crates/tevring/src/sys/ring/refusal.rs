//! Saying why io_uring cannot be had, and what to do about it.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::error::{Error, ErrorKind};
use crate::sys::call::with_catchable_signals_blocked;

const OLD_KERNEL: &str = "io_uring needs Linux 5.11 or later, built with CONFIG_IO_URING";
const SECCOMP: &str = "a seccomp filter is the likely cause: allow io_uring_setup, io_uring_enter \
    and io_uring_register (in the container's seccomp profile, or systemd's SystemCallFilter=)";

fn unavailable(cause: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("io_uring is unavailable: {cause}"))
}

pub(crate) fn switched_off() -> Error {
    unavailable("it is switched off")
        .advise("take io_uring out of TEVRING_DISABLE, or out of the builder's disabled features")
}

pub(super) fn old_kernel() -> Error {
    unavailable("the kernel's version of it is too old").advise(OLD_KERNEL)
}

pub(super) fn unregistered() -> Error {
    unavailable("this thread cannot register a ring").advise(
        "a C context waits in io_uring on Linux 5.18 or later, if io_uring_register is allowed",
    )
}

pub(crate) fn no_workers() -> Error {
    unavailable("the kernel can start no worker thread for it")
        .caused_by(Errno::AGAIN)
        .advise("raise the limit on processes (ulimit -u, or the cgroup's pids.max)")
}

/// Whether the limits leave room for a thread. The ring's workers count against the same ones.
pub(crate) fn can_start_a_thread() -> bool {
    // The ring takes this limit for a cap on its workers, even for root.
    getrlimit(Resource::Nproc).current != Some(0)
        && match with_catchable_signals_blocked(|| std::thread::Builder::new().spawn(|| {})) {
            Ok(thread) => thread.join().is_ok(),
            // A filter on `clone` does not bind the kernel.
            Err(error) => error.raw_os_error() != Some(libc::EAGAIN),
        }
}

#[cold]
pub(super) fn of(call: &str, errno: Errno) -> Error {
    let sysctl = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    let filtered = status.lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
    unavailable(call).caused_by(errno).advise(remedy(errno, sysctl.trim(), filtered))
}

fn remedy(errno: Errno, sysctl: &str, filtered: bool) -> &'static str {
    match (errno, sysctl) {
        (Errno::MFILE | Errno::NFILE, _) => "raise the descriptor limit (ulimit -n)",
        (Errno::NOMEM | Errno::AGAIN, _) => "raise the locked-memory limit (ulimit -l)",
        (Errno::PERM, "2") => "the sysctl kernel.io_uring_disabled is 2: set it to 0",
        (Errno::PERM, "1") => {
            "the sysctl kernel.io_uring_disabled is 1: set it to 0, or join the group that \
             kernel.io_uring_group names"
        }
        _ if filtered => SECCOMP,
        (Errno::NOSYS | Errno::INVAL, _) => OLD_KERNEL,
        _ => "check the seccomp, SELinux or AppArmor policy that this program runs under",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_own_remedy() {
        assert!(remedy(Errno::PERM, "2", true).contains("io_uring_disabled is 2"));
        assert!(remedy(Errno::PERM, "1", false).contains("io_uring_group"));
        assert_eq!(remedy(Errno::PERM, "0", true), SECCOMP);
        assert_eq!(remedy(Errno::NOSYS, "0", true), SECCOMP);
        assert_eq!(remedy(Errno::NOSYS, "", false), OLD_KERNEL);
        assert!(remedy(Errno::NOMEM, "0", true).contains("ulimit -l"));
    }
}
