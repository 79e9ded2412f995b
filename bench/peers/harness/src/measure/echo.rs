//! Echo servers, each under the same load in turn.

use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::{Context, Result};

use super::load::{Load, Protocol, Shape};
use super::server::{self, Server};
use crate::contest::{self, Choice, Contender, Contest, Role, Workload, in_repository};
use crate::host::{self, Cpus};

#[derive(Clone, Copy)]
struct Terms {
    shape: Shape,
    ring_refused: bool,
}

const fn steady(connections: u32, size: usize) -> Terms {
    Terms { shape: Shape { connections, size, protocol: Protocol::Echo }, ring_refused: false }
}

const fn refused(connections: u32) -> Terms {
    Terms { ring_refused: true, ..steady(connections, 128) }
}

const RECONNECTING: Terms = Terms {
    shape: Shape { connections: 32, size: 128, protocol: Protocol::EchoOnce },
    ring_refused: false,
};

const WORKLOADS: &[Workload<Terms>] = &[
    Workload::new(["1", "1 connection"], [8, 6], steady(1, 128)),
    Workload::new(["64", "64 connections"], [10, 8], steady(64, 128)),
    Workload::new(["1000", "1,000 connections"], [10, 7], steady(1000, 128)),
    Workload::new(["10000", "10,000 connections"], [3, 4], steady(10_000, 128)),
    Workload::new(["16k", "16 KiB, 64 connections"], [8, 6], steady(64, 16_384)),
    Workload::new(["new", "A new connection each"], [8, 7], RECONNECTING),
    Workload::new(["refused-64", "Ring refused, 64"], [10, 7], refused(64)),
    Workload::new(["refused-1000", "Ring refused, 1,000"], [10, 6], refused(1000)),
];

/// A pool is used in rotation, so one that is larger than the load needs spoils the cache.
fn pool_for(connections: u32) -> u32 {
    (2 * connections).next_power_of_two().clamp(16, 2048)
}

fn roster(terms: &Terms) -> Vec<Contender> {
    let peer = |name| Contender::built(name, Role::Peer, name);
    let arguments = "echo --listen 127.0.0.1:0 --buffer-size {size} --buffers {buffers}";
    let callbacks =
        Contender::new("callback", Role::Ours, in_repository("target/release/tevring"), arguments);
    let tasks = Contender::built("async", Role::Ours, "tevring");
    let owned = tasks.with_flag("owned");
    let mut roster = vec![callbacks, tasks];
    // Only large messages are worth not copying.
    roster.extend((terms.shape.size > 4096).then_some(owned));
    roster.extend([peer("tokio"), peer("libuv")]);
    if !terms.ring_refused {
        // compio slows down badly when its pool runs dry, so it has a buffer for every connection.
        let connections = terms.shape.connections;
        let buffers = pool_for(connections).max(connections.next_power_of_two());
        let arguments = format!("--multishot echo {{size}} {buffers}");
        let multishot = Contender { name: "compio-multishot".into(), arguments, ..peer("compio") };
        let bare = Contender::built("bare-ring", Role::Yardstick, "ring");
        roster.extend([peer("monoio"), peer("compio"), multishot, bare]);
    }
    roster
}

pub fn measure(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    contest::hold(choice, WORKLOADS, roster, |terms, contenders| {
        let shape @ Shape { connections, size, .. } = terms.shape;
        let task = ["echo".into(), size.max(4096).to_string(), pool_for(connections).to_string()];
        server::start_all(contenders, shape, |contender| {
            let contender = Contender { ring_refused: terms.ring_refused, ..contender.clone() };
            let (process, address) = server::launch(cpu, &contender.command(&task))?;
            Server::new(process, Load::new(address, shape)?)
        })
    })
}

/// Puts one workload's load on a server that was started by hand.
pub fn load_only(address: SocketAddrV4, workload: &str, seconds: u16) -> Result<()> {
    let workload = WORKLOADS.iter().find(|known| known.name == workload);
    let shape = workload.context("there is no such echo workload")?.terms.shape;
    host::pinned(Cpus::find()?.harness, || {
        let mut load = Load::new(address, shape)?;
        load.connect(shape.connections)?;
        for _ in 0..seconds {
            let run = load.run(Duration::from_secs(1), 1)?;
            println!("{:.0} round trips a second, p99 {:.0?}", run.rate(), run.p99);
        }
        Ok(())
    })
}
