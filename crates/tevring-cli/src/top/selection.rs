//! Which handlers are shown, and in what order.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use clap::ValueEnum;

use super::report::Handler;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Sort {
    Calls,
    Total,
    Median,
    P99,
    Longest,
    Name,
}

impl Display for Sort {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

#[derive(clap::Args)]
pub struct Selection {
    /// The column that orders the handlers
    #[arg(long, value_name = "COLUMN", default_value = "total", ignore_case = true)]
    pub sort: Sort,

    /// Show only the handlers with this in their name, location or kind, in any letter case
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub filter: String,
}

impl Selection {
    pub fn admits(&self, handler: &Handler) -> bool {
        let (label, wanted) = (&handler.label, self.filter.to_lowercase());
        let texts = [&label.name, &label.location, label.kind];
        wanted.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&wanted))
    }

    /// The largest first, and then by name.
    pub fn compare(&self, one: &Handler, other: &Handler) -> Ordering {
        let key = |Handler { times, .. }: &Handler| match self.sort {
            Sort::Calls => times.calls,
            Sort::Total => times.total.0,
            Sort::Median => times.median.0,
            Sort::P99 => times.p99.0,
            Sort::Longest => times.longest.0,
            Sort::Name => 0,
        };
        key(other).cmp(&key(one)).then_with(|| one.label.cmp(&other.label))
    }

    pub fn apply(&self, handlers: &mut Vec<Handler>) {
        handlers.retain(|handler| self.admits(handler));
        handlers.sort_by(|one, other| self.compare(one, other));
    }
}
