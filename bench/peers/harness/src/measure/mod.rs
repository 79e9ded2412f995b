//! The contests against peers: their workloads and their contenders.

pub mod echo;
mod fio;
mod fixtures;
pub mod growth;
mod load;
mod monitoring;
pub mod nginx;
mod server;
mod serving;
mod smbd;
pub mod tevent;
mod workers;

use anyhow::Result;

pub use self::fixtures::cached_file;
use crate::contest::{Choice, Contest};
use crate::host::{self, Cpus};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Subject {
    Echo,
    Fs,
    Http,
    Axum,
    Cores,
    Proxy,
    Udp,
    Watches,
    Timers,
    Reads,
    Growth,
    Tevent,
    Smbd,
    Monitoring,
}

impl Subject {
    pub fn measure(self, choice: &Choice) -> Result<Vec<Contest>> {
        let cpus = Cpus::find()?;
        let measure = match self {
            Self::Echo => echo::measure,
            Self::Fs => workers::fs,
            Self::Http => serving::http,
            Self::Axum => serving::axum,
            Self::Proxy => serving::proxy,
            Self::Udp => serving::udp,
            Self::Watches => workers::watches,
            Self::Timers => workers::timers,
            Self::Reads => fio::reads,
            Self::Smbd => smbd::measure,
            Self::Growth => return growth::measure(choice, cpus),
            Self::Cores => return workers::cores(choice),
            Self::Monitoring => return monitoring::measure(choice, cpus),
            Self::Tevent => return tevent::measure(choice),
        };
        host::pinned(cpus.harness, || measure(choice, cpus.contenders))
    }
}
