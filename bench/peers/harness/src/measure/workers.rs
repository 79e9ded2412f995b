//! The contests in which each contender times its own turns.

use anyhow::{Context, Result};

use super::fixtures;
use crate::contest::{self, Choice, Contender, Contest, Figures, Player, Role, Workload};
use crate::host::Process;

/// The terms are the task's words.
const WATCHES: &[Workload<&str>] = &[
    Workload::new(["one-pipe", "One pipe"], [10, 15], "one-pipe"),
    Workload::new(["pipes-1000", "1,000 pipes"], [10, 10], "pipes 1000"),
    Workload::new(["eventfds-1000", "1,000 eventfds"], [8, 5], "eventfds 1000"),
    Workload::new(["eventfds-10000", "10,000 eventfds"], [8, 3], "eventfds 10000"),
];

const TIMERS: &[Workload<&str>] = &[
    Workload::new(["100000", "100,000 timers"], [3, 7], "timers 100000"),
    Workload::new(["1000000", "1,000,000 timers"], [2, 4], "timers 1000000"),
];

/// The terms are the task's name, and how many tasks share the reads.
const FS: &[Workload<[&str; 2]>] = &[
    Workload::new(["read", "fs::read"], [6, 8], ["read-whole", "1"]),
    Workload::new(["read-32", "fs::read, 32 tasks"], [5, 6], ["read-whole", "32"]),
    Workload::new(["read-at", "read_at"], [6, 8], ["read-cached", "1"]),
    Workload::new(["read-at-32", "read_at, 32 tasks"], [5, 6], ["read-cached", "32"]),
];

pub fn fs(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    let (folder, file) = (fixtures::cached_folder()?, fixtures::cached_file()?);
    let roster = |&[task, _]: &[&str; 2]| {
        let mut roster = Contender::both_ways_beside(&["tokio"]);
        roster.push(roster[2].with_flag("capped"));
        roster.extend(
            (task == "read-whole").then(|| Contender::built("compio", Role::Peer, "compio")),
        );
        roster.push(Contender::built("std", Role::Yardstick, "std"));
        roster
    };
    contest::hold(choice, FS, roster, |&[task, tasks], contenders| {
        let path = if task == "read-whole" { &folder } else { &file };
        let task = [task, path, tasks].map(String::from);
        contenders.iter().map(|contender| Process::start(cpu, &contender.command(&task))).collect()
    })
}

const CORES: &[Workload<()>] =
    &[Workload::new(["ping-pong", "Ping-pong between tasks"], [5, 12], ())];

pub fn cores(choice: &Choice) -> Result<Vec<Contest>> {
    let with = |name, role, library, threads| Contender {
        arguments: format!("cores {threads}"),
        ..Contender::built(name, role, library)
    };
    let ours = [("one-thread", 1), ("two-threads", 2)]
        .map(|(name, count)| with(name, Role::Ours, "tevring", count));
    let bare = [("one-thread-bare", 1), ("two-threads-bare", 2)]
        .map(|(name, count)| with(name, Role::Yardstick, "std", count));
    let roster =
        |_: &()| [ours.clone(), ours.each_ref().map(Contender::refused), bare.clone()].concat();
    contest::hold(choice, CORES, roster, |_, contenders| {
        contenders
            .iter()
            .map(|contender| Process::start_anywhere(&contender.command(&[])))
            .collect()
    })
}

pub fn watches(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    hold(
        choice,
        cpu,
        WATCHES,
        Contender::tevring_beside(&["libev", "libevent", "libuv", "calloop"]),
    )
}

pub fn timers(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    hold(choice, cpu, TIMERS, Contender::tevring_beside(&["libev", "libuv", "tokio"]))
}

fn hold(
    choice: &Choice,
    cpu: usize,
    workloads: &[Workload<&str>],
    roster: Vec<Contender>,
) -> Result<Vec<Contest>> {
    let start = |task: &&str, contenders: &[&Contender]| {
        let task: Vec<String> = task.split(' ').map(String::from).collect();
        contenders.iter().map(|contender| Process::start(cpu, &contender.command(&task))).collect()
    };
    contest::hold(choice, workloads, |_| roster.clone(), start)
}

impl Player for Process {
    fn take_turn(&mut self) -> Result<Figures> {
        self.prompt()?;
        parse_figures(&self.read_line()?)
    }
}

/// Reads the `name=value` words that every contender reports a turn in.
pub fn parse_figures(line: &str) -> Result<Figures> {
    let figure = |word: &str| {
        let (name, value) = word.split_once('=')?;
        Some((name.into(), value.parse().ok()?))
    };
    let figures = line.split_whitespace().map(figure).collect::<Option<Figures>>();
    figures.filter(|figures| !figures.is_empty()).with_context(|| format!("it answered {line:?}"))
}
