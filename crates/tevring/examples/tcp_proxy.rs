//! A TCP proxy that passes on bytes, and the end of each direction, at the pace of the slower side.
//!
//! ```text
//! cargo run --example tcp_proxy -- 127.0.0.1:7001 localhost:7000
//! ```

use std::io;
use std::time::Duration;

use tevring::net::{TcpListener, TcpStream};
use tevring::{task, time};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

fn main() -> io::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, upstream] = arguments.as_slice() else {
        eprintln!("usage: tcp_proxy ADDRESS:PORT UPSTREAM:PORT");
        std::process::exit(2);
    };
    tevring::block_on(serve(address, upstream))?
}

async fn serve(address: &str, upstream: &str) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (client, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                eprintln!("tcp_proxy: cannot accept: {error}");
                continue;
            }
        };
        let upstream = upstream.to_owned();
        task::spawn(async move {
            if let Err(error) = relay(&client, &upstream).await {
                eprintln!("tcp_proxy: {peer} to {upstream}: {error}");
            }
        });
    }
}

async fn relay(client: &TcpStream, upstream: &str) -> io::Result<()> {
    let server = time::timeout(CONNECT_TIMEOUT, TcpStream::connect(upstream)).await??;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tevring::io::copy_bidirectional(client, &server).await.map(drop)
}
