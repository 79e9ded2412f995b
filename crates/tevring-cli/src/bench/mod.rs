//! `tevring bench`. A benchmark implements [`harness::Benchmark`] and adds a variant here.

mod accept;
mod files;
mod harness;
mod pipe;
mod randread;
mod xattr;

use clap::Subcommand;

use crate::failure::Failure;
use crate::output::Format;

pub const AFTER_HELP: &str = "\
Each takes 20 s or less by default.

Examples:
  tevring bench pipe               Every back end and workload
  tevring bench pipe --help        Its rows, workloads and options
  tevring bench randread disk.img  Random reads of a file, which is never written to";

#[derive(Subcommand)]
pub enum Command {
    /// Pass single bytes through pipes: Samba's own event loop benchmark
    #[command(after_help = harness::help::<pipe::Pipe>(pipe::EXAMPLES))]
    Pipe(harness::Options),
    /// Serve clients that connect, echo 128 bytes and close: single-shot against multishot accept
    #[command(after_help = harness::help::<accept::Accept>(accept::NOTES))]
    #[command(mut_arg("round_length", |length| length.default_value("20ms")))]
    Accept(harness::Options),
    /// Read one eventfd from two threads: the descriptor table against registered files
    #[command(after_help = harness::help::<files::Files>(files::NOTES))]
    Files(harness::Options),
    /// Read 4 KiB blocks of a file at random: cached, direct and polled
    #[command(after_help = harness::help::<randread::RandRead>(randread::NOTES))]
    #[command(mut_arg("round_length", |length| length.default_value("20ms")))]
    Randread(randread::Options),
    /// Get and set an extended attribute: system call, ring and thread pool
    #[command(after_help = harness::help::<xattr::Xattr>(xattr::NOTES))]
    Xattr(xattr::Options),
}

impl Command {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        match self {
            Self::Pipe(options) => harness::run(&pipe::Pipe, &options, format),
            Self::Accept(options) => harness::run(&accept::Accept, &options, format),
            Self::Files(options) => harness::run(&files::Files, &options, format),
            Self::Randread(options) => options.run(format),
            Self::Xattr(options) => options.run(format),
        }
    }
}
