//! Echo servers, each under the same load in turn.

mod load;
mod messages;

use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kit::meter::resident_bytes;

use self::load::{Load, Shape};
use crate::contest::{
    self, CPU, Choice, Contender, Contest, Figures, MEMORY, Player, Role, Workload, in_repository,
};
use crate::host::{self, Cpus, Process};

/// A turn also lasts until each connection has had two round trips.
const TURN: Duration = Duration::from_millis(30);

#[derive(Clone, Copy)]
struct Terms {
    shape: Shape,
    ring_refused: bool,
}

const fn steady(connections: u32, size: usize) -> Terms {
    Terms { shape: Shape { connections, size, reconnect: false }, ring_refused: false }
}

const fn refused(connections: u32) -> Terms {
    Terms { ring_refused: true, ..steady(connections, 128) }
}

const RECONNECTING: Terms =
    Terms { shape: Shape { connections: 32, size: 128, reconnect: true }, ring_refused: false };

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
    let callbacks = Contender {
        name: "callback".into(),
        role: Role::Ours,
        program: in_repository("target/release/tevring"),
        arguments: "echo --listen 127.0.0.1:0 --buffer-size {size} --buffers {buffers}".into(),
    };
    let tasks = Contender::built("async", Role::Ours, "tevring");
    let owned = Contender {
        name: "async-owned".into(),
        arguments: "--owned {task}".into(),
        ..tasks.clone()
    };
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
        let start = |contender: &&Contender| {
            Server::start(cpu, contender, terms)
                .with_context(|| format!("{} failed", contender.name))
        };
        let mut servers = contenders.iter().map(start).collect::<Result<Vec<_>>>()?;
        // A few at a time, so that no server's sockets are older or closer together.
        for _ in 0..terms.shape.connections.div_ceil(8) {
            servers.iter_mut().try_for_each(|server| server.load.connect(8))?;
        }
        Ok(servers)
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

struct Server {
    /// It is dropped first, so that its resets leave no socket in TIME_WAIT.
    load: Load,
    process: Process,
    connections: u32,
    memory_at_start: f64,
    memory_each: Option<f64>,
}

impl Server {
    fn start(cpu: usize, contender: &Contender, terms: &Terms) -> Result<Self> {
        let Shape { connections, size, .. } = terms.shape;
        let task = ["echo".into(), size.max(4096).to_string(), pool_for(connections).to_string()];
        let mut command = contender.command(&task);
        if terms.ring_refused {
            command.insert(0, in_repository("target/samba/refuse-io-uring").display().to_string());
        }
        let mut process = Process::start(cpu, &command)?;
        let line = process.read_line()?;
        let address = line.split_whitespace().find_map(|word| word.parse().ok());
        let address = address.with_context(|| format!("there is no address in {line:?}"))?;
        process.cpu_time_at_rest()?;
        let (load, memory_at_start) =
            (Load::new(address, terms.shape)?, resident_bytes(process.id())?);
        Ok(Self { load, process, connections, memory_at_start, memory_each: None })
    }
}

impl Player for Server {
    /// The server is idle at both ends of the turn, so its time is that of whole round trips.
    fn take_turn(&mut self) -> Result<Figures> {
        self.load.run(TURN / 6, 1)?;
        let before = self.process.cpu_time_at_rest()?;
        let run = self.load.run(TURN, 2)?;
        let cpu = (self.process.cpu_time_at_rest()? - before).as_secs_f64();
        ensure!(cpu > 0.0, "the process that was started did none of the work");
        let memory = match self.memory_each {
            Some(memory) => memory,
            None => {
                let growth = resident_bytes(self.process.id())? - self.memory_at_start;
                *self.memory_each.insert(growth / f64::from(self.connections))
            }
        };
        let figures = [
            (CPU, cpu * 1e9 / run.round_trips as f64),
            ("rate", run.rate()),
            ("p99", run.p99.as_secs_f64() * 1e6),
            ("busy", cpu * 100.0 / run.elapsed.as_secs_f64()),
            (MEMORY, memory),
        ];
        Ok(figures.map(|(name, value)| (name.into(), value)).into())
    }
}
