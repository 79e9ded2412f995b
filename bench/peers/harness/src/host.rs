//! This machine: its two CPUs, and the processes that are measured on one of them.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The last two CPUs allowed to this process, which taskset can choose.
#[derive(Clone, Copy)]
pub struct Cpus {
    pub contenders: usize,
    pub harness: usize,
}

impl Cpus {
    pub fn find() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).rev().filter(|&cpu| allowed.is_set(cpu));
        let (contenders, harness) = cpus.next().zip(cpus.next()).context("two CPUs are needed")?;
        Ok(Self { contenders, harness })
    }
}

/// Keeps this thread on `cpu` during `work` alone, as the programs that it starts later choose
/// among all CPUs.
pub fn pinned<T>(cpu: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let allowed = sched_getaffinity(None)?;
    pin(cpu)?;
    let outcome = work();
    sched_setaffinity(None, &allowed)?;
    outcome
}

fn pin(cpu: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}

/// Contenders inherit it. The largest workloads need 16,384.
pub fn raise_descriptor_limit() -> Result<()> {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    Ok(process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Runs a program to its end, and gives what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// A command that runs on `cpu`, and dies with the harness.
pub fn command_on(cpu: usize, words: &[String]) -> Command {
    let mut command = lasting_command_on(cpu, words);
    let prepare = || Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: `prepare` only makes a system call.
    unsafe { command.pre_exec(prepare) };
    command
}

/// The same, for a program that must be left to clear up.
pub fn lasting_command_on(cpu: usize, words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    // SAFETY: `pin` only makes a system call.
    unsafe { command.args(&words[1..]).pre_exec(move || pin(cpu)) };
    command
}

/// A contender's process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(cpu: usize, words: &[String]) -> Result<Self> {
        Self::spawn(command_on(cpu, words), words)
    }

    /// For one that pins its own threads.
    pub fn start_anywhere(words: &[String]) -> Result<Self> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Self::spawn(command, words)
    }

    fn spawn(mut command: Command, words: &[String]) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.with_context(|| format!("cannot run {}; try `make peers`", words[0]))?;
        let output = BufReader::new(child.stdout.take().expect("its output is piped"));
        Ok(Self { child, output })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn prompt(&mut self) -> Result<()> {
        Ok(self.child.stdin.as_mut().expect("its input is piped").write_all(b"\n")?)
    }

    pub fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.output.read_line(&mut line)? == 0 {
            bail!("it ended with {}", self.child.wait()?);
        }
        Ok(line)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The CPU time of all a process's threads, once it has gone to sleep. While it runs on another CPU,
/// its clock lags by up to a scheduler tick.
pub fn cpu_time_at_rest(process: u32) -> Result<Duration> {
    let (start, mut earlier) = (Instant::now(), None);
    while start.elapsed() < Duration::from_secs(10) {
        let status = fs::read_to_string(format!("/proc/{process}/stat"))?;
        let state = status.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next());
        ensure!(state != Some('Z'), "it has ended");
        let asleep = state == Some('S');
        let now = asleep.then(|| cpu_time(process)).transpose()?;
        if let Some(time) = now.filter(|_| now == earlier) {
            return Ok(time);
        }
        earlier = now;
        thread::sleep(Duration::from_micros(100));
    }
    bail!("it does not sleep when it has no work")
}

fn cpu_time(process: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the variable that it is lent.
    let read = unsafe {
        libc::clock_getcpuclockid(process as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "cannot read its CPU clock");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
