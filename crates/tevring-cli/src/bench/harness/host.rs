//! Preparing this process to be measured, and describing the machine.

use std::{env, fs};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use serde::Serialize;

use super::contract::Problem;

/// What the figures were measured on.
#[derive(Serialize)]
pub struct Host {
    pub kernel: String,
    pub cpu_model: Option<String>,
    pub pinned_cpu: Option<usize>,
    pub debug_build: bool,
    /// The names in `TEVRING_DISABLE`, which apply to every row.
    pub disabled_features: Vec<String>,
}

impl Host {
    /// Pins this thread to the CPU it is on, if that is allowed.
    pub fn prepare() -> Self {
        let disabled = env::var("TEVRING_DISABLE").unwrap_or_default();
        let disabled = disabled.split(',').map(str::trim).filter(|name| !name.is_empty());
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            cpu_model: cpu_model(),
            pinned_cpu: pin_thread(),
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

fn pin_thread() -> Option<usize> {
    let cpu = Some(sched_getcpu()).filter(|&cpu| cpu < CpuSet::MAX_CPU)?;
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
    match setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        Err(error) if current.is_some_and(|soft| soft < needed) => Err(Problem::unavailable(
            format!("cannot raise the soft descriptor limit to {needed}: {error}"),
        )),
        _ => Ok(()),
    }
}
