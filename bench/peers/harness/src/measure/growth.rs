//! Many of one thing on one other, at two sizes, on the ring and with it refused.

use std::time::Duration;

use anyhow::Result;

use crate::contest::{self, Choice, Contender, Contest, Role, Workload, in_repository};
use crate::host::{Cpus, Process};

/// Otherwise the larger size alone would give its memory back after each turn, and fault it in again.
const KEEP_MEMORY: &str =
    "GLIBC_TUNABLES=glibc.malloc.trim_threshold=1073741824:glibc.malloc.mmap_threshold=33554432";

/// The name is that of a workload of `with-growth`, and the terms are its two sizes. One that has
/// become quadratic gets fewer rounds.
const fn sized(
    name: &'static str,
    sizes: [u32; 2],
    title: &'static str,
) -> Workload<(&'static str, [u32; 2])> {
    let mut workload = Workload::new([name, title], [1, 9], (name, sizes));
    workload.schedule.time_limit = Duration::from_millis(1500);
    workload
}

#[rustfmt::skip]
const WORKLOADS: &[Workload<(&str, [u32; 2])>] = &[
    sized("writers", [500, 5000], "Tasks that each write 4,000 bytes to one stream"),
    sized("writers-flushing", [500, 5000], "Tasks that each write to one stream and flush it"),
    sized("writers-partial", [500, 5000], "Tasks that share one stream by `write`, not `write_all`"),
    sized("dropped-read", [400_000, 4_000_000], "Bytes of a dropped `read_exact`, then reads of 16"),
    sized("retried-read", [400_000, 4_000_000], "Bytes of a `read_exact` retried under a timeout"),
    sized("readers", [200, 2000], "Readers of one stream"),
    sized("readers-dropped", [1000, 10_000], "Readers of one stream, dropped"),
    sized("acceptors", [100, 1000], "Acceptors on one listener"),
    sized("udp-receivers", [200, 2000], "Receivers on one UDP socket"),
    sized("udp-senders", [500, 5000], "Senders on one UDP socket"),
    sized("unix-senders", [300, 3000], "Senders on one full Unix datagram socket"),
    sized("receives", [1000, 10_000], "Receives queued on one descriptor"),
    sized("receives-cancelled", [2000, 20_000], "Receives queued on one descriptor, cancelled"),
    sized("sends", [1000, 10_000], "Sends queued on one descriptor"),
    sized("file-writes", [200, 2000], "Writes of one file, queued for the thread pool"),
    sized("file-writes-cancelled", [1000, 10_000], "Writes of one file, cancelled"),
    sized("file-reads", [1000, 10_000], "Reads at offsets of one file"),
    sized("watches", [500, 5000], "Watches on one descriptor"),
    sized("watches-dropped", [1000, 10_000], "Watches on one descriptor, dropped"),
    sized("readable", [500, 5000], "Tasks in `io::readable` on one descriptor"),
    sized("signal-waiters", [200, 2000], "Tasks that wait on one `Signals`"),
    sized("signal-handlers", [500, 5000], "Handlers of one signal"),
    sized("immediates", [2000, 20_000], "Immediates, half of them cancelled"),
    sized("sleeps", [2000, 20_000], "Sleeps under timeouts"),
    sized("posts", [5000, 50_000], "Posts from another thread"),
    sized("blocking", [1000, 10_000], "Closures queued by `spawn_blocking`"),
    sized("wakes", [300, 3000], "Wakes between one pair of threads"),
    sized("wakes-two-pairs", [300, 3000], "Wakes within each of two pairs of threads"),
    sized("pairs", [1, 2], "Independent pairs of threads that wake each other"),
];

/// The smaller and the larger size of a workload.
pub fn sizes(name: &str) -> Option<[u32; 2]> {
    WORKLOADS.iter().find(|workload| workload.name == name).map(|workload| workload.terms.1)
}

pub fn measure(choice: &Choice, cpus: Cpus) -> Result<Vec<Contest>> {
    let roster = |&(name, sizes): &(&str, [u32; 2])| {
        let sized = |way, label, size| Contender {
            arguments: format!("{name} {size}"),
            ..Contender::built(&format!("{way}-{label}"), Role::Ours, "growth")
        };
        let both = |way| [sized(way, "small", sizes[0]), sized(way, "large", sizes[1])];
        ["ring", "refused"].map(both).concat()
    };
    let start = |name: &str, contender: &Contender| {
        let mut command: Vec<String> = vec!["env".into(), KEEP_MEMORY.into()];
        if contender.name.starts_with("refused") {
            let refuse = in_repository("target/samba/refuse-io-uring");
            command.extend(["TEVRING_BACKEND=auto".into(), refuse.display().to_string()]);
        } else {
            command.push("TEVRING_BACKEND=io_uring".into());
        }
        if name.ends_with("pairs") {
            let both = format!("{},{}", cpus.contenders, cpus.harness);
            command.extend(["taskset".into(), "-c".into(), both]);
        }
        Process::start(cpus.contenders, &[command, contender.command(&[])].concat())
    };
    contest::hold(choice, WORKLOADS, roster, |(name, _), contenders| {
        contenders.iter().map(|contender| start(name, contender)).collect()
    })
}
