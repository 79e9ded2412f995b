//! Work that needs no outside load, on one core or on several: tasks that play ping-pong over
//! pairs of sockets.

use std::io;
use std::sync::Barrier;
use std::time::Instant;

use anyhow::Result;
use tevring::cores::{Core, Launcher};
use tevring::net::UnixStream;
use tevring::task::JoinSet;

const PAIRS: usize = 32;
const ROUND_TRIPS: usize = 400;

async fn play(stream: UnixStream, serves_first: bool) -> io::Result<()> {
    let mut ball = [0; 128];
    for round in 0..ROUND_TRIPS {
        if serves_first {
            stream.write_all(&[round as u8; 128]).await?;
        }
        stream.read_exact(&mut ball).await?;
        assert_eq!(ball, [round as u8; 128]);
        if !serves_first {
            stream.write_all(&ball).await?;
        }
    }
    Ok(())
}

/// When this core began and ended.
async fn one_core(_: Core, start: &Barrier) -> io::Result<(Instant, Instant)> {
    let mut players = JoinSet::new();
    for _ in 0..PAIRS {
        let (first, second) = UnixStream::pair()?;
        players.spawn(play(first, true));
        players.spawn(play(second, false));
    }
    start.wait();
    let began = Instant::now();
    players.join_all().await.into_iter().collect::<io::Result<()>>()?;
    Ok((began, Instant::now()))
}

pub fn compete(threads: usize) -> Result<()> {
    kit::meter::take_turns(|| {
        let start = Barrier::new(threads);
        let spans =
            Launcher::new().threads(threads).pin(true).run(|core| one_core(core, &start))?;
        let began = spans.iter().map(|span| span.0).min().expect("there is a core");
        let ended = spans.iter().map(|span| span.1).max().expect("there is a core");
        Ok([("time", (ended - began).as_nanos() as f64 / (threads * PAIRS * ROUND_TRIPS) as f64)])
    })
}
