//! Measuring a turn, and telling the harness about it.

use std::{fs, io};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds of CPU time, in all threads, for each of the units that `work` says it did.
pub fn cpu_each(work: impl FnOnce() -> Result<u64>) -> Result<f64> {
    let start = clock_gettime(ClockId::ProcessCPUTime);
    let units = work()?;
    let spent = clock_gettime(ClockId::ProcessCPUTime) - start;
    Ok((spent.tv_sec as f64 * 1e9 + spent.tv_nsec as f64) / units as f64)
}

/// A process's resident memory in bytes, without its mapped files, which come and go with the
/// code that it has run.
pub fn resident_bytes(pid: u32) -> Result<f64> {
    let totals = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let line = totals.lines().find_map(|line| line.strip_prefix("Anonymous:"));
    let kibibytes = line.context("smaps_rollup has no total of anonymous memory")?;
    Ok(kibibytes.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}

/// Answers each line of input with the figures of one turn, as a line of `name=value` words.
pub fn take_turns<const N: usize>(
    mut turn: impl FnMut() -> Result<[(&'static str, f64); N]>,
) -> Result<()> {
    for line in io::stdin().lines() {
        line?;
        println!("{}", turn()?.map(|(name, value)| format!("{name}={value}")).join(" "));
    }
    Ok(())
}
