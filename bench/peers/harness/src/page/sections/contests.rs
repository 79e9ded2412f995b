//! The sections that come from contests between programs.

use anyhow::{Context, Result};
use tevring_harness::{Summary, Table, amount};

use crate::contest::{CPU, Contest, Entry, MEMORY, Role};
use crate::measure;
use crate::page::chart::{Chart, Panel};
use crate::page::findings::{Findings, entry, named};
use crate::page::targets::{Goal, Target};

const NOT_BEHIND: Goal = Goal::AtLeast(1.0);
/// How many times the small workload the large one is, in each table of two sizes.
const SCALE: f64 = 10.0;
/// Each step, and its least speed against libev.
const TIMER_STEPS: [(&str, f64); 3] = [("add", 0.8), ("cancel", 0.8), ("fire", 1.1)];

pub fn echo(contests: &[Contest]) -> Result<Findings> {
    let mut targets = Vec::new();
    for contest in contests {
        for ours in contest.with_role(Role::Ours) {
            let work = format!("{}: {}", contest.title, ours.name);
            let mut aim = |other, least| {
                targets.push(Target::speed(&work, [ours, other], CPU, Goal::AtLeast(least)));
            };
            match (contest.name.as_str(), ours.name.as_str()) {
                ("refused-64" | "refused-1000", _) | ("16k", "async") => {
                    aim(entry(contest, "tokio")?, 1.0);
                }
                ("1000" | "10000", _) => aim(best_peer(contest, ours)?, 1.1),
                _ => aim(best_peer(contest, ours)?, 1.0),
            }
            if contest.name == "64" || contest.name == "1000" {
                aim(entry(contest, "bare-ring")?, 0.97);
            }
            if contest.name == "64" && ours.name == "async" {
                aim(entry(contest, "callback")?, 0.95);
            }
        }
    }
    let tables = vec![
        speeds(contests),
        medians("Round trips a second", contests, "rate"),
        medians("p99 latency, µs", contests, "p99"),
        two_sizes([named(contests, "1000")?, named(contests, "10000")?], &[CPU]),
    ];
    let chart = cpu_chart("Server CPU for each round trip, µs", contests);
    Ok(Findings { tables, targets, chart })
}

pub fn watches(contests: &[Contest]) -> Result<Findings> {
    let sizes = [named(contests, "eventfds-1000")?, named(contests, "eventfds-10000")?];
    let pipes = named(contests, "pipes-1000")?;
    let against_libev = [entry(pipes, "tevring")?, entry(pipes, "libev")?];
    Ok(Findings {
        tables: vec![speeds(contests), two_sizes(sizes, &[CPU])],
        targets: vec![
            not_behind(named(contests, "one-pipe")?)?,
            Target::speed(&pipes.title, against_libev, CPU, NOT_BEHIND),
            size_target("Each further watch", sizes),
        ],
        chart: cpu_chart("CPU for each token read, µs", contests),
    })
}

pub fn timers(contests: &[Contest]) -> Result<Findings> {
    let sizes @ [_, million] = [named(contests, "100000")?, named(contests, "1000000")?];
    let ours = entry(million, "tevring")?;
    let mut table = Table::new(&format!("Speed with {}", million.title), names(million));
    let (mut targets, mut panels) = (Vec::new(), Vec::new());
    for (step, least) in TIMER_STEPS {
        let speeds = million.entries.iter().map(|entry| speed(entry, ours, step));
        table.row(step, speeds.map(Option::unwrap_or_default));
        let work = |contest: &Contest| format!("{}: {step}", contest.title);
        for (peer, goal) in [("libev", Goal::AtLeast(least)), ("tokio", NOT_BEHIND)] {
            targets.push(Target::speed(&work(million), [ours, entry(million, peer)?], step, goal));
        }
        panels.extend(sizes.map(|contest| Panel::new(&work(contest), contest, step, 1.0)));
    }
    targets.push(size_target("Each further timer", sizes));
    let tables = vec![table, two_sizes(sizes, &TIMER_STEPS.map(|(step, _)| step))];
    Ok(Findings { tables, targets, chart: Some(Chart::of_costs("CPU for each timer, ns", panels)) })
}

/// The target is twice the factor between the sizes, on the ring or without it, whichever is worse.
pub fn growth(contests: &[Contest]) -> Result<Findings> {
    let headings = ["From", "To", "On the ring", "ms", "Ring refused", "ms"];
    let (mut table, mut targets) = (Table::new("Growth in CPU time", headings), Vec::new());
    for contest in contests {
        let [small, large] = measure::growth::sizes(&contest.name).context("it has no sizes")?;
        let size = |size: u32| amount(size.into()).replace(".00", "");
        let mut cells = vec![size(small), size(large)];
        let mut factors = Vec::new();
        for way in ["ring", "refused"] {
            let [few, many] =
                ["small", "large"].map(|size| entry(contest, &format!("{way}-{size}")));
            let many = many?;
            let factor = few?.speed(many, CPU).context("no round was measured")?;
            cells.extend([format!("× {factor:.1}"), amount(many.median(CPU).unwrap_or(0.0) / 1e6)]);
            factors.push((way, factor));
        }
        table.row(&contest.title, cells);
        let (way, factor) = factors[usize::from(factors[1].1.median > factors[0].1.median)];
        let goal = Goal::TimesAtMost(f64::from(2 * large / small));
        let (work, against) = (contest.title.clone(), format!("{} ({way})", size(small)));
        targets.push(Target { work, against, measured: Some(factor), goal });
    }
    Ok(Findings { tables: vec![table], targets, chart: None })
}

pub fn tevent(contests: &[Contest]) -> Findings {
    let target = |contest: &Contest| {
        let least = match contest.name.as_str() {
            "one-pipe" => 1.2,
            "one-pipe-batched" | "many-pipes" => 1.45,
            "timers" => 100.0,
            "context" => 5.0,
            _ => 1.0,
        };
        let pair = [contest.entry("ours")?, contest.entry("stock")?];
        Some(Target::speed(&contest.title, pair, CPU, Goal::AtLeast(least)))
    };
    let tables = vec![medians("CPU for each, ns", contests, CPU)];
    Findings { tables, targets: contests.iter().filter_map(target).collect(), chart: None }
}

fn names(contest: &Contest) -> impl Iterator<Item = &str> {
    contest.entries.iter().map(|entry| entry.name.as_str())
}

fn best_peer<'a>(contest: &'a Contest, ours: &Entry) -> Result<&'a Entry> {
    Ok(contest.best_peer(ours, CPU).context("no peer was measured")?.0)
}

fn not_behind(contest: &Contest) -> Result<Target> {
    let ours = entry(contest, "tevring")?;
    Ok(Target::speed(&contest.title, [ours, best_peer(contest, ours)?], CPU, NOT_BEHIND))
}

fn size_target(work: &str, sizes: [&Contest; 2]) -> Target {
    let measured = Summary::of(further_bytes(sizes, "tevring"));
    Target { work: work.into(), against: String::new(), measured, goal: Goal::BytesAtMost(100.0) }
}

/// What one more costs, without the fixed costs.
fn further_bytes(sizes: [&Contest; 2], name: &str) -> Option<f64> {
    let [few, many] = sizes.map(|contest| contest.entry(name)?.median(MEMORY));
    Some((many? * SCALE - few?) / (SCALE - 1.0))
}

pub(super) fn cpu_chart(title: &'static str, contests: &[Contest]) -> Option<Chart> {
    let panels = contests.iter().map(|contest| Panel::new(&contest.title, contest, CPU, 1e3));
    Some(Chart::of_costs(title, panels.collect()))
}

fn speed(entry: &Entry, baseline: &Entry, cost: &str) -> Option<String> {
    if entry.name == baseline.name {
        Some("1".into())
    } else {
        entry.speed(baseline, cost).map(|speed| speed.to_string())
    }
}

/// A row for each workload, and a column for each contender.
fn matrix(
    corner: &str,
    contests: &[Contest],
    cell: impl Fn(&Contest, &Entry) -> Option<String>,
) -> Table {
    let fullest = contests.iter().max_by_key(|contest| contest.entries.len());
    let columns = || fullest.into_iter().flat_map(names);
    let mut table = Table::new(corner, columns());
    for contest in contests {
        let cells = columns().map(|name| cell(contest, contest.entry(name)?));
        table.row(&contest.title, cells.map(Option::unwrap_or_default));
    }
    table
}

pub(super) fn speeds(contests: &[Contest]) -> Table {
    matrix("Speed", contests, |contest, entry| speed(entry, &contest.entries[0], CPU))
}

pub(super) fn medians(corner: &str, contests: &[Contest], figure: &str) -> Table {
    matrix(corner, contests, |_, entry| entry.median(figure).map(amount))
}

/// How each of `costs`, and memory, changes from the small contest to the large.
fn two_sizes([small, large]: [&Contest; 2], costs: &[&str]) -> Table {
    let mut table = Table::new(&format!("Growth to {}", large.title), names(large));
    let median = |contest: &Contest, name, figure| contest.entry(name)?.median(figure);
    for &cost in costs {
        let factor = |name| Some(median(large, name, cost)? / median(small, name, cost)?);
        let cells = names(large).map(|name| factor(name).map(|factor| format!("× {factor:.2}")));
        let label =
            if cost == CPU { "CPU for each event".into() } else { format!("CPU to {cost}") };
        table.row(&label, cells.map(Option::unwrap_or_default));
    }
    for contest in [small, large] {
        let cells = names(large).map(|name| median(contest, name, MEMORY).map(amount));
        table.row(&format!("Bytes each, {}", contest.title), cells.map(Option::unwrap_or_default));
    }
    let further = names(large).map(|name| further_bytes([small, large], name).map(amount));
    table.row("Bytes for each further one", further.map(Option::unwrap_or_default));
    table
}
