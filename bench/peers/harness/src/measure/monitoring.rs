//! What the stall log and the published figures cost, off and on.

use std::path::PathBuf;

use anyhow::Result;

use super::{smbd, tevent};
use crate::contest::{self, Choice, Contender, Contest, Role, Workload, in_repository};
use crate::host::{self, Cpus, Process};

/// Where `make bench` puts a build from which the monitor is compiled out.
const WITHOUT: &str = "target/unmonitored";
const ON: [&str; 2] = ["TEVRING_STATS=on", "TEVRING_STALL=100ms"];

const IN_RUST: &[Workload<()>] = &[Workload::new(["rust", "One pipe, in Rust"], [30, 6], ())];
const IN_C: &[Workload<()>] = &[Workload::new(["c", "One pipe, on the drop-in"], [1, 151], ())];

/// Their arguments are variables.
fn roster(with: &str, without: &str) -> Vec<Contender> {
    let contender = |name, program: PathBuf, variables: &str| {
        Contender::new(name, Role::Ours, program, variables)
    };
    vec![
        contender("off", in_repository(with), ""),
        contender("on", in_repository(with), &ON.join(" ")),
        contender("without", in_repository(WITHOUT).join(without), ""),
    ]
}

pub fn measure(choice: &Choice, cpus: Cpus) -> Result<Vec<Contest>> {
    let only = |names: &[&str]| {
        choice.workloads.is_empty() || choice.workloads.iter().any(|it| names.contains(&&**it))
    };
    // Each of the three parts knows only its own workload.
    let choice = &choice.of_any_workload();
    let mut contests = Vec::new();
    if only(&["rust"]) {
        let roster = |_: &()| roster("target/peers/release/with-tevring", "release/with-tevring");
        let start = |each: &&Contender| {
            let (variables, program) =
                (each.arguments.split_whitespace(), each.program.to_string_lossy());
            let words = ["env"].into_iter().chain(variables).chain([&*program, "one-pipe"]);
            Process::start(cpus.contenders, &words.map(String::from).collect::<Vec<_>>())
        };
        let hold =
            || contest::hold(choice, IN_RUST, roster, |_, all| all.iter().map(start).collect());
        contests.extend(host::pinned(cpus.harness, hold)?);
    }
    if only(&["c"]) {
        let roster = |_: &()| roster("target/dropin", "dropin");
        let start =
            |_: &(), all: &[&Contender]| all.iter().map(|each| tevent::one_pipe(each)).collect();
        contests.extend(contest::hold(choice, IN_C, roster, start)?);
    }
    if only(&["smbd"]) {
        contests
            .extend(host::pinned(cpus.harness, || smbd::monitored(choice, cpus.contenders, &ON))?);
    }
    Ok(contests)
}
