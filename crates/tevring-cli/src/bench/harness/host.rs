//! Preparing this process to be measured, and describing the machine.

use std::sync::OnceLock;
use std::{env, fs};

use rustix::process::{Resource, Rlimit, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use serde::Serialize;

use super::contract::Benchmark;
use super::problem::Problem;
use super::timing::Clock;
use crate::limits::raise_descriptor_limit;

/// Chosen before the first thread is pinned, which hides the other CPUs.
static SECOND_CPU: OnceLock<usize> = OnceLock::new();

/// What the figures were measured on.
#[derive(Serialize)]
pub struct Host {
    pub kernel: String,
    pub cpu_model: Option<String>,
    pub pinned_cpu: Option<usize>,
    /// Where a benchmark's second thread runs, if it has one and a CPU for it.
    pub second_cpu: Option<usize>,
    pub debug_build: bool,
    /// The names in `TEVRING_DISABLE`, which apply to every row.
    pub disabled_features: Vec<String>,
}

impl Host {
    /// Pins this thread to the CPU it is on, if the benchmark wants that and it is allowed.
    pub fn prepare<B: Benchmark>() -> Self {
        let cpu = sched_getcpu();
        let second_cpu = another_cpu(cpu).filter(|_| B::USES_SECOND_CPU);
        let disabled = env::var("TEVRING_DISABLE").unwrap_or_default();
        let disabled = disabled.split(',').map(str::trim).filter(|name| !name.is_empty());
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            cpu_model: cpu_model(),
            pinned_cpu: (B::CLOCK == Clock::ThreadCpu).then(|| pin_thread(cpu)).flatten(),
            second_cpu: second_cpu.map(|cpu| *SECOND_CPU.get_or_init(|| cpu)),
            debug_build: cfg!(debug_assertions),
            disabled_features: disabled.map(str::to_lowercase).collect(),
        }
    }
}

fn cpu_model() -> Option<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = cpus.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// The allowed CPU that follows `cpu`.
fn another_cpu(cpu: usize) -> Option<usize> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut others = (1..CpuSet::MAX_CPU).map(|step| (cpu + step) % CpuSet::MAX_CPU);
    others.find(|&other| allowed.is_set(other))
}

/// The CPU for a second thread, unless the process may use only one.
pub fn second_cpu() -> Option<usize> {
    SECOND_CPU.get().copied()
}

/// Pins the calling thread to the second CPU, if there is one.
pub fn move_to_second_cpu() {
    second_cpu().and_then(pin_thread);
}

fn pin_thread(cpu: usize) -> Option<usize> {
    let cpu = Some(cpu).filter(|&cpu| cpu < CpuSet::MAX_CPU)?;
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).ok().map(|()| cpu)
}

/// Raises the soft descriptor limit to the hard one, and checks that `count` descriptors fit
/// beside those of the event loops.
pub fn reserve_descriptors(count: u64) -> Result<(), Problem> {
    const SPARE: u64 = 48;
    let needed = count + SPARE;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Some(hard) = maximum.filter(|&hard| hard < needed) {
        return Err(Problem::Unavailable {
            reason: format!("needs {needed} open descriptors, but the hard limit is {hard}"),
            advice: Some(format!(
                "raise the hard limit (ulimit -Hn) to {needed} or more, in \
                 /etc/security/limits.conf or with your container's --ulimit nofile"
            )),
        });
    }
    match raise_descriptor_limit() {
        Err(error) if current.is_some_and(|soft| soft < needed) => Err(Problem::unavailable(
            format!("cannot raise the soft descriptor limit to {needed}: {error}"),
        )),
        _ => Ok(()),
    }
}
