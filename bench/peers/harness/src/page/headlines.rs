//! The README's table and chart. They are read from the table of targets, so that they agree with
//! the page even after only some of its sections were measured.

use tevring_harness::{Summary, Table};

use super::chart::{Chart, Panel};
use super::targets;
use crate::contest::Role;

/// The README's words for the work and for the rival, then the target's work and rival.
const HEADLINES: &[[&str; 4]] = &[
    ["`fs::read` of cached 4 KiB files", "tokio", "fs::read: tevring", "tokio-capped"],
    ["hyper, a small fixed reply", "tokio", "Fixed reply, 64 connections: tevring", "tokio"],
    ["hyper, 4 KiB files, streamed", "tokio", "4 KiB files: tevring", "tokio-capped"],
    ["hyper, 1 MiB files, streamed", "tokio", "1 MiB files: tevring", "tokio-capped"],
    ["hyper, 4 KiB files, read whole", "tokio", "4 KiB files: tevring-whole", "tokio-whole"],
    ["hyper, 1 MiB files, read whole", "tokio", "1 MiB files: tevring-whole", "tokio-whole"],
    ["axum, a small JSON reply", "tokio", "JSON, 64 connections: tevring", "tokio"],
    ["`http_files` example, 4 KiB", "nginx", "4 KiB files: http_files", "nginx"],
    ["`http_files` example, 1 MiB", "nginx", "1 MiB files: http_files", "nginx"],
    ["TCP proxy, bulk", "tokio", "1 MiB messages: tevring", "tokio-64k"],
    ["UDP echo, 128 senders", "tokio", "128 senders: tevring", "tokio"],
    ["smbd with `vfs_tevring`, 4 KiB reads", "default smbd", "Read 4 KiB: module", "default"],
    [
        "smbd with `vfs_tevring`, 1 MiB reads",
        "default smbd",
        "Read 1 MiB, depth 4: module",
        "default",
    ],
];

pub const CHART: &str = "charts/headlines.svg";

/// The README's block and the chart that it shows, if any of their rows has been measured.
pub fn from_targets(targets: &str) -> Option<(String, Chart)> {
    let mut table = Table::new("Work", ["Against", "On io_uring", "With io_uring refused"]);
    let mut panels = Vec::new();
    for &[label, rival, work, against] in HEADLINES {
        let speed = |[ours, theirs]: [&str; 2]| {
            targets::speed(targets, &format!("{work}{ours}"), &format!("{against}{theirs}"))
        };
        let refused = speed(["-refused"; 2]).or_else(|| speed(["-refused", ""]));
        let Some((ring, refused)) = speed([""; 2]).zip(refused) else { continue };
        let times = |speed: Summary| format!("× {:.2}", speed.median);
        table.row(label, [rival.into(), times(ring), times(refused)]);
        let bars = vec![
            ("tevring".into(), Role::Ours, ring),
            ("io_uring refused".into(), Role::Ours, refused),
            (rival.into(), Role::Peer, Summary::of([1.0])?),
        ];
        panels.push(Panel { title: label.replace('`', ""), bars });
    }
    let title = "Work done for the same CPU time";
    let block = format!("{}\n![{title}](docs/{CHART})", table.markdown());
    let key = "Longer is better. Each panel has its own scale. Lines span the quartiles.";
    (!panels.is_empty()).then_some((block, Chart { title, key, panels }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::page::targets::{Goal, Target};

    #[test]
    fn a_headline_repeats_its_own_targets() {
        let row = |work: &str, against: &str, speed| {
            let (measured, goal) = (Summary::of([speed]), Goal::AtLeast(1.0));
            Target { work: work.into(), against: against.into(), measured, goal }.row("fs") + "\n"
        };
        let mut targets =
            row("fs::read: tevring", "std", 0.5) + &row("fs::read: tevring", "tokio-capped", 6.0);
        assert!(from_targets(&targets).is_none());
        targets += &row("fs::read: tevring-refused", "tokio-capped", 12.25);
        let (block, chart) = from_targets(&targets).unwrap();
        assert!(block.contains("4 KiB files | tokio | × 6.00 | × 12.25 |\n\n!["), "{block}");
        assert_eq!(chart.panels.len(), 1);
    }
}
