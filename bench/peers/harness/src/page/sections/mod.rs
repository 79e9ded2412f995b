//! The page's sections: what each measures, shows and aims for.

mod command;
mod contests;
mod tevent;

use anyhow::Result;
use clap::ValueEnum;

use super::chart::Chart;
use super::targets::Target;
use crate::contest::Choice;
use crate::measure::Subject;

#[derive(Clone, Copy, ValueEnum)]
pub enum Section {
    Echo,
    Watches,
    Timers,
    Reads,
    Backends,
    Tevent,
    Accept,
    Files,
    Randread,
    Xattr,
}

pub struct Findings {
    /// Paragraphs and tables, each of which ends its last line.
    pub blocks: Vec<String>,
    pub targets: Vec<Target>,
    pub chart: Option<Chart>,
}

impl Section {
    /// Its name on the command line, in its markers, and in the table of targets.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no section is skipped").get_name().into()
    }

    pub fn measure(self, quick: bool) -> Result<Findings> {
        let results = |subject: Subject| subject.measure(&Choice::everything(quick));
        match self {
            Self::Echo => contests::echo(&results(Subject::Echo)?),
            Self::Watches => contests::watches(&results(Subject::Watches)?),
            Self::Timers => contests::timers(&results(Subject::Timers)?),
            Self::Reads => contests::reads(&results(Subject::Reads)?),
            Self::Backends => command::backends(quick),
            Self::Tevent => tevent::measure(quick),
            Self::Accept => command::accept(quick),
            Self::Files => command::files(quick),
            Self::Randread => command::randread(quick),
            Self::Xattr => command::xattr(quick),
        }
    }
}
