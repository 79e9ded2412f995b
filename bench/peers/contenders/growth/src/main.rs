//! `with-growth WORKLOAD SIZE`: many of one thing on one other, timed as a whole.
//!
//! The harness runs two sizes side by side. The context lasts for all turns, so that its fixed
//! costs hide nothing.

mod events;
mod operations;
mod sockets;
mod support;
mod threads;

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use kit::meter::{cpu_each, take_turns};
use tevring::{Context, time};

use self::sockets::Writing;

/// A lost wake-up should fail the turn, and not hang the run.
const LONGEST_TURN: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let [workload, size] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: with-growth WORKLOAD SIZE");
    };
    let (size, ctx) = (size.parse()?, Context::new()?);
    let turn = || {
        let work = async { time::timeout(LONGEST_TURN, run(&ctx, workload, size)).await };
        ctx.block_on(work)?.context("the turn did not end")?.map(|()| 1)
    };
    take_turns(|| Ok([("cpu", cpu_each(turn)?)]))
}

async fn run(ctx: &Context, workload: &str, size: u32) -> Result<()> {
    match workload {
        "writers" => sockets::writers(size, Writing::Whole).await,
        "writers-flushing" => sockets::writers(size, Writing::Flushed).await,
        "writers-partial" => sockets::writers(size, Writing::Partial).await,
        "dropped-read" => sockets::small_reads_after_a_dropped_one(size).await,
        "retried-read" => sockets::retried_read(size).await,
        "readers" => sockets::readers(size).await,
        "readers-dropped" => sockets::dropped_readers(size).await,
        "acceptors" => sockets::acceptors(size).await,
        "udp-receivers" => sockets::udp_receivers(size).await,
        "udp-senders" => sockets::udp_senders(size).await,
        "unix-senders" => sockets::blocked_senders(size).await,
        "receives" => operations::receives(ctx, size).await,
        "receives-cancelled" => operations::cancelled_receives(ctx, size).await,
        "sends" => operations::sends(ctx, size).await,
        "file-writes" => operations::file_writes(ctx, size, false).await,
        "file-writes-cancelled" => operations::file_writes(ctx, size, true).await,
        "file-reads" => operations::file_reads(ctx, size).await,
        "watches" => events::watches(ctx, size).await,
        "watches-dropped" => events::dropped_watches(ctx, size).await,
        "readable" => events::readable(size).await,
        "signal-waiters" => events::signal_waiters(size).await,
        "signal-handlers" => events::signal_handlers(ctx, size).await,
        "immediates" => events::immediates(ctx, size).await,
        "sleeps" => events::sleeps(size).await,
        "posts" => threads::posts(ctx, size).await,
        "blocking" => threads::blocking(size).await,
        "wakes" => threads::wakes(1, size),
        "wakes-two-pairs" => threads::wakes(2, size),
        "pairs" => threads::wakes(size, 1000),
        _ => bail!("there is no workload {workload}"),
    }
}
