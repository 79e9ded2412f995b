//! A TCP proxy and a UDP echo server.

use std::io;
use std::net::SocketAddr;

use kit::serving::{self, DATAGRAM_ROOM, FREE_PORT};
use tokio::io::{copy_bidirectional, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

const LARGE_BUFFER: usize = 64 * 1024;

pub async fn proxy(upstream: SocketAddr, large_buffers: bool) -> io::Result<()> {
    let listener = TcpListener::bind(FREE_PORT).await?;
    serving::announce(listener.local_addr()?);
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut server = TcpStream::connect(upstream).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let (client, server) = (&mut client, &mut server);
            if large_buffers {
                copy_bidirectional_with_sizes(client, server, LARGE_BUFFER, LARGE_BUFFER).await
            } else {
                copy_bidirectional(client, server).await
            }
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
