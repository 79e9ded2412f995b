//! Real seccomp filters. Each binds the calling thread, and its later threads and children,
//! for good. Where the kernel takes no filters, the trial is skipped.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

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

/// The same, for a call whose argument at `index` is `value`.
pub fn kill_on_argument(call: c_long, index: u8, value: u32) {
    let rule =
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value.into())
            .and_then(|condition| SeccompRule::new(vec![condition]))
            .expect("the rule should be valid");
    install_rules([(call, vec![rule])].into(), SeccompAction::KillProcess, SeccompAction::Allow);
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
    install_rules(calls.iter().map(|&call| (call, Vec::new())).collect(), listed, others);
}

fn install_rules(
    rules: BTreeMap<c_long, Vec<SeccompRule>>,
    listed: SeccompAction,
    others: SeccompAction,
) {
    let arch = TargetArch::try_from(std::env::consts::ARCH)
        .unwrap_or_else(|error| skip(format_args!("no seccomp filters here: {error}")));
    let program = SeccompFilter::new(rules, others, listed, arch)
        .and_then(BpfProgram::try_from)
        .expect("the filter should compile");
    if let Err(error) = seccompiler::apply_filter(&program) {
        skip(format_args!("cannot install a seccomp filter: {error}"));
    }
}
