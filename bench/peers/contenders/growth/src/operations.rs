//! Operations that are queued on one descriptor.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::FileExt;
use std::os::unix::net;

use anyhow::{Result, ensure};
use rustix::io::Errno;
use tevring::net::UnixStream;
use tevring::op::{Operation, Read, Recv, Send, Write};
use tevring::{Context, Pending};

use crate::support::{Log, each_once, numbers, settle, shuffled};

/// Submits `count` operations, each of which logs its index and its output.
fn submit_many<O: Operation>(
    ctx: &Context,
    count: u32,
    operation: impl Fn(u32) -> O,
) -> (Vec<Pending>, Log<(u32, O::Output)>) {
    let log = Log::new();
    let submit = |index| {
        let log = log.clone();
        ctx.submit(operation(index), move |_, output| log.push((index, output)))
    };
    ((0..count).map(submit).collect(), log)
}

fn was_cancelled(result: &io::Result<usize>) -> bool {
    result.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::CANCELED))
}

pub async fn receives(ctx: &Context, count: u32) -> Result<()> {
    let (near, mut far) = net::UnixStream::pair()?;
    let near = ctx.descriptor(near);
    let (_pending, log) = submit_many(ctx, count, |_| Recv::new(&near, vec![0; 4]));
    for number in 0..count {
        far.write_all(&number.to_le_bytes())?;
        for (index, (result, buffer)) in log.take(1).await {
            ensure!(result? == 4 && buffer == number.to_le_bytes(), "the wrong bytes arrived");
            ensure!(index == number, "a receive ran out of order");
        }
    }
    Ok(())
}

/// Half are cancelled, and the handles of the others are dropped.
pub async fn cancelled_receives(ctx: &Context, count: u32) -> Result<()> {
    let (near, _far) = net::UnixStream::pair()?;
    let near = ctx.descriptor(near);
    let (pending, log) = submit_many(ctx, count, |_| Recv::new(&near, vec![0; 4]));
    settle().await;
    let mut pending = shuffled(pending);
    let dropped = pending.split_off(count as usize / 2);
    pending.iter().for_each(Pending::cancel);
    drop(dropped);
    let ends = log.take(count / 2).await;
    ensure!(ends.len() == pending.len(), "a dropped receive ran its handler");
    ensure!(ends.iter().all(|(_, (result, _))| was_cancelled(result)), "one was not cancelled");
    Ok(())
}

pub async fn sends(ctx: &Context, count: u32) -> Result<()> {
    let (near, far) = net::UnixStream::pair()?;
    let (near, far) = (ctx.descriptor(near), UnixStream::from_std(far)?);
    let message = |index: u32| index.to_le_bytes().repeat(250);
    let (_pending, log) = submit_many(ctx, count, |index| Send::new(&near, message(index)));
    let mut buffer = message(0);
    for index in 0..count {
        far.read_exact(&mut buffer).await?;
        ensure!(buffer == message(index), "the wrong bytes arrived");
    }
    for (_, (result, buffer)) in log.take(count).await {
        ensure!(result? == buffer.len(), "a send was short");
    }
    Ok(())
}

fn unnamed_file() -> Result<File> {
    let path = std::env::temp_dir().join(format!("tevring-growth-{}", std::process::id()));
    let file = File::options().read(true).write(true).create_new(true).open(&path)?;
    fs::remove_file(path)?;
    Ok(file)
}

/// Writes at a file's position go to the thread pool on every back end. A cancel may come too
/// late, so the file must hold just those that report success.
pub async fn file_writes(ctx: &Context, count: u32, cancel: bool) -> Result<()> {
    let file = unnamed_file()?;
    let fd = ctx.descriptor(file.try_clone()?);
    let write = |index: u32| Write::new(&fd, index.to_le_bytes().to_vec());
    let (pending, log) = submit_many(ctx, count, write);
    if cancel {
        settle().await;
        shuffled(pending.iter().collect()).into_iter().for_each(Pending::cancel);
    }
    let (mut ends, mut expected) = (log.take(count).await, Vec::new());
    ends.sort_by_key(|&(index, _)| index);
    for (_, (result, buffer)) in ends {
        if !(cancel && was_cancelled(&result)) {
            ensure!(result? == 4, "a write was short");
            expected.extend(buffer);
        }
    }
    let mut written = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut written, 0)?;
    ensure!(written == expected, "the file holds the wrong bytes");
    Ok(())
}

/// Reads at offsets do not wait for each other.
pub async fn file_reads(ctx: &Context, count: u32) -> Result<()> {
    let mut file = unnamed_file()?;
    file.write_all(&numbers(count))?;
    let fd = ctx.descriptor(file);
    let read = |index| Read::new(&fd, vec![0; 4]).at(u64::from(index) * 4);
    let (_pending, log) = submit_many(ctx, count, read);
    let mut seen = Vec::new();
    for (index, (result, buffer)) in log.take(count).await {
        ensure!(result? == 4 && buffer == index.to_le_bytes(), "the wrong bytes were read");
        seen.push(index);
    }
    each_once(seen, count)
}
