//! A TCP server that sends back whatever it receives.
//!
//! ```text
//! cargo run --example async_echo -- 127.0.0.1:7000
//! ```

use std::io;

use tevring::net::{TcpListener, TcpStream};
use tevring::task;

fn main() -> io::Result<()> {
    let Some(address) = std::env::args().nth(1) else {
        eprintln!("usage: async_echo ADDRESS:PORT (port 0 picks a free one)");
        std::process::exit(2);
    };
    tevring::block_on(serve(&address))?
}

async fn serve(address: &str) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(task::spawn(echo(stream))),
            // A shortage of descriptors is reported once, and the next call waits it out.
            Err(error) => eprintln!("async_echo: cannot accept: {error}"),
        }
    }
}

async fn echo(stream: TcpStream) -> io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        match stream.read(&mut buffer).await? {
            0 => return Ok(()),
            count => stream.write_all(&buffer[..count]).await?,
        }
    }
}
