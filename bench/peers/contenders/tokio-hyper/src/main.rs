//! The shared hyper server on tokio's current-thread scheduler.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use hyper_util::rt::TokioIo;
use site::Site;
use tokio::fs;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::runtime::Builder;

fn main() -> Result<()> {
    let mut builder = Builder::new_current_thread();
    if site::has_flag("--capped") {
        builder.max_blocking_threads(1);
    }
    builder.enable_io().build()?.block_on(serve(Site::from_command_line()?))
}

async fn serve(site: Site) -> Result<()> {
    let listener = TcpListener::from_std(kit::echo::listen()?)?;
    loop {
        tokio::spawn(site.converse::<File>(TokioIo::new(listener.accept().await?.0)));
    }
}

struct File(fs::File);

impl site::File for File {
    async fn read_whole(path: PathBuf) -> io::Result<Vec<u8>> {
        fs::read(path).await
    }

    async fn open(path: PathBuf) -> io::Result<(Self, u64)> {
        let file = fs::File::open(path).await?;
        let length = file.metadata().await?.len();
        Ok((Self(file), length))
    }

    async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).await
    }
}
