//! The page's sections: what each measures, shows and aims for.

mod command;
mod contests;
mod monitoring;
mod serving;
mod smbd;

use anyhow::Result;
use clap::ValueEnum;

pub use self::contests::tevent;
use super::findings::Findings;
use crate::contest::Choice;
use crate::measure::Subject;

#[derive(Clone, Copy, ValueEnum)]
pub enum Section {
    Fs,
    Http,
    Axum,
    Cores,
    Proxy,
    Udp,
    Echo,
    Watches,
    Timers,
    Growth,
    Reads,
    Backends,
    Tevent,
    Smbd,
    Monitoring,
    Accept,
    Files,
    Randread,
    Xattr,
}

impl Section {
    /// Its name on the command line, in its markers, and in the table of targets.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no section is skipped").get_name().into()
    }

    pub fn measure(self, quick: bool) -> Result<Findings> {
        let results = |subject: Subject| subject.measure(&Choice::everything(quick));
        match self {
            Self::Fs => serving::fs(&results(Subject::Fs)?),
            Self::Http => serving::http(&results(Subject::Http)?),
            Self::Axum => serving::axum(&results(Subject::Axum)?),
            Self::Cores => serving::cores(&results(Subject::Cores)?),
            Self::Proxy => serving::proxy(&results(Subject::Proxy)?),
            Self::Udp => serving::udp(&results(Subject::Udp)?),
            Self::Echo => contests::echo(&results(Subject::Echo)?),
            Self::Watches => contests::watches(&results(Subject::Watches)?),
            Self::Timers => contests::timers(&results(Subject::Timers)?),
            Self::Growth => contests::growth(&results(Subject::Growth)?),
            Self::Reads => serving::reads(&results(Subject::Reads)?),
            Self::Backends => command::backends(quick),
            Self::Tevent => Ok(tevent(&results(Subject::Tevent)?)),
            Self::Smbd => smbd::findings(&results(Subject::Smbd)?),
            Self::Monitoring => monitoring::findings(&results(Subject::Monitoring)?),
            Self::Accept => command::accept(quick),
            Self::Files => command::files(quick),
            Self::Randread => command::randread(quick),
            Self::Xattr => command::xattr(quick),
        }
    }
}
