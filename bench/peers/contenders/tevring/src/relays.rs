//! A TCP proxy and UDP echo servers, with nothing tuned.

use std::io;
use std::net::SocketAddr;

use kit::serving::{self, DATAGRAM_ROOM, FREE_PORT};
use tevring::net::{Batch, TcpListener, TcpStream, UdpSocket};
use tevring::task;

pub async fn proxy(upstream: SocketAddr) -> io::Result<()> {
    let listener = TcpListener::bind(FREE_PORT).await?;
    serving::announce(listener.local_addr()?);
    loop {
        let (client, _) = listener.accept().await?;
        task::spawn(async move {
            let server = TcpStream::connect(upstream).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tevring::io::copy_bidirectional(&client, &server).await
        });
    }
}

pub async fn udp() -> io::Result<()> {
    let socket = UdpSocket::from_std(serving::udp_socket()?)?;
    let mut buffer = [0; DATAGRAM_ROOM];
    loop {
        let (count, sender) = socket.recv_from(&mut buffer).await?;
        socket.send_to(&buffer[..count], sender).await?;
    }
}

pub async fn udp_in_batches() -> io::Result<()> {
    let socket = UdpSocket::from_std(serving::udp_socket()?)?;
    let mut batch = Batch::new(64, DATAGRAM_ROOM);
    loop {
        socket.recv_batch(&mut batch).await?;
        socket.send_batch(&mut batch).await?;
    }
}
