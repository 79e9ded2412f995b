//! compio on io_uring: with plain reads and writes, or, given `--multishot` first, with multishot
//! accept and receive and its buffer pool.

mod files;
mod pages;

use std::io;
use std::num::NonZero;
use std::pin::pin;

use anyhow::{Context, Result};
use compio::BufResult;
use compio::driver::ProactorBuilder;
use compio::io::{AsyncRead, AsyncReadMulti, AsyncWriteExt};
use compio::net::{TcpListener, TcpStream};
use compio::runtime::{Runtime, spawn};
use futures_util::StreamExt;
use kit::Task;
use kit::files::Access;

fn main() -> Result<()> {
    let (task, flag) = Task::with_flag()?;
    let multishot = flag.as_deref() == Some("--multishot");
    // The flags that its documentation offers a single thread, and room for a completion from each
    // connection. `taskrun_flag` is left off: compio does not sleep while the kernel has it raised.
    let mut ring = ProactorBuilder::new();
    ring.single_issuer(true).coop_taskrun(true).defer_taskrun(true);
    ring.capacity(4096).cqsize(16_384);
    let buffers = match task {
        Task::Echo(buffers) => buffers,
        Task::Files(job) if job.access == Access::Whole => {
            return files::compete(job, &Runtime::builder().with_proactor(ring).build()?);
        }
        _ => return kit::not_entered(),
    };
    ring.buffer_pool_size(NonZero::new(buffers.count).context("a pool needs buffers")?);
    ring.buffer_pool_buffer_len(buffers.size).buffer_pool_allocator::<pages::Pages>();

    Runtime::builder().with_proactor(ring).build()?.block_on(async {
        let listener = kit::echo::listen()?;
        listener.set_nonblocking(false)?;
        let listener = TcpListener::from_std(listener)?;
        if multishot {
            let mut incoming = listener.incoming();
            while let Some(stream) = incoming.next().await {
                spawn(echo_from_pool(stream?)).detach();
            }
            return Ok(());
        }
        loop {
            spawn(echo(listener.accept().await?.0, Vec::with_capacity(buffers.size))).detach();
        }
    })
}

async fn echo(mut stream: TcpStream, mut buffer: Vec<u8>) -> io::Result<()> {
    loop {
        let BufResult(read, filled) = stream.read(buffer).await;
        if read? == 0 {
            return Ok(());
        }
        let BufResult(written, emptied) = stream.write_all(filled).await;
        written?;
        buffer = emptied;
        buffer.clear();
    }
}

async fn echo_from_pool(stream: TcpStream) -> io::Result<()> {
    let (mut reader, mut writer) = (&stream, &stream);
    let mut received = pin!(reader.read_multi(0));
    while let Some(buffer) = received.next().await {
        match buffer {
            Ok(buffer) => writer.write_all(buffer).await.0?,
            // The pool was empty. The stream starts a new receive.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
