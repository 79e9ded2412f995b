//! What the command line asks to have measured.

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

use super::roster::{Contender, Role};
use super::workload::{Schedule, Workload};

#[derive(clap::Args, Clone, Default)]
pub struct Choice {
    /// Workloads, separated by commas [default: all]
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    pub workloads: Vec<String>,

    /// Contenders, separated by commas. Speeds are relative to the first [default: all]
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    pub contenders: Vec<String>,

    /// One more contender: NAME=CONTENDER@ for a twin, NAME=CONTENDER@PROGRAM for another build, or
    /// NAME='PROGRAM ARGUMENT...', which may use {task}, {size} and {buffers}
    #[arg(long, value_name = "NAME=COMMAND")]
    also: Vec<String>,

    /// How often the contenders are started afresh [default: the workload's own]
    #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    starts: Option<u32>,

    /// Rounds for each start [default: the workload's own]
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    pub rounds: Option<u32>,

    /// Decides the order of starts, and so of turns
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

impl Choice {
    /// Everything, for one round only if `quick`.
    pub fn everything(quick: bool) -> Self {
        Self { starts: quick.then_some(1), rounds: quick.then_some(1), ..Self::default() }
    }

    pub fn of_any_workload(&self) -> Self {
        Self { workloads: Vec::new(), ..self.clone() }
    }

    pub(super) fn schedule(&self, usual: Schedule) -> Schedule {
        let starts = self.starts.unwrap_or(usual.starts);
        Schedule { starts, rounds: self.rounds.unwrap_or(usual.rounds), ..usual }
    }

    pub(super) fn workloads<'a, T>(&self, all: &'a [Workload<T>]) -> Result<Vec<&'a Workload<T>>> {
        check(&self.workloads, all.iter().map(|workload| workload.name.into()).collect())?;
        let wanted = |name| self.workloads.is_empty() || self.workloads.iter().any(|w| w == name);
        Ok(all.iter().filter(|workload| wanted(workload.name)).collect())
    }

    pub(super) fn check_contenders(&self, all: impl Iterator<Item = Contender>) -> Result<()> {
        check(&self.contenders, all.map(|contender| contender.name).collect())
    }

    /// Leaves out a chosen contender that does not enter this workload.
    pub(super) fn contenders(&self, roster: Vec<Contender>) -> Result<Vec<Contender>> {
        let named = |name: &String| roster.iter().find(|other| other.name == *name).cloned();
        let mut chosen: Vec<Contender> = match self.contenders[..] {
            [] => roster.clone(),
            _ => self.contenders.iter().filter_map(named).collect(),
        };
        for also in &self.also {
            chosen.push(extra(also, &roster)?);
        }
        ensure!(!chosen.is_empty(), "none of the chosen contenders enters this workload");
        Ok(chosen)
    }
}

fn check(wanted: &[String], mut known: Vec<String>) -> Result<()> {
    known.sort();
    known.dedup();
    match wanted.iter().find(|name| !known.contains(name)) {
        Some(unknown) => bail!("'{unknown}' is not one of: {}", known.join(", ")),
        None => Ok(()),
    }
}

fn extra(also: &str, roster: &[Contender]) -> Result<Contender> {
    let (name, command) = also.split_once('=').context("--also takes NAME=COMMAND")?;
    let model = command.split_once('@').and_then(|(model, program)| {
        Some((roster.iter().find(|contender| contender.name == model)?, program))
    });
    let (program, arguments) = match model {
        Some((model, "")) => (model.program.clone(), model.arguments.as_str()),
        Some((model, program)) => (program.into(), model.arguments.as_str()),
        None => {
            let (program, arguments) = command.split_once(' ').unwrap_or((command, "{task}"));
            (program.into(), arguments)
        }
    };
    let ring_refused = model.is_some_and(|(model, _)| model.ring_refused);
    Ok(Contender { ring_refused, ..Contender::new(name, Role::Yardstick, program, arguments) })
}
