//! What is measured, and for how long.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Workload<Terms> {
    pub name: &'static str,
    pub title: &'static str,
    pub schedule: Schedule,
    pub terms: Terms,
}

/// Where a process's memory and sockets happen to lie favours it or not for as long as it lives,
/// so contenders are started several times.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub starts: u32,
    /// For each start, after one round of warming up.
    pub rounds: u32,
    /// After this long, a start has no further round beyond its first.
    pub time_limit: Duration,
}

impl<Terms> Workload<Terms> {
    pub const fn new(
        [name, title]: [&'static str; 2],
        [starts, rounds]: [u32; 2],
        terms: Terms,
    ) -> Self {
        Self {
            name,
            title,
            schedule: Schedule { starts, rounds, time_limit: Duration::MAX },
            terms,
        }
    }
}
