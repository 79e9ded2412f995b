//! A benchmark's results as text, with bars.

use std::time::Duration;

use tevring_harness::{Summary, Table, decimals_for_three_digits, short_amount};

use super::report::{Report, RowReport, Status, WorkloadReport};
use super::timing::Clock;
use crate::output::Screen;

/// What is measured, and on what.
pub fn heading(report: &Report, two_threads: bool, screen: Screen) -> String {
    let host = &report.host;
    let mut facts = vec![format!("Linux {}", host.kernel)];
    facts.extend(host.cpu_model.clone());
    facts.push(match host.pinned_cpu {
        Some(cpu) => format!("pinned to CPU {cpu}"),
        None if report.clock == Clock::Elapsed => "not pinned".into(),
        None => "not allowed to pin to a CPU".into(),
    });
    if two_threads {
        facts.push(match host.second_cpu {
            Some(cpu) => format!("second thread on CPU {cpu}"),
            None => "no other CPU for the second thread".into(),
        });
    }
    let turn = Duration::from_secs_f64(report.round_length_seconds);
    facts.push(format!("turns of {} ms", turn.as_micros() as f64 / 1e3));
    facts.extend(report.parameters.iter().map(|(name, value)| format!("{name} {value}")));

    let mut text = screen.paragraph("", &facts.join(", "));
    if host.debug_build {
        text += &screen.paragraph(
            "Warning: ",
            "this is a debug build; for true figures, build with --release.",
        );
    }
    if !host.disabled_features.is_empty() {
        let names = host.disabled_features.join(", ");
        text += &screen.paragraph("Note: ", &format!("TEVRING_DISABLE turns off {names}."));
    }
    text
}

/// One workload's table, and its comparisons.
pub fn workload(workload: &WorkloadReport, unit: &str, screen: Screen) -> String {
    let WorkloadReport { label, rounds, rows, comparisons } = workload;
    let mut text = String::from("\n");
    let lead = format!("{}: ", label.name);
    if let Some(reason) = common_reason(rows) {
        return text + &screen.paragraph(&lead, &format!("cannot run: {reason}"));
    }
    let plural = if *rounds == 1 { "" } else { "s" };
    text += &screen.paragraph(&lead, &format!("{} ({rounds} round{plural})", label.description));

    let shows_hold_up = rows.iter().any(|row| row.hold_up_seconds.is_some());
    let cells = |rate: String, spread: String, hold_up: String, ratio: String| {
        [Some(rate), Some(spread), shows_hold_up.then_some(hold_up), Some(ratio)]
            .into_iter()
            .flatten()
    };
    let per_second = format!("{:>7}", format!("{unit}/s"));
    let headings =
        cells(per_second, "spread".into(), " hold-up".into(), "ratio (quartiles)".into());
    let mut table = Table::new("row", headings);
    for row in rows {
        let figures = row.rate.map(|rate| {
            let spread = format!("{:.1}%", rate.spread() * 100.0);
            let hold_up = row.hold_up_seconds.map(|time| short_amount(time.median * 1e6) + " us");
            let ratio = row.ratio_to_baseline.map_or_else(|| "-".into(), short_ratio);
            cells(short_amount(rate.median), spread, hold_up.unwrap_or_default(), ratio)
        });
        table.row(row.label.name, figures.into_iter().flatten());
    }
    let lines = table.aligned();
    text += &format!("{}\n", lines[0].trim_end());

    let fastest = rows.iter().filter_map(|row| Some(row.rate?.median)).fold(0.0, f64::max);
    for (index, (row, line)) in rows.iter().zip(&lines[1..]).enumerate() {
        let Some(rate) = row.rate else {
            text += &screen.paragraph(&format!("{line}  "), &excuse(row, &rows[..index]));
            continue;
        };
        let room = screen.width.saturating_sub(line.len() + 2);
        text += format!("{line} {}", bar(rate.median / fastest, room, screen.unicode)).trim_end();
        text += "\n";
    }

    if !comparisons.is_empty() {
        text += "\n";
    }
    for compared in comparisons {
        let lead = format!("  {:.3}  ", compared.ratio);
        text += &screen.paragraph(&lead, compared.comparison.label.description);
    }
    text
}

/// How to read the tables, and each piece of advice once.
pub fn footer(report: &Report, screen: Screen) -> String {
    let mut text = String::new();
    if report.rows().any(|row| row.status == Status::Measured) {
        let clock = match report.clock {
            Clock::ThreadCpu => "CPU",
            Clock::Elapsed => "elapsed",
        };
        let mut legend = format!(
            "Rates are medians, in {} per second of {clock} time; higher is better. Spread is half the \
             distance between the quartiles. Ratios are taken within each round, in the tables to {}.",
            report.unit, report.baseline
        );
        if report.rows().any(|row| row.hold_up_seconds.is_some()) {
            legend += " Hold-up is how long each one keeps the loop from other work.";
        }
        text += &format!("\n{}", screen.paragraph("", &legend));
    }
    let mut given = Vec::new();
    for advice in report.rows().filter_map(|row| row.advice.as_deref()) {
        if !given.contains(&advice) {
            given.push(advice);
            text += &format!("\n{}", screen.paragraph("What to do: ", advice));
        }
    }
    text
}

/// The one reason that keeps every row from running, if there is one.
fn common_reason(rows: &[RowReport]) -> Option<&str> {
    let reason = &rows.first()?.reason;
    let shared = |row: &RowReport| row.status == Status::Unavailable && row.reason == *reason;
    reason.as_deref().filter(|_| rows.iter().all(shared))
}

fn excuse(row: &RowReport, above: &[RowReport]) -> String {
    let verdict = if row.status == Status::Failed { "FAILED" } else { "cannot run" };
    match above.iter().find(|other| other.reason == row.reason) {
        Some(first) => format!("{verdict}: see {}", first.label.name),
        None => format!("{verdict}: {}", row.reason.as_deref().unwrap_or_default()),
    }
}

/// A large ratio has fewer decimals, so that it does not widen its column.
fn short_ratio(ratio: Summary) -> String {
    let decimals = decimals_for_three_digits(ratio.upper_quartile);
    format!("{ratio:.decimals$}")
}

/// A bar that fills `share` of `room` columns, and is never invisible.
fn bar(share: f64, room: usize, unicode: bool) -> String {
    const NARROWEST: usize = 4;
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let steps = |per_column: usize| ((share * (room * per_column) as f64).round() as usize).max(1);
    if room < NARROWEST {
        String::new()
    } else if unicode {
        "█".repeat(steps(8) / 8) + EIGHTHS[steps(8) % 8]
    } else {
        "#".repeat(steps(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_ratios_take_no_more_room() {
        let shown = |lower_quartile, median, upper_quartile| {
            short_ratio(Summary { median, lower_quartile, upper_quartile })
        };
        assert_eq!(shown(0.77, 0.98, 1.13), "0.98 (0.77-1.13)");
        assert_eq!(shown(9.5, 9.9, 9.996), "9.9 (9.5-10.0)");
        assert_eq!(shown(11.88, 14.91, 16.11), "14.9 (11.9-16.1)");
        assert_eq!(shown(118.8, 149.1, 161.1), "149 (119-161)");
    }

    #[test]
    fn bars_are_proportional_and_fit_their_room() {
        assert_eq!(bar(1.0, 5, true), "█████");
        assert_eq!(bar(0.5, 5, true), "██▌");
        assert_eq!(bar(0.001, 5, true), "▏");
        assert_eq!(bar(0.5, 8, false), "####");
        assert_eq!(bar(1.0, 3, false), "");
    }
}
