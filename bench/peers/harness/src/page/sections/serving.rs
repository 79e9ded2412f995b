//! The sections on reading files and serving clients, each with the ring and with it refused.

use anyhow::Result;
use tevring_harness::Table;

use super::contests::{cpu_chart, medians, speeds};
use crate::contest::{CPU, Contest};
use crate::page::findings::{Findings, entry, named};
use crate::page::targets::{Goal, Target};

/// A workload, our contender, its rival, and the least speeds with the ring and with it refused.
type Aim = (&'static str, &'static str, &'static str, [f64; 2]);

const FS: &[Aim] = &[
    ("read", "tevring", "std", [0.5; 2]),
    ("read", "tevring", "tokio", [5.0; 2]),
    ("read", "tevring", "tokio-capped", [5.0; 2]),
    ("read", "tevring", "compio", [2.0; 2]),
    ("read-at", "tevring", "tokio", [10.0; 2]),
    ("read-at", "tevring", "tokio-capped", [10.0; 2]),
];

const HTTP: &[Aim] = &[
    ("4k", "tevring", "tokio", [2.0; 2]),
    ("4k", "tevring", "tokio-capped", [2.0; 2]),
    ("4k", "tevring-whole", "tokio-whole", [2.0; 2]),
    ("4k", "http_files", "nginx", [1.0; 2]),
    ("1m", "tevring", "tokio", [1.5; 2]),
    ("1m", "tevring", "tokio-capped", [1.5; 2]),
    ("1m", "tevring-whole", "tokio-whole", [1.5; 2]),
    ("1m", "http_files", "nginx", [1.0; 2]),
    ("fixed-64", "tevring", "tokio", [1.1, 1.0]),
    ("fixed-1000", "tevring", "tokio", [1.1, 1.0]),
];

const AXUM: &[Aim] = &[
    ("json-64", "tevring", "tokio", [1.05, 0.97]),
    ("json-1000", "tevring", "tokio", [1.05, 0.97]),
    ("4k", "tevring", "tokio", [2.0; 2]),
    ("4k", "tevring", "tokio-capped", [2.0; 2]),
];

const PROXY: &[Aim] = &[
    ("128", "tevring", "tokio", [1.1; 2]),
    ("bulk", "tevring", "tokio", [1.5; 2]),
    ("bulk", "tevring", "tokio-64k", [1.5; 2]),
];

const UDP: &[Aim] = &[
    ("single", "tevring", "tokio", [1.3; 2]),
    ("single", "tevring-batch", "tokio", [1.3; 2]),
    ("bursts", "tevring-batch", "tokio", [1.3; 2]),
];

pub fn fs(contests: &[Contest]) -> Result<Findings> {
    let tables = vec![speeds(contests), medians("CPU for each read, ns", contests, CPU)];
    Ok(Findings { tables, targets: targets(contests, FS)?, chart: None })
}

pub fn reads(contests: &[Contest]) -> Result<Findings> {
    let against_fio = |workload| target(named(contests, workload)?, ["tevring", "fio"], 1.0);
    let mut all = vec![against_fio("4k")?, against_fio("uncached")?];
    all.extend(targets(contests, &[("uncached", "async", "fio", [1.0; 2])])?);
    let tables = vec![medians("CPU for each read, ns", contests, CPU)];
    Ok(Findings { tables, targets: all, chart: None })
}

pub fn http(contests: &[Contest]) -> Result<Findings> {
    let chart = cpu_chart("Server CPU for each request, µs", contests);
    Ok(Findings { chart, ..servers(contests, HTTP)? })
}

pub fn axum(contests: &[Contest]) -> Result<Findings> {
    let mut findings = servers(contests, AXUM)?;
    findings.tables.push(medians("p99 latency, µs", contests, "p99"));
    for workload in ["json-64", "json-1000"] {
        let contest = named(contests, workload)?;
        let pair = [entry(contest, "tevring")?, entry(contest, "tokio")?];
        let work = format!("{}: tevring, by p99 latency", contest.title);
        findings.targets.push(Target::speed(&work, pair, "p99", Goal::AtLeast(1.0)));
    }
    Ok(findings)
}

pub fn cores(contests: &[Contest]) -> Result<Findings> {
    let contest = named(contests, "ping-pong")?;
    let target = |suffix| {
        let [two, one] = ["two-threads", "one-thread"].map(|name| format!("{name}{suffix}"));
        let pair = [entry(contest, &two)?, entry(contest, &one)?];
        Ok(Target::speed(&format!("{}: {two}", contest.title), pair, "time", Goal::AtLeast(1.9)))
    };
    let bare =
        entry(contest, "two-threads-bare")?.speed(entry(contest, "one-thread-bare")?, "time");
    let mut machine = Table::new("With no loop", ["Two threads against one"]);
    machine.row("Plain reads and writes", bare.map(|speed| format!("{speed:.3}")));
    let tables = vec![medians("Time for each round trip, ns", contests, "time"), machine];
    let targets = ["", "-refused"].into_iter().map(target).collect::<Result<_>>()?;
    Ok(Findings { tables, targets, chart: None })
}

pub fn proxy(contests: &[Contest]) -> Result<Findings> {
    servers(contests, PROXY)
}

pub fn udp(contests: &[Contest]) -> Result<Findings> {
    servers(contests, UDP)
}

fn servers(contests: &[Contest], aims: &[Aim]) -> Result<Findings> {
    let tables = vec![
        speeds(contests),
        medians("CPU for each round trip, ns", contests, CPU),
        medians("Round trips a second", contests, "rate"),
    ];
    Ok(Findings { tables, targets: targets(contests, aims)?, chart: None })
}

fn targets(contests: &[Contest], aims: &[Aim]) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for &(workload, ours, rival, [with_ring, refused]) in aims {
        let contest = named(contests, workload)?;
        targets.push(target(contest, [ours, rival], with_ring)?);
        targets.push(target(contest, [&format!("{ours}-refused"), rival], refused)?);
    }
    Ok(targets)
}

pub(super) fn target(contest: &Contest, [ours, rival]: [&str; 2], least: f64) -> Result<Target> {
    let pair = [entry(contest, ours)?, entry(contest, rival)?];
    Ok(Target::speed(&format!("{}: {ours}", contest.title), pair, CPU, Goal::AtLeast(least)))
}
