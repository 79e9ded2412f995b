//! What a section puts on the page, and how it looks its figures up.

use anyhow::{Context, Result};
use tevring_harness::Table;

use super::chart::Chart;
use super::targets::Target;
use crate::contest::{Contest, Entry};

pub struct Findings {
    pub tables: Vec<Table>,
    pub targets: Vec<Target>,
    pub chart: Option<Chart>,
}

pub fn named<'a>(contests: &'a [Contest], name: &str) -> Result<&'a Contest> {
    let contest = contests.iter().find(|contest| contest.name == name);
    contest.with_context(|| format!("the workload {name} was not measured"))
}

pub fn entry<'a>(contest: &'a Contest, name: &str) -> Result<&'a Entry> {
    contest.entry(name).with_context(|| format!("{name} did not enter {}", contest.name))
}
