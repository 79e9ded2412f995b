//! The figures of a contest, and the ratios between them.

use std::collections::BTreeMap;
use std::fmt;

use tevring_harness::{Summary, Table, amount};

use super::roster::Role;

/// One turn's figures, by name.
pub type Figures = BTreeMap<String, f64>;

/// Nanoseconds of CPU time for each unit of work.
pub const CPU: &str = "cpu";
/// Bytes for each connection, watch or timer.
pub const MEMORY: &str = "memory";
/// Page faults for each unit of work.
pub const FAULTS: &str = "faults";

/// Each figure's name and unit, and whether it is a cost that contenders are compared by.
const COLUMNS: [(&str, &str, bool); 10] = [
    (CPU, "ns", true),
    ("time", "ns", true),
    ("add", "ns", true),
    ("cancel", "ns", true),
    ("fire", "ns", true),
    ("rate", "a second", false),
    ("p99", "µs", false),
    ("busy", "%", false),
    (FAULTS, "each", false),
    (MEMORY, "bytes", false),
];

pub struct Contest {
    pub name: String,
    pub title: String,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub name: String,
    pub role: Role,
    /// The same index means the same round in every entry.
    pub turns: Vec<Figures>,
}

impl Entry {
    pub fn new(name: &str, role: Role) -> Self {
        Self { name: name.into(), role, turns: Vec::new() }
    }

    pub fn series(&self, figure: &str) -> Vec<f64> {
        self.turns.iter().filter_map(|turn| turn.get(figure).copied()).collect()
    }

    pub fn median(&self, figure: &str) -> Option<f64> {
        Summary::of(self.series(figure)).map(|summary| summary.median)
    }

    /// How many times the work of `other` this does for the same `cost`.
    pub fn speed(&self, other: &Self, cost: &str) -> Option<Summary> {
        Summary::of_ratios(&other.series(cost), &self.series(cost))
    }
}

impl Contest {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.role == role)
    }

    /// The peer that `ours` does worst against, and the speed of `ours` relative to it.
    pub fn best_peer(&self, ours: &Entry, cost: &str) -> Option<(&Entry, Summary)> {
        let speeds =
            self.with_role(Role::Peer).filter_map(|peer| Some((peer, ours.speed(peer, cost)?)));
        speeds.min_by(|(_, one), (_, other)| one.median.total_cmp(&other.median))
    }
}

/// Every figure, for a terminal.
impl fmt::Display for Contest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = &self.entries[0];
        let columns = || COLUMNS.iter().filter(|(figure, ..)| first.median(figure).is_some());
        let headings = columns().flat_map(|&(figure, unit, is_cost)| {
            [format!("{figure}, {unit}")].into_iter().chain(is_cost.then(|| "speed".into()))
        });
        let mut table = Table::new(&self.name, headings);
        for entry in &self.entries {
            let cells = columns().flat_map(|&(figure, _, is_cost)| {
                let speed =
                    is_cost.then(|| entry.speed(first, figure).map(|speed| format!("{speed:.3}")));
                [entry.median(figure).map(amount)].into_iter().chain(speed)
            });
            table.row(&entry.name, cells.map(Option::unwrap_or_default));
        }
        writeln!(
            out,
            "{}; {} rounds\n{}",
            self.title,
            first.turns.len(),
            table.aligned().join("\n")
        )?;
        for ours in self.with_role(Role::Ours) {
            for (cost, ..) in columns().filter(|&&(.., is_cost)| is_cost) {
                if let Some((peer, speed)) = self.best_peer(ours, cost) {
                    let (ours, peer) = (&ours.name, &peer.name);
                    writeln!(out, "{ours}, {cost}: {speed:.3} times the best peer, {peer}")?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_peer_is_chosen_by_paired_ratios_and_is_never_a_yardstick() {
        let entry = |name: &str, role, costs: [f64; 3]| {
            let turns = costs.map(|cost| [(CPU.into(), cost)].into()).into();
            Entry { name: name.into(), role, turns }
        };
        let entries = vec![
            entry("ours", Role::Ours, [10.0, 20.0, 100.0]),
            entry("lowest median", Role::Peer, [20.0, 20.0, 200.0]),
            entry("closest", Role::Peer, [15.0, 30.0, 150.0]),
            entry("bare", Role::Yardstick, [1.0; 3]),
        ];
        let contest = Contest { name: String::new(), title: String::new(), entries };
        let (peer, speed) = contest.best_peer(&contest.entries[0], CPU).unwrap();
        assert_eq!((peer.name.as_str(), speed.median), ("closest", 1.5));
    }
}
