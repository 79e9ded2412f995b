//! The machine, and the peers' versions.

use std::process::Command;
use std::{fs, thread};

use anyhow::Result;
use kit::meter::cpu_each;
use tevring_harness::{Summary, amount};

use crate::host::output_of;
use crate::measure::nginx;

const CRATES: [&str; 5] = ["tokio", "monoio", "compio", "calloop", "hyper"];
const PACKAGES: [&str; 5] = ["libuv1-dev", "libev-dev", "libevent-dev", "libtevent-dev", "fio"];
const UNKNOWN: &str = "(unknown)";

pub fn describe() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(UNKNOWN, |(_, model)| model);
    let kind = if cpus.contains(" hypervisor") { "virtual cores" } else { "cores" };
    let cores = thread::available_parallelism()?;
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let kernel = kernel.split('-').next().unwrap_or(UNKNOWN);
    Ok(format!(
        "Linux {kernel} on {cores} {kind} of {model}, where an empty system call costs {} ns.\n\
         Crates: {}.\nDebian packages: {}, nginx {}.",
        amount(empty_call()?),
        CRATES.map(crate_version).join(", "),
        PACKAGES.map(package_version).join(", "),
        nginx::version().as_deref().unwrap_or(UNKNOWN),
    ))
}

fn empty_call() -> Result<f64> {
    let calls = || cpu_each(|| Ok((0..5000).map(|_| rustix::process::getppid()).map(|_| 1).sum()));
    let costs = (0..21).map(|_| calls()).collect::<Result<Vec<_>>>()?;
    Ok(Summary::of(costs).expect("there are 21").median)
}

fn crate_version(name: &str) -> String {
    let lock = include_str!("../../../Cargo.lock");
    let rest = lock.split_once(&format!("name = \"{name}\"\nversion = \""));
    format!("{name} {}", rest.and_then(|(_, rest)| rest.split('"').next()).unwrap_or(UNKNOWN))
}

fn package_version(name: &str) -> String {
    let query = ["--show", "--showformat=${source:Upstream-Version}", name];
    let version = output_of(Command::new("dpkg-query").args(query));
    format!("{} {}", name.trim_end_matches("-dev"), version.as_deref().unwrap_or(UNKNOWN))
}
