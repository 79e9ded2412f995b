//! The `tevring` command. Each subcommand is one module.

mod bench;
mod echo;
mod failure;
mod generate;
mod limits;
mod output;
mod probe;
mod records;
mod run;
mod top;
mod trace;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::output::Format;

const AFTER_HELP: &str = "\
Examples:
  tevring probe                         See what this kernel offers
  tevring bench pipe                    Compare the back ends (about 20 s)
  tevring bench pipe --json             The same, for a program to read
  tevring echo --listen 127.0.0.1:7000  Serve TCP echo
  tevring run -- smbd                   Run a program on the drop-in libtevent
  tevring top                           See what each loop is doing
  tevring trace 4242 > trace.json       Save a process's last moments

Environment:
  TEVRING_BACKEND    auto (default), io_uring, epoll or poll
  TEVRING_READINESS  fresh (default) or batched
  TEVRING_DISABLE    Features to do without, separated by commas
  TEVRING_STALL      Log each handler that runs for longer than this, as in 100ms
  TEVRING_STATS      on, to publish figures for `top` and `trace`
  TEVRING_STATS_DIR  Where they are published, in place of /dev/shm

Exit status:
  0  Success, or the reader of the output went away
  1  The command failed
  2  A bad argument or environment variable";

/// Probe the kernel, benchmark the tevring event loop, and run tevent programs on it
#[derive(Parser)]
#[command(name = "tevring", version, max_term_width = 100, after_help = AFTER_HELP)]
struct Cli {
    /// Print one JSON document instead of text
    #[arg(long, global = true, display_order = 100)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the kernel, the back end that `auto` picks and each io_uring feature
    #[command(after_help = probe::AFTER_HELP)]
    Probe,
    /// Compare the back ends on this machine
    #[command(subcommand, after_help = bench::AFTER_HELP)]
    Bench(bench::Command),
    /// Serve TCP echo, on the fastest path that the library has
    #[command(after_help = echo::AFTER_HELP)]
    Echo(echo::Options),
    /// Run a program on the drop-in libtevent
    #[command(after_help = run::AFTER_HELP)]
    Run(run::Options),
    /// Show what each loop is doing, and which handler is running now
    #[command(after_help = top::after_help())]
    Top(top::Options),
    /// Print a process's latest handler calls as a trace, even after its death
    #[command(after_help = trace::AFTER_HELP)]
    Trace(trace::Options),
    /// Print the man page, or completions for bash, zsh or fish
    #[command(after_help = generate::AFTER_HELP)]
    Generate(generate::Options),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let format = if cli.json { Format::Json } else { Format::Text };
    let outcome = match cli.command {
        Command::Probe => probe::run(format),
        Command::Bench(command) => command.run(format),
        Command::Echo(options) => options.run(format),
        Command::Run(options) => options.run(format),
        Command::Top(options) => options.run(format),
        Command::Trace(options) => options.run(),
        Command::Generate(options) => options.run(Cli::command(), format),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
