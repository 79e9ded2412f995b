//! What all contenders share, so that they differ only in their event loop.

pub mod buffer_ring;
pub mod echo;
pub mod meter;
pub mod reads;
pub mod timers;
pub mod watches;

// Every server listens with the socket options of `tevring echo`.
#[path = "../../../../crates/tevring-cli/src/echo/listener.rs"]
#[allow(dead_code)]
mod listener;

use std::path::PathBuf;

use anyhow::{Result, bail};

use self::watches::Pattern;

const USAGE: &str = "expected one of:
  echo BUFFER_SIZE BUFFERS
  one-pipe
  pipes COUNT
  eventfds COUNT
  timers COUNT
  reads FILE";

/// What a contender's command line asks of it. An echo server announces its address and serves
/// until it is killed. The others take a turn for each line of input: see [`meter::take_turns`].
pub enum Task {
    Echo(echo::Buffers),
    Watches(Pattern),
    Timers(usize),
    Reads(PathBuf),
}

impl Task {
    pub fn from_command_line() -> Result<Self> {
        Self::parse(&std::env::args().skip(1).collect::<Vec<_>>())
    }

    pub fn parse(words: &[String]) -> Result<Self> {
        Ok(match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["echo", size, count] => {
                Self::Echo(echo::Buffers { size: size.parse()?, count: count.parse()? })
            }
            ["one-pipe"] => Self::Watches(Pattern::OnePipe),
            ["pipes", count] => Self::Watches(Pattern::Pipes(count.parse()?)),
            ["eventfds", count] => Self::Watches(Pattern::Eventfds(count.parse()?)),
            ["timers", count] => Self::Timers(count.parse()?),
            ["reads", file] => Self::Reads(file.into()),
            _ => bail!(USAGE),
        })
    }
}

/// The answer to a task that a contender does not enter.
pub fn not_entered<T>() -> Result<T> {
    bail!("this contender does not enter that task")
}
