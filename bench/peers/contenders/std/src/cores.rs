//! The ping-pong's reads and writes alone, which show how well the machine itself scales.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use kit::cores::{BALL, PAIRS, ROUND_TRIPS};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

fn one_core(index: usize, start: &Barrier) -> Result<(Instant, Instant)> {
    let (allowed, mut own) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(index).inspect(|&cpu| own.set(cpu));
    sched_setaffinity(None, &own)?;
    let pairs = (0..PAIRS).map(|_| UnixStream::pair()).collect::<Result<Vec<_>, _>>()?;
    start.wait();
    let (began, mut ball) = (Instant::now(), [0; BALL]);
    for (first, second) in pairs.iter().cycle().take(PAIRS * ROUND_TRIPS) {
        for (mut from, mut to) in [(first, second), (second, first)] {
            from.write_all(&ball)?;
            to.read_exact(&mut ball)?;
        }
    }
    Ok((began, Instant::now()))
}

pub fn compete(threads: usize) -> Result<()> {
    kit::cores::compete(threads, |start| {
        thread::scope(|scope| {
            let all: Vec<_> =
                (0..threads).map(|index| scope.spawn(move || one_core(index, start))).collect();
            all.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
        })
    })
}
