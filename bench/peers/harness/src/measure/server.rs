//! A server under its load.

use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kit::meter::resident_bytes;

use super::load::{Load, Shape};
use crate::contest::{CPU, Contender, Figures, MEMORY, Player};
use crate::host::{Process, cpu_time_at_rest};

/// A turn also lasts until each connection has had two round trips.
const TURN: Duration = Duration::from_millis(30);

pub struct Server {
    /// It is dropped first, so that its resets leave no socket in TIME_WAIT.
    load: Load,
    process: Process,
    memory_at_start: f64,
    memory_each: Option<f64>,
}

/// Starts a server that announces its address.
pub fn launch(cpu: usize, command: &[String]) -> Result<(Process, SocketAddrV4)> {
    let mut process = Process::start(cpu, command)?;
    let line = process.read_line()?;
    let address = line.split_whitespace().find_map(|word| word.parse().ok());
    Ok((process, address.with_context(|| format!("there is no address in {line:?}"))?))
}

/// Starts each contender, and connects its load.
pub fn start_all(
    contenders: &[&Contender],
    shape: Shape,
    start: impl Fn(&Contender) -> Result<Server>,
) -> Result<Vec<Server>> {
    let start = |each: &&Contender| start(each).with_context(|| format!("{} failed", each.name));
    let mut servers = contenders.iter().map(start).collect::<Result<Vec<_>>>()?;
    // A few at a time, so that no server's sockets are older or closer together.
    for _ in 0..shape.connections.div_ceil(8) {
        servers.iter_mut().try_for_each(|server| server.load.connect(8))?;
    }
    Ok(servers)
}

impl Server {
    pub fn new(process: Process, load: Load) -> Result<Self> {
        cpu_time_at_rest(process.id())?;
        let memory_at_start = resident_bytes(process.id())?;
        Ok(Self { load, process, memory_at_start, memory_each: None })
    }
}

impl Player for Server {
    /// The server is idle at both ends of the turn, so its time is that of whole round trips.
    fn take_turn(&mut self) -> Result<Figures> {
        self.load.run(TURN / 6, 1)?;
        let before = cpu_time_at_rest(self.process.id())?;
        let run = self.load.run(TURN, 2)?;
        let cpu = (cpu_time_at_rest(self.process.id())? - before).as_secs_f64();
        ensure!(cpu > 0.0, "the process that was started did none of the work");
        let memory = match self.memory_each {
            Some(memory) => memory,
            None => {
                let growth = resident_bytes(self.process.id())? - self.memory_at_start;
                *self.memory_each.insert(growth / f64::from(self.load.connections()))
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
