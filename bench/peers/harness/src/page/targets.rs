//! The table of targets. A target is judged by the median of its paired ratios.

use tevring_harness::{Summary, Table, amount};

use crate::contest::Entry;

#[derive(Clone, Copy)]
pub enum Goal {
    /// For a speed.
    AtLeast(f64),
    Above(f64),
    /// For the factor by which CPU time grows.
    TimesAtMost(f64),
    BytesAtMost(f64),
}

pub struct Target {
    pub work: String,
    pub against: String,
    /// `None` if it could not be measured here.
    pub measured: Option<Summary>,
    pub goal: Goal,
}

impl Goal {
    fn wording(self) -> String {
        match self {
            Self::AtLeast(least) => format!("at least {least}"),
            Self::Above(bound) => format!("above {bound}"),
            Self::TimesAtMost(most) => format!("at most × {most}"),
            Self::BytesAtMost(most) => format!("at most {most} bytes"),
        }
    }

    /// A speed's third decimal shows which side of its target it is on.
    fn show(self, measured: Summary) -> String {
        match self {
            Self::AtLeast(_) | Self::Above(_) => format!("{measured:.3}"),
            Self::TimesAtMost(_) => format!("× {measured:.1}"),
            Self::BytesAtMost(_) => format!("{} bytes", amount(measured.median)),
        }
    }

    fn verdict(self, value: f64) -> &'static str {
        match self {
            Self::AtLeast(least) if value >= least => "met",
            Self::Above(bound) if value > bound => "met",
            Self::TimesAtMost(most) | Self::BytesAtMost(most) if value <= most => "met",
            _ => "**missed**",
        }
    }
}

impl Target {
    /// The speed of `ours` against `other`, by `cost`.
    pub fn speed(work: &str, [ours, other]: [&Entry; 2], cost: &str, goal: Goal) -> Self {
        let measured = ours.speed(other, cost);
        Self { work: work.into(), against: other.name.clone(), measured, goal }
    }

    pub fn row(&self, section: &str) -> String {
        let Self { work, against, measured, goal } = self;
        let verdict = measured.map_or("not measured", |measured| goal.verdict(measured.median));
        let measured = measured.map(|measured| goal.show(measured)).unwrap_or_default();
        format!("| {section} | {work} | {against} | {measured} | {} | {verdict} |", goal.wording())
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
    let heading = Table::new("Section", ["Work", "Against", "Measured", "Target", "Result"]);
    order.iter().flat_map(rows_of).fold(heading.markdown(), |table, row| table + &row + "\n")
}

/// Reads a speed back from the table.
pub fn speed(table: &str, work: &str, against: &str) -> Option<Summary> {
    let (_, rest) = table.split_once(&format!("| {work} | {against} | "))?;
    let numbers =
        rest.split('|').next()?.split([' ', '(', '-', ')']).filter_map(|word| word.parse().ok());
    let [median, lower_quartile, upper_quartile] = numbers.collect::<Vec<f64>>()[..] else {
        return None;
    };
    Some(Summary { median, lower_quartile, upper_quartile })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_change_at_their_bounds() {
        let cases = [
            (Goal::AtLeast(1.0), [0.999, 1.0]),
            (Goal::Above(1.0), [1.0, 1.001]),
            (Goal::TimesAtMost(20.0), [20.1, 20.0]),
            (Goal::BytesAtMost(100.0), [f64::NAN, 100.0]),
        ];
        for (goal, values) in cases {
            assert_eq!(values.map(|value| goal.verdict(value)), ["**missed**", "met"]);
        }
    }

    #[test]
    fn a_rerun_replaces_its_own_rows_and_keeps_the_others_in_order() {
        let order = ["a".into(), "ab".into()];
        let target = |work: &str, speeds: &[f64]| {
            let measured = Summary::of(speeds.iter().copied());
            Target { work: work.into(), against: "x".into(), measured, goal: Goal::AtLeast(1.0) }
        };
        let first = table("", &order, "ab", &[target("kept", &[])]);
        let second = table(&first, &order, "a", &[target("old", &[2.0])]);
        let third = table(&second, &order, "a", &[target("new", &[0.8, 0.9, 3.0])]);
        let expected = [
            "| a | new | x | 0.900 (0.850-1.950) | at least 1 | **missed** |",
            "| ab | kept | x |  | at least 1 | not measured |",
        ];
        assert_eq!(third.lines().skip(2).collect::<Vec<_>>(), expected);
    }
}
