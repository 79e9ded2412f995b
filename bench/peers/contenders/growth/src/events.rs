//! Watches on one descriptor, handlers of one signal, and immediates and sleeps on one context.

use std::io::{self, PipeReader, Write};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{self, getpid, kill_process};
use tevring::signal::Signals;
use tevring::{Context, Interest, Signal, Watch, time};

use crate::support::{Log, each_once, join_all, serve_one_by_one, settle, shuffled, spawn_many};

/// Each watch logs its index once.
fn watch_many(ctx: &Context, count: u32, fd: &PipeReader, log: &Log<u32>) -> Result<Vec<Watch>> {
    let watch = |index| {
        let log = log.clone();
        Ok(ctx.watch_borrowed(fd, Interest::READ, move |_, event| {
            log.push(index);
            event.cancel();
        })?)
    };
    (0..count).map(watch).collect()
}

pub async fn watches(ctx: &Context, count: u32) -> Result<()> {
    let ((reader, mut writer), log) = (io::pipe()?, Log::new());
    let _watches = watch_many(ctx, count, &reader, &log)?;
    settle().await;
    writer.write_all(b"x")?;
    each_once(log.take(count).await, count)
}

pub async fn dropped_watches(ctx: &Context, count: u32) -> Result<()> {
    let ((reader, mut writer), log) = (io::pipe()?, Log::new());
    let watches = watch_many(ctx, count, &reader, &log)?;
    settle().await;
    drop(shuffled(watches));
    writer.write_all(b"x")?;
    settle().await;
    each_once(log.take(0).await, 0)
}

/// Half are dropped before the pipe becomes readable.
pub async fn readable(count: u32) -> Result<()> {
    let (reader, mut writer) = io::pipe()?;
    let wait = async |reader: &PipeReader, _| tevring::io::readable(reader).await;
    let mut tasks = shuffled(spawn_many(count, &Rc::new(reader), wait).await);
    ensure!(!tasks.iter().any(|task| task.is_finished()), "an empty pipe was readable");
    tasks.drain(count as usize / 2..).for_each(|task| task.abort());
    writer.write_all(b"x")?;
    join_all(tasks).await
}

fn raise() -> Result<()> {
    Ok(kill_process(getpid(), process::Signal::USR1)?)
}

/// Each arrival goes to one task, which takes the number that was set aside for it.
pub async fn signal_waiters(count: u32) -> Result<()> {
    let number = Rc::new(std::cell::Cell::new([0; 4]));
    let shared = (Signals::new(Signal::USR1)?, number.clone());
    let send = async |next| {
        number.set(next);
        raise()
    };
    serve_one_by_one(
        count,
        shared,
        async |(signals, number)| {
            ensure!(signals.recv().await == 1, "a signal was counted twice");
            Ok(number.get())
        },
        send,
    )
    .await
}

pub async fn signal_handlers(ctx: &Context, count: u32) -> Result<()> {
    let log = Log::new();
    let add = |index| {
        let log = log.clone();
        ctx.signal(Signal::USR1, move |_, _| log.push(index))
    };
    let _handlers = shuffled((0..count).map(add).collect::<Result<_, _>>()?);
    raise()?;
    each_once(log.take(count).await, count)
}

/// Every other one is cancelled.
pub async fn immediates(ctx: &Context, count: u32) -> Result<()> {
    let log = Log::new();
    let add = |index| {
        let log = log.clone();
        (index, ctx.immediate(move |_| log.push(index)))
    };
    let mut immediates = shuffled((0..count).map(add).collect());
    immediates.retain(|(index, _)| index % 2 == 0);
    let ran = log.take(count / 2).await;
    ensure!(ran.into_iter().eq((0..count).step_by(2)), "the wrong immediates ran");
    Ok(())
}

/// Each is under a timeout, which is then cancelled.
pub async fn sleeps(count: u32) -> Result<()> {
    let sleep = async |(): &(), index: u32| {
        let deadline = time::now() + Duration::from_micros(u64::from(index * 7919 % 1000));
        time::timeout(Duration::from_secs(3600), time::sleep_until(deadline)).await?;
        if time::now() < deadline { Err(io::Error::other("a sleep ended early")) } else { Ok(()) }
    };
    join_all(spawn_many(count, &Rc::new(()), sleep).await).await
}
