//! The sections that compare tevring with its peers.

use anyhow::{Context, Result};

use super::Findings;
use crate::contest::{CPU, Contest, Entry, MEMORY, Role};
use crate::format::{Table, amount, short_ratio};
use crate::page::chart::{Chart, Panel};
use crate::page::targets::{Goal, Target};

const NOT_BEHIND: Goal = Goal::AtLeast(1.0);
const WITHIN_5_PERCENT: Goal = Goal::CostAtMost(1.05);
/// How many times the small workload the large one is, in each table of growth.
const GROWTH: f64 = 10.0;
const TIMER_STEPS: [&str; 3] = ["add", "cancel", "fire"];

pub fn echo(contests: &[Contest]) -> Result<Findings> {
    let mut targets = Vec::new();
    for contest in contests {
        let main = matches!(contest.name, "64" | "1000");
        let goal = match contest.name {
            _ if main => Goal::AheadAiming(1.15),
            "new" => Goal::AtLeast(1.15),
            _ => NOT_BEHIND,
        };
        for ours in contest.with_role(Role::Ours) {
            let work = format!("{}: {}", contest.title, ours.name);
            targets.push(against_best(&work, contest, ours, CPU, goal)?);
            if main {
                targets.push(against(&work, ours, entry(contest, "bare-ring")?, WITHIN_5_PERCENT));
            }
        }
    }
    let contest = named(contests, "64")?;
    let (work, tasks) = (format!("{}: async", contest.title), entry(contest, "async")?);
    targets.push(against(&work, tasks, entry(contest, "callback")?, WITHIN_5_PERCENT));

    let blocks = vec![
        speeds(contests),
        medians("Round trips a second", contests, "rate"),
        medians("p99 latency, µs", contests, "p99"),
        growth([named(contests, "1000")?, named(contests, "10000")?], &[CPU]),
    ];
    let chart = cpu_chart("Server CPU for each round trip, µs", contests);
    Ok(Findings { blocks, targets, chart })
}

pub fn watches(contests: &[Contest]) -> Result<Findings> {
    let sizes = [named(contests, "eventfds-1000")?, named(contests, "eventfds-10000")?];
    let targets = ["one-pipe", "pipes-1000"].map(|name| not_behind(named(contests, name)?));
    Ok(Findings {
        blocks: vec![speeds(contests), growth(sizes, &[CPU])],
        targets: targets.into_iter().collect::<Result<_>>()?,
        chart: cpu_chart("CPU for each token read, µs", contests),
    })
}

pub fn timers(contests: &[Contest]) -> Result<Findings> {
    let sizes @ [_, million] = [named(contests, "100000")?, named(contests, "1000000")?];
    let ours = entry(million, "tevring")?;
    let mut table = Table::new(&format!("Speed with {}", million.title), names(million));
    let (mut targets, mut panels) = (Vec::new(), Vec::new());
    for step in TIMER_STEPS {
        table.row(
            step,
            million.entries.iter().map(|entry| speed(entry, ours, step).unwrap_or_default()),
        );
        let work = |contest: &Contest| format!("{}: {step}", contest.title);
        targets.push(against_best(&work(million), million, ours, step, Goal::Above(1.0))?);
        panels.extend(sizes.map(|contest| Panel::new(&work(contest), contest, step, 1.0)));
    }
    let chart = Some(Chart { title: "CPU for each timer, ns", panels });
    Ok(Findings { blocks: vec![table.to_string(), growth(sizes, &TIMER_STEPS)], targets, chart })
}

pub fn reads(contests: &[Contest]) -> Result<Findings> {
    let blocks = vec![medians("CPU for each read, ns", contests, CPU)];
    Ok(Findings { blocks, targets: vec![not_behind(named(contests, "4k")?)?], chart: None })
}

fn named<'a>(contests: &'a [Contest], name: &str) -> Result<&'a Contest> {
    let contest = contests.iter().find(|contest| contest.name == name);
    contest.with_context(|| format!("the workload {name} was not measured"))
}

fn entry<'a>(contest: &'a Contest, name: &str) -> Result<&'a Entry> {
    contest.entry(name).with_context(|| format!("{name} did not enter {}", contest.name))
}

fn names(contest: &Contest) -> impl Iterator<Item = &str> {
    contest.entries.iter().map(|entry| entry.name.as_str())
}

fn against(work: &str, ours: &Entry, other: &Entry, goal: Goal) -> Target {
    Target { work: work.into(), against: other.name.clone(), speed: ours.speed(other, CPU), goal }
}

fn against_best(
    work: &str,
    contest: &Contest,
    ours: &Entry,
    cost: &str,
    goal: Goal,
) -> Result<Target> {
    let (peer, speed) = contest.best_peer(ours, cost).context("no peer was measured")?;
    Ok(Target { speed: Some(speed), ..against(work, ours, peer, goal) })
}

fn not_behind(contest: &Contest) -> Result<Target> {
    against_best(contest.title, contest, entry(contest, "tevring")?, CPU, NOT_BEHIND)
}

fn cpu_chart(title: &'static str, contests: &[Contest]) -> Option<Chart> {
    let panels = contests.iter().map(|contest| Panel::new(contest.title, contest, CPU, 1e3));
    Some(Chart { title, panels: panels.collect() })
}

fn speed(entry: &Entry, baseline: &Entry, cost: &str) -> Option<String> {
    if entry.name == baseline.name {
        Some("1".into())
    } else {
        entry.speed(baseline, cost).map(short_ratio)
    }
}

/// A row for each workload, and a column for each contender in the first.
fn matrix(
    corner: &str,
    contests: &[Contest],
    cell: impl Fn(&Contest, &Entry) -> Option<String>,
) -> String {
    let mut table = Table::new(corner, names(&contests[0]));
    for contest in contests {
        let cells = names(&contests[0]).map(|name| cell(contest, contest.entry(name)?));
        table.row(contest.title, cells.map(Option::unwrap_or_default));
    }
    table.to_string()
}

fn speeds(contests: &[Contest]) -> String {
    matrix("Speed", contests, |contest, entry| speed(entry, &contest.entries[0], CPU))
}

fn medians(corner: &str, contests: &[Contest], figure: &str) -> String {
    matrix(corner, contests, |_, entry| entry.median(figure).map(amount))
}

/// How each of `costs`, and memory, changes from the small contest to the large.
fn growth([small, large]: [&Contest; 2], costs: &[&str]) -> String {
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
    let further = |name| {
        let [few, many] = [small, large].map(|contest| median(contest, name, MEMORY));
        Some(amount((many? * GROWTH - few?) / (GROWTH - 1.0)))
    };
    table.row(
        "Bytes for each further one",
        names(large).map(further).map(Option::unwrap_or_default),
    );
    table.to_string()
}
