//! `peers`: measures tevring beside other event loops, and writes docs/performance.md.

mod contest;
mod host;
mod measure;
mod page;

use std::net::SocketAddrV4;

use anyhow::Result;
use clap::Parser;

use self::contest::Choice;
use self::measure::Subject;

/// Measures tevring beside other event loops. Build with `make peers`.
///
/// Contenders run on the last CPU allowed, and the load on the one before. The exit status is 1 if
/// work goes wrong, but 0 if a target is missed.
#[derive(Parser)]
enum Command {
    /// Measure sections of docs/performance.md, and rewrite their tables and charts
    Page(page::Options),
    /// Measure one subject, and print its tables
    Run {
        subject: Subject,
        #[command(flatten)]
        choice: Choice,
    },
    /// Compare the drop-in with stock libtevent, or two builds of it
    Tevent(measure::tevent::Options),
    /// Load an echo server that you started on loopback, for a profiler
    Load {
        address: SocketAddrV4,
        /// As for `run echo`
        #[arg(short, long, default_value = "64")]
        workload: String,
        #[arg(long, default_value_t = 10)]
        seconds: u16,
    },
}

fn main() -> Result<()> {
    let command = Command::parse();
    host::raise_descriptor_limit()?;
    match command {
        Command::Page(options) => options.run(),
        Command::Run { subject, choice } => subject.measure(&choice).map(drop),
        Command::Tevent(options) => {
            page::print_tevent_targets(&options.measure()?);
            Ok(())
        }
        Command::Load { address, workload, seconds } => {
            measure::echo::load_only(address, &workload, seconds)
        }
    }
}
