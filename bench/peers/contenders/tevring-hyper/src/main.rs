//! The shared hyper server on tevring, with nothing tuned.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use site::Site;
use tevring::net::TcpListener;
use tevring::{fs, task};

fn main() -> Result<()> {
    tevring::block_on(serve(Site::from_command_line()?))?
}

async fn serve(site: Site) -> Result<()> {
    let listener = TcpListener::from_std(kit::echo::listen()?)?;
    loop {
        task::spawn(site.converse::<File>(listener.accept().await?.0));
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
