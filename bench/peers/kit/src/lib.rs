//! What all contenders share, so that they differ only in their event loop.

pub mod buffer_ring;
pub mod cores;
pub mod echo;
pub mod files;
pub mod meter;
pub mod noise;
pub mod reads;
pub mod serving;
pub mod timers;
pub mod watches;

// Every server listens with the socket options of `tevring echo`.
#[path = "../../../../crates/tevring-cli/src/echo/listener.rs"]
#[allow(dead_code)]
mod listener;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};

use self::files::{Access, Job};
use self::watches::Pattern;

const USAGE: &str = "expected one of:
  echo BUFFER_SIZE BUFFERS
  one-pipe
  pipes COUNT
  eventfds COUNT
  timers COUNT
  cores THREADS
  reads FILE
  read-whole FOLDER TASKS
  read-cached FILE TASKS
  read-direct FILE TASKS
  proxy UPSTREAM
  udp";

/// What a contender's command line asks of it. A server announces its address and serves
/// until it is killed. The others take a turn for each line of input: see [`meter::take_turns`].
pub enum Task {
    Echo(echo::Buffers),
    Watches(Pattern),
    Timers(usize),
    Cores(usize),
    Reads(PathBuf),
    Files(&'static Job),
    Proxy(SocketAddr),
    Udp,
}

impl Task {
    pub fn from_command_line() -> Result<Self> {
        Ok(Self::with_flag()?.0)
    }

    /// Also gives the `--flag` before the task, by which a contender has more than one entry.
    pub fn with_flag() -> Result<(Self, Option<String>)> {
        let mut words = std::env::args().skip(1).peekable();
        let flag = words.next_if(|word| word.starts_with("--"));
        Ok((Self::parse(&words.collect::<Vec<_>>())?, flag))
    }

    pub fn parse(words: &[String]) -> Result<Self> {
        let files =
            |access, path, tasks: &str| tasks.parse().map(|tasks| Job::new(access, path, tasks));
        Ok(match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["echo", size, count] => {
                Self::Echo(echo::Buffers { size: size.parse()?, count: count.parse()? })
            }
            ["one-pipe"] => Self::Watches(Pattern::OnePipe),
            ["pipes", count] => Self::Watches(Pattern::Pipes(count.parse()?)),
            ["eventfds", count] => Self::Watches(Pattern::Eventfds(count.parse()?)),
            ["timers", count] => Self::Timers(count.parse()?),
            ["cores", count] => Self::Cores(count.parse()?),
            ["reads", file] => Self::Reads(file.into()),
            ["read-whole", folder, tasks] => Self::Files(files(Access::Whole, folder, tasks)?),
            ["read-cached", file, tasks] => Self::Files(files(Access::Cached, file, tasks)?),
            ["read-direct", file, tasks] => Self::Files(files(Access::Direct, file, tasks)?),
            ["proxy", upstream] => Self::Proxy(upstream.parse()?),
            ["udp"] => Self::Udp,
            _ => bail!(USAGE),
        })
    }
}

/// The answer to a task that a contender does not enter.
pub fn not_entered<T>() -> Result<T> {
    bail!("this contender does not enter that task")
}
