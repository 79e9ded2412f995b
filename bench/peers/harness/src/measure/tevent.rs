//! The C program in bench/tevent on stock libtevent and on the drop-in.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::value_parser;

use super::workers::parse_figures;
use crate::contest::{
    self, Choice, Contender, Contest, Figures, Player, Role, Workload, in_repository,
};
use crate::host::{Cpus, output_of};

#[derive(Clone, Copy)]
struct Terms {
    /// A workload of `with-tevent`.
    work: &'static str,
    readiness: &'static str,
    turn_ms: u32,
}

const fn fresh(work: &'static str, turn_ms: u32) -> Terms {
    Terms { work, readiness: "", turn_ms }
}

const fn batched(work: &'static str) -> Terms {
    Terms { readiness: "batched", ..fresh(work, 40) }
}

#[rustfmt::skip]
const WORKLOADS: &[Workload<Terms>] = &[
    Workload::new(["one-pipe", "One pipe, default settings"], [1, 41], fresh("one-pipe", 40)),
    Workload::new(["one-pipe-batched", "One pipe, batched"], [1, 41], batched("one-pipe")),
    Workload::new(["many-pipes", "1,000 pipes with 100 active, batched"], [1, 41], batched("many-pipes")),
    // A turn is at least one batch, which takes stock a second or two.
    Workload::new(["timers", "Add and fire 20,000 timers with random deadlines"], [1, 5], fresh("timers", 100)),
    Workload::new(["context", "Create a context, run one due timer, free it"], [1, 41], fresh("context", 40)),
    Workload::new(["request", "Create, finish and free a request"], [1, 41], fresh("request", 40)),
    Workload::new(["threaded", "A threaded immediate"], [1, 41], fresh("threaded", 40)),
];

/// The arguments of `make bench-tevent`. TEVRING_BACKEND is passed on.
#[derive(clap::Args, Default)]
pub struct Options {
    /// threaded is left out if there is only one CPU [default: all]
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(row_names()))]
    rows: Vec<String>,
    /// Leave a row out
    #[arg(long, value_name = "ROW", value_parser = PossibleValuesParser::new(row_names()))]
    skip: Vec<String>,
    /// Pairs of turns [default: the row's own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pairs: Option<u32>,
    /// The length of a turn [default: the row's own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=600_000))]
    turn_ms: Option<u32>,
    /// Run one library only, for 10 s in all, for a profiler
    #[arg(long, value_parser = ["ours", "stock"], requires = "rows")]
    alone: Option<String>,
    /// The folder of our libtevent.so.0 [default: target/dropin]
    #[arg(long, value_name = "DIR")]
    ours: Option<PathBuf>,
    /// The folder of the other [default: the system's]
    #[arg(long, value_name = "DIR")]
    stock: Option<PathBuf>,
}

fn row_names() -> Vec<&'static str> {
    WORKLOADS.iter().map(|workload| workload.name).collect()
}

pub fn measure(choice: &Choice) -> Result<Vec<Contest>> {
    Options::default().hold(choice)
}

impl Options {
    pub fn measure(mut self) -> Result<Vec<Contest>> {
        let mut choice = Choice::default();
        if Cpus::find().is_err() {
            eprintln!("There is one CPU, so the row threaded is left out.");
            self.skip.push("threaded".into());
        }
        choice.workloads = row_names().into_iter().map(String::from).collect();
        choice.workloads.retain(|row| self.rows.is_empty() || self.rows.contains(row));
        choice.workloads.retain(|row| !self.skip.contains(row));
        ensure!(!choice.workloads.is_empty(), "no row is left to measure");
        choice.rounds = self.pairs;
        if let Some(alone) = &self.alone {
            (choice.contenders, choice.rounds) = (vec![alone.clone()], Some(1));
            // Once to warm up, and once to count.
            self.turn_ms.get_or_insert(5000);
        }
        self.hold(&choice)
    }

    /// A contender's `program` is the folder of its library.
    fn hold(&self, choice: &Choice) -> Result<Vec<Contest>> {
        let link = output_of(Command::new("cc").arg("-print-file-name=libtevent.so"))?;
        let system = Path::new(link.trim()).canonicalize().context("cannot find libtevent.so")?;
        let system = system.parent().context("libtevent.so is in no folder")?;
        let library = |name: &str, role, given: &Option<PathBuf>, usual| {
            let program = given.clone().unwrap_or(usual);
            Contender::new(name, role, program, "")
        };
        let roster = vec![
            library("stock", Role::Peer, &self.stock, system.into()),
            library("ours", Role::Ours, &self.ours, in_repository("target/dropin")),
        ];
        contest::hold(
            choice,
            WORKLOADS,
            |_| roster.clone(),
            |terms, contenders| {
                let terms = Terms { turn_ms: self.turn_ms.unwrap_or(terms.turn_ms), ..*terms };
                contenders.iter().map(|each| terms.turn(&each.program)).collect()
            },
        )
    }
}

impl Terms {
    /// The program fails unless the library that was loaded is the one in `folder`.
    fn turn(self, folder: &Path) -> Result<Turn> {
        let folder = folder.canonicalize().with_context(|| format!("cannot find {folder:?}"))?;
        let mut command = Command::new(in_repository("target/bench/with-tevent"));
        command.args([self.work, &self.turn_ms.to_string()]).arg(folder.join("libtevent.so.0"));
        command.env("LD_LIBRARY_PATH", folder);
        match self.readiness {
            "" => command.env_remove("TEVRING_READINESS"),
            readiness => command.env("TEVRING_READINESS", readiness),
        };
        Ok(Turn(command))
    }
}

/// The default row, with the contender's arguments for variables.
pub(super) fn one_pipe(contender: &Contender) -> Result<impl Player + use<>> {
    let mut turn = fresh("one-pipe", 30).turn(&contender.program)?;
    turn.0.envs(contender.arguments.split_whitespace().filter_map(|it| it.split_once('=')));
    Ok(turn)
}

/// Each turn is a new process, so that no library keeps a lucky memory layout.
struct Turn(Command);

impl Player for Turn {
    fn take_turn(&mut self) -> Result<Figures> {
        parse_figures(&output_of(&mut self.0)?)
    }
}
