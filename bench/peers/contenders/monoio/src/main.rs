//! monoio on its io_uring driver, without its timer or cross-thread features.

use std::io;

use anyhow::Result;
use kit::Task;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};
use monoio::{IoUringDriver, RuntimeBuilder};

fn main() -> Result<()> {
    let Task::Echo(buffers) = Task::from_command_line()? else {
        return kit::not_entered();
    };
    // The flags for a ring that one thread uses, and room for a completion from each connection.
    let mut ring = io_uring::IoUring::builder();
    ring.setup_single_issuer().setup_coop_taskrun().setup_defer_taskrun().setup_cqsize(16_384);
    let builder = RuntimeBuilder::<IoUringDriver>::new().with_entries(4096).uring_builder(ring);
    Ok(builder.build()?.block_on(serve(buffers.size))?)
}

async fn serve(buffer_size: usize) -> io::Result<()> {
    let listener = kit::echo::listen()?;
    listener.set_nonblocking(false)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        monoio::spawn(echo(listener.accept().await?.0, Vec::with_capacity(buffer_size)));
    }
}

async fn echo(mut stream: TcpStream, mut buffer: Vec<u8>) -> io::Result<()> {
    loop {
        let (read, filled) = stream.read(buffer).await;
        if read? == 0 {
            return Ok(());
        }
        let (written, emptied) = stream.write_all(filled).await;
        written?;
        buffer = emptied;
    }
}
