//! Ping-pong between tasks, on each core of a launcher.

use std::io;
use std::sync::Barrier;
use std::time::Instant;

use anyhow::Result;
use kit::cores::{BALL, PAIRS, ROUND_TRIPS};
use tevring::cores::{Core, Launcher};
use tevring::net::UnixStream;
use tevring::task::JoinSet;

async fn play(stream: UnixStream, serves_first: bool) -> io::Result<()> {
    let mut ball = [0; BALL];
    for round in 0..ROUND_TRIPS {
        if serves_first {
            stream.write_all(&[round as u8; BALL]).await?;
        }
        stream.read_exact(&mut ball).await?;
        assert_eq!(ball, [round as u8; BALL]);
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
    let launcher = || Launcher::new().threads(threads).pin(true);
    kit::cores::compete(threads, |start| Ok(launcher().run(|core| one_core(core, start))?))
}
