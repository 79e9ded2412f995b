//! Tasks that share one socket.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_lite::future::or;
use tevring::net::{UdpSocket, UnixDatagram, UnixListener, UnixStream};
use tevring::time;

use crate::support::{
    each_once, join_all, numbers, serve_one_by_one, settle, shuffled, spawn_many,
};

const CHUNK: usize = 4000;
const LOOPBACK: &str = "127.0.0.1:0";

#[derive(Clone, Copy, PartialEq)]
pub enum Writing {
    Whole,
    Flushed,
    /// By `write`, which may be short.
    Partial,
}

/// Partial writes may interleave, so the bytes are checked by how often each value arrives.
pub async fn writers(count: u32, how: Writing) -> Result<()> {
    let (near, far) = UnixStream::pair()?;
    let write = async move |near: &UnixStream, index| {
        let mut rest = &vec![index as u8; CHUNK][..];
        if how == Writing::Partial {
            while !rest.is_empty() {
                rest = &rest[near.write(rest).await?..];
            }
            return Ok(());
        }
        near.write_all(rest).await?;
        if how == Writing::Flushed { near.flush().await } else { Ok(()) }
    };
    let tasks = spawn_many(count, &Rc::new(near), write).await;
    let (mut expected, mut seen, mut buffer) = ([0; 256], [0; 256], vec![0; 1 << 16]);
    (0..count).for_each(|index| expected[index as usize % 256] += CHUNK);
    while let length @ 1.. = far.read(&mut buffer).await? {
        buffer[..length].chunk_by(u8::eq).for_each(|run| seen[usize::from(run[0])] += run.len());
    }
    ensure!(seen == expected, "the wrong bytes arrived");
    join_all(tasks).await
}

/// Each 2,000 bytes are read as 16 and then the rest, which keeps a quadratic turn short.
pub async fn small_reads_after_a_dropped_one(size: u32) -> Result<()> {
    let ((near, far), sent) = (UnixStream::pair()?, numbers(size / 4));
    let mut buffer = vec![0; sent.len() + 1];
    let read = async { bail!("a read ended early: {:?}", near.read_exact(&mut buffer).await) };
    or(read, async { anyhow::Ok(far.write_all(&sent).await?) }).await?;

    buffer.fill(0);
    for piece in buffer[..sent.len()].chunks_mut(2000) {
        let (small, rest) = piece.split_at_mut(piece.len().min(16));
        near.read_exact(small).await?;
        near.read_exact(rest).await?;
    }
    ensure!(buffer.starts_with(&sent), "the wrong bytes arrived");
    Ok(())
}

/// The read times out after each 4,000 bytes.
pub async fn retried_read(size: u32) -> Result<()> {
    let ((near, far), sent) = (UnixStream::pair()?, numbers(size / 4));
    let (mut buffer, mut chunks) = (vec![0; sent.len()], sent.chunks(CHUNK));
    loop {
        if let Some(chunk) = chunks.next() {
            far.write_all(chunk).await?;
        }
        let read = time::timeout(Duration::from_micros(100), near.read_exact(&mut buffer));
        if let Ok(result) = read.await {
            result?;
            ensure!(buffer == sent, "the wrong bytes arrived");
            return Ok(());
        }
    }
}

async fn read_number(stream: &UnixStream) -> Result<[u8; 4]> {
    let mut number = [0; 4];
    stream.read_exact(&mut number).await?;
    Ok(number)
}

pub async fn readers(count: u32) -> Result<()> {
    let (near, far) = UnixStream::pair()?;
    serve_one_by_one(count, near, read_number, async |number| Ok(far.write_all(&number).await?))
        .await
}

pub async fn dropped_readers(count: u32) -> Result<()> {
    let (near, far) = UnixStream::pair()?;
    let near = Rc::new(near);
    let tasks = spawn_many(count, &near, async |near, _| read_number(near).await).await;
    shuffled(tasks).into_iter().for_each(|task| task.abort());
    settle().await;
    far.write_all(b"next").await?;
    ensure!(read_number(&near).await? == *b"next", "the wrong bytes arrived");
    Ok(())
}

/// A Unix listener, as TCP would fill the machine with closed connections.
pub async fn acceptors(count: u32) -> Result<()> {
    let name = format!("\0tevring-growth-{}-{}", std::process::id(), fastrand::u64(..));
    let accept = async |listener: &UnixListener| read_number(&listener.accept().await?.0).await;
    let connect =
        async |number: [u8; 4]| Ok(UnixStream::connect(&name).await?.write_all(&number).await?);
    serve_one_by_one(count, UnixListener::bind(&name)?, accept, connect).await
}

pub async fn udp_receivers(count: u32) -> Result<()> {
    let near = UdpSocket::from_std(std::net::UdpSocket::bind(LOOPBACK)?)?;
    let far = std::net::UdpSocket::bind(LOOPBACK)?;
    far.connect(near.local_addr()?)?;
    let receive = async |near: &UdpSocket| {
        let mut number = [0; 4];
        ensure!(near.recv_from(&mut number).await?.0 == 4, "a datagram was cut");
        Ok(number)
    };
    serve_one_by_one(count, near, receive, async |number| Ok(far.send(&number).map(drop)?)).await
}

/// Each 50 senders have a receiver of their own, so that none overflows.
pub async fn udp_senders(count: u32) -> Result<()> {
    let bind = || std::net::UdpSocket::bind(LOOPBACK);
    let receivers = (0..count.div_ceil(50)).map(|_| bind()).collect::<Result<Vec<_>, _>>()?;
    let addresses = receivers.iter().map(|far| far.local_addr()).collect::<Result<Vec<_>, _>>()?;
    let shared = Rc::new((UdpSocket::from_std(bind()?)?, addresses));
    let tasks = spawn_many(count, &shared, async |(near, addresses), index: u32| {
        near.send_to(&index.to_le_bytes(), addresses[index as usize / 50]).await.map(drop)
    });
    join_all(tasks.await).await?;

    let (mut seen, mut number) = (Vec::new(), [0; 4]);
    for far in receivers {
        far.set_nonblocking(true)?;
        while let Ok(4) = far.recv(&mut number) {
            seen.push(u32::from_le_bytes(number));
        }
    }
    each_once(seen, count)
}

/// Unlike UDP on loopback, a Unix socket makes its senders wait. They are large so that even the
/// smaller size does.
pub async fn blocked_senders(count: u32) -> Result<()> {
    let (near, far) = UnixDatagram::pair()?;
    let message = |index: u32| index.to_le_bytes().repeat(CHUNK / 4);
    let send = async move |near: &UnixDatagram, index| near.send(&message(index)).await.map(drop);
    let tasks = spawn_many(count, &Rc::new(near), send).await;
    let (mut seen, mut buffer) = (Vec::new(), vec![0; CHUNK]);
    for _ in 0..count {
        let length = far.recv(&mut buffer).await?;
        let index = u32::from_le_bytes(buffer[..4].try_into()?);
        ensure!(buffer[..length] == message(index), "the wrong bytes arrived");
        seen.push(index);
    }
    each_once(seen, count)?;
    join_all(tasks).await
}
