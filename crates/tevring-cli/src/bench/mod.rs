//! `tevring bench`. A benchmark implements [`harness::Benchmark`] and adds a variant here.

mod harness;
mod pipe;

use clap::Subcommand;

use crate::failure::Failure;
use crate::output::Format;

pub const AFTER_HELP: &str = "\
Examples:
  tevring bench pipe         Every back end and workload (about 20 s)
  tevring bench pipe --help  Its rows, workloads and options";

#[derive(Subcommand)]
pub enum Command {
    /// Pass single bytes through pipes: Samba's own event loop benchmark
    #[command(after_help = harness::help(&pipe::Pipe, pipe::EXAMPLES))]
    Pipe(harness::Options),
}

impl Command {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        match self {
            Self::Pipe(options) => harness::run(&pipe::Pipe, &options, format),
        }
    }
}
