//! tokio on its current-thread scheduler, with only the driver that each task needs.

mod files;
mod relays;
mod wheel;

use std::io;

use anyhow::Result;
use kit::Task;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;

fn main() -> Result<()> {
    let mut builder = Builder::new_current_thread();
    let (task, flag) = Task::with_flag()?;
    if flag.as_deref() == Some("--capped") {
        builder.max_blocking_threads(1);
    }
    match task {
        Task::Echo(buffers) => Ok(builder.enable_io().build()?.block_on(serve(buffers.size))?),
        Task::Timers(count) => wheel::compete(count, &builder.enable_time().build()?),
        Task::Files(job) => files::compete(job, &builder.build()?),
        Task::Proxy(upstream) => {
            let proxy = relays::proxy(upstream, flag.as_deref() == Some("--64k"));
            Ok(builder.enable_io().build()?.block_on(proxy)?)
        }
        Task::Udp => Ok(builder.enable_io().build()?.block_on(relays::udp())?),
        _ => kit::not_entered(),
    }
}

async fn serve(buffer_size: usize) -> io::Result<()> {
    let listener = TcpListener::from_std(kit::echo::listen()?)?;
    loop {
        let (stream, _) = listener.accept().await?;
        // After a short read tokio knows that the socket is empty, and spares a failing read.
        // The extra byte makes a whole message a short read.
        tokio::spawn(echo(stream, Vec::with_capacity(buffer_size + 1)));
    }
}

async fn echo(mut stream: TcpStream, mut buffer: Vec<u8>) -> io::Result<()> {
    while stream.read_buf(&mut buffer).await? > 0 {
        stream.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}
