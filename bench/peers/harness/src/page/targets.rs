//! The table of targets. A target is judged by the median of its paired ratios.

use crate::contest::Summary;
use crate::format::{Table, ratio};

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    Above(f64),
    /// Above 1, with a further aim that is judged apart.
    AheadAiming(f64),
    /// At most this many times the other's cost.
    CostAtMost(f64),
}

pub struct Target {
    pub work: String,
    pub against: String,
    /// `None` if it could not be measured here.
    pub speed: Option<Summary>,
    pub goal: Goal,
}

impl Goal {
    fn wording(self) -> String {
        match self {
            Self::AtLeast(least) => format!("at least {least}"),
            Self::Above(bound) => format!("above {bound}"),
            Self::AheadAiming(aim) => format!("above 1; aim {aim}"),
            Self::CostAtMost(most) => format!("at least 1/{most}"),
        }
    }

    fn verdict(self, speed: f64) -> &'static str {
        match self {
            Self::AtLeast(least) | Self::AheadAiming(least) if speed >= least => "met",
            Self::Above(bound) if speed > bound => "met",
            Self::AheadAiming(_) if speed > 1.0 => "met, short of the aim",
            Self::CostAtMost(most) if speed * most >= 1.0 => "met",
            _ => "**missed**",
        }
    }
}

impl Target {
    pub fn row(&self, section: &str) -> String {
        let Self { work, against, speed, goal } = self;
        let verdict = speed.map_or("not measured", |speed| goal.verdict(speed.median));
        let (speed, goal) = (speed.map(ratio).unwrap_or_default(), goal.wording());
        format!("| {section} | {work} | {against} | {speed} | {goal} | {verdict} |")
    }
}

/// The `old` table, with new rows for one section.
pub fn table(old: &str, order: &[String], section: &str, targets: &[Target]) -> String {
    let rows_of = |name: &String| -> Vec<String> {
        if name == section {
            return targets.iter().map(|target| target.row(name)).collect();
        }
        let start = format!("| {name} |");
        old.lines().filter(|row| row.starts_with(&start)).map(String::from).collect()
    };
    let heading = Table::new("Section", ["Work", "Against", "Speed", "Target", "Result"]);
    order.iter().flat_map(rows_of).fold(heading.to_string(), |table, row| table + &row + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_change_at_their_bounds() {
        let cases = [
            (Goal::AtLeast(1.0), [0.999, 1.0], "met"),
            (Goal::Above(1.0), [1.0, 1.001], "met"),
            (Goal::AheadAiming(1.15), [1.0, 1.149], "met, short of the aim"),
            (Goal::AheadAiming(1.15), [f64::NAN, 1.15], "met"),
            (Goal::CostAtMost(1.05), [0.952, 0.953], "met"),
        ];
        for (goal, speeds, verdict) in cases {
            assert_eq!(speeds.map(|speed| goal.verdict(speed)), ["**missed**", verdict]);
        }
    }

    #[test]
    fn a_rerun_replaces_its_own_rows_and_keeps_the_others_in_order() {
        let order = ["a".into(), "ab".into()];
        let target = |work: &str, speeds: &[f64]| {
            let speed = Summary::of(speeds.iter().copied());
            Target { work: work.into(), against: "x".into(), speed, goal: Goal::AtLeast(1.0) }
        };
        let first = table("", &order, "ab", &[target("kept", &[])]);
        let second = table(&first, &order, "a", &[target("old", &[2.0])]);
        let third = table(&second, &order, "a", &[target("new", &[0.8, 0.9, 3.0])]);
        let expected = [
            "| a | new | x | 0.900 (0.85–1.95) | at least 1 | **missed** |",
            "| ab | kept | x |  | at least 1 | not measured |",
        ];
        assert_eq!(third.lines().skip(2).collect::<Vec<_>>(), expected);
    }
}
