//! Work that needs no outside load: each core plays ping-pong over pairs of sockets.

use std::sync::Barrier;
use std::time::Instant;

use anyhow::{Context, Result};

pub const PAIRS: usize = 32;
pub const ROUND_TRIPS: usize = 400;
pub const BALL: usize = 128;

/// `play` runs the threads, which wait at the barrier, and gives when each began and ended.
pub fn compete(
    threads: usize,
    play: impl Fn(&Barrier) -> Result<Vec<(Instant, Instant)>>,
) -> Result<()> {
    crate::meter::take_turns(|| {
        let spans = play(&Barrier::new(threads))?;
        let began = spans.iter().map(|span| span.0).min().context("there is no core")?;
        let ended = spans.iter().map(|span| span.1).max().context("there is no core")?;
        Ok([("time", (ended - began).as_nanos() as f64 / (threads * PAIRS * ROUND_TRIPS) as f64)])
    })
}
