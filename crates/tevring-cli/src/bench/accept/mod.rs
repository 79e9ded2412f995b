//! `tevring bench accept`: what each way of accepting costs a server whose clients are brief.

mod clients;
mod server;

use tevring::Backend::{Epoll, IoUring};

use self::server::{BACKLOG, Server, Way};
use super::harness::{Benchmark, Comparison, Contender, Named, Problem, reserve_descriptors};

pub const NOTES: &str = "\
The server is that of `tevring echo`, on a loopback port, and only its thread's CPU
time counts. The clients come from a thread on a second CPU. They close with a reset,
so that no port is left in TIME_WAIT. Without --rounds, every row serves at least
10,000 clients in each workload.

Examples:
  tevring bench accept
  tevring bench accept --workloads burst --rows multishot --rounds 301
  tevring bench accept --json | jq '.workloads[] | {name, comparisons}'";

pub struct Accept;

impl Benchmark for Accept {
    /// How many clients connect together.
    type Workload = Named<usize>;
    type Row = Named<Way>;
    type Fixture = usize;

    const NAME: &str = "accept";
    const WORKLOADS: &[Named<usize>] = &[
        Named::new("serial", 1, "One client at a time connects, echoes 128 bytes and closes"),
        Named::new("burst", 32, "32 clients at a time connect, echo 128 bytes and close"),
    ];
    #[rustfmt::skip]
    const ROWS: &[Named<Way>] = &[
        Named::new("single-shot", Way { backend: IoUring, multishot: false, direct: false }, "A ring request for each client"),
        Named::new("multishot", Way { backend: IoUring, multishot: true, direct: false }, "One ring request for all clients"),
        Named::new("multishot-direct", Way { backend: IoUring, multishot: true, direct: true }, "The same, into direct descriptors"),
        Named::new("epoll", Way { backend: Epoll, multishot: true, direct: false }, "Multishot as it is emulated without the ring"),
    ];
    const UNIT: &str = "clients";
    const BASELINE: &str = "single-shot";
    #[rustfmt::skip]
    const COMPARISONS: &[Comparison] = &[
        Comparison::new("multishot-vs-single-shot", ["multishot", "single-shot"], "multishot against single-shot"),
        Comparison::new("direct-vs-single-shot", ["multishot-direct", "single-shot"], "multishot with direct descriptors against single-shot"),
        Comparison::new("direct-vs-multishot", ["multishot-direct", "multishot"], "direct against ordinary descriptors, both multishot"),
    ];
    const USES_SECOND_CPU: bool = true;
    const LEAST_WORK: u64 = 10_000;

    fn fixture(&self, workload: &Named<usize>) -> Result<usize, Problem> {
        // The limit also bounds the file table. Accepting into that is multishot only while it has
        // room for three backlogs, beside the connections and the quarter kept for registered files.
        reserve_descriptors(6 * u64::from(BACKLOG)).map(|()| workload.spec)
    }

    fn contender(&self, &burst: &usize, row: &Named<Way>) -> Result<Box<dyn Contender>, Problem> {
        Ok(Box::new(Server::new(row.spec, burst)?))
    }
}
