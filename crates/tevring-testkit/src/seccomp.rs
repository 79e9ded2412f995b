//! Real seccomp filters. Each binds the calling thread, and its later threads and children,
//! for good. Where the kernel takes no filters, the trial is skipped.

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::process::skip;

/// Every io_uring system call.
pub const IO_URING: &[c_long] =
    &[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// Makes `calls` fail with `errno`.
pub fn refuse(calls: &[c_long], errno: i32) {
    let failure = SeccompAction::Errno(errno.unsigned_abs());
    install(calls, failure, SeccompAction::Allow);
}

/// Kills the process with `SIGSYS` if it makes one of `calls`.
pub fn kill_on(calls: &[c_long]) {
    install(calls, SeccompAction::KillProcess, SeccompAction::Allow);
}

/// Kills the process with `SIGSYS` if it makes any call but `calls` and `exit_group`.
pub fn allow_only(calls: &[c_long]) {
    let calls = [calls, &[libc::SYS_exit_group]].concat();
    install(&calls, SeccompAction::Allow, SeccompAction::KillProcess);
}

/// Stops the thread for its tracer at every call but `calls`.
pub fn trace_all_but(calls: &[c_long]) {
    install(calls, SeccompAction::Allow, SeccompAction::Trace(0));
}

fn install(calls: &[c_long], listed: SeccompAction, others: SeccompAction) {
    let arch = TargetArch::try_from(std::env::consts::ARCH)
        .unwrap_or_else(|error| skip(format_args!("no seccomp filters here: {error}")));
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let program = SeccompFilter::new(rules, others, listed, arch)
        .and_then(BpfProgram::try_from)
        .expect("the filter should compile");
    if let Err(error) = seccompiler::apply_filter(&program) {
        skip(format_args!("cannot install a seccomp filter: {error}"));
    }
}
