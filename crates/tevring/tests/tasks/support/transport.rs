//! TCP and Unix streams behind one face, so that a test is written once for both.

use std::io::{self, IoSlice, Read, Write};
use std::net::{self, Shutdown};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net as unix;

use tevring::Buffer;
use tevring::fs::File;
use tevring::io::Connection;
use tevring::net::{TcpStream, UnixStream};
use tevring::op::Source;

use super::LOOPBACK;

pub type Tcp = TcpStream;
pub type Unix = UnixStream;

pub trait Transport: Connection + Sized + 'static {
    type Std: Read + Write + AsFd + Send + 'static;

    fn std_pair() -> (Self::Std, Self::Std);
    fn adopt(stream: Self::Std) -> Self;
    async fn release(self) -> io::Result<(Self::Std, Vec<u8>)>;
    async fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;
    async fn read_exact(&self, buffer: &mut [u8]) -> io::Result<()>;
    async fn read_to_end(&self, bytes: &mut Vec<u8>) -> io::Result<usize>;
    async fn write(&self, bytes: &[u8]) -> io::Result<usize>;
    async fn write_vectored(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;
    async fn write_all(&self, bytes: &[u8]) -> io::Result<()>;
    async fn read_buffer(&self) -> io::Result<Option<Buffer>>;
    async fn write_all_owned<B: Source>(&self, buffer: B) -> io::Result<B>;
    async fn send_file(&self, file: &File, range: Range<u64>) -> io::Result<u64>;
    async fn flush(&self) -> io::Result<()>;
    async fn shutdown(&self, how: Shutdown) -> io::Result<()>;

    fn connected() -> (Self, Self) {
        let (near, far) = Self::with_std_peer();
        (near, Self::adopt(far))
    }

    fn with_std_peer() -> (Self, Self::Std) {
        let (near, far) = Self::std_pair();
        (Self::adopt(near), far)
    }

    async fn rest(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        assert_eq!(self.read_to_end(&mut bytes).await?, bytes.len());
        Ok(bytes)
    }

    async fn take<const N: usize>(&self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).await.map(|()| bytes)
    }
}

macro_rules! transport {
    ($ours:ty, $std:ty, $pair:expr) => {
        impl Transport for $ours {
            type Std = $std;

            fn std_pair() -> ($std, $std) {
                $pair.unwrap()
            }
            fn adopt(stream: $std) -> Self {
                Self::from_std(stream).unwrap()
            }
            async fn release(self) -> io::Result<($std, Vec<u8>)> {
                self.into_std().await
            }
            async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.read(buffer).await
            }
            async fn read_exact(&self, buffer: &mut [u8]) -> io::Result<()> {
                self.read_exact(buffer).await
            }
            async fn read_to_end(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
                self.read_to_end(bytes).await
            }
            async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
                self.write(bytes).await
            }
            async fn write_vectored(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
                self.write_vectored(slices).await
            }
            async fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
                self.write_all(bytes).await
            }
            async fn read_buffer(&self) -> io::Result<Option<Buffer>> {
                self.read_buffer().await
            }
            async fn write_all_owned<B: Source>(&self, buffer: B) -> io::Result<B> {
                self.write_all_owned(buffer).await
            }
            async fn send_file(&self, file: &File, range: Range<u64>) -> io::Result<u64> {
                self.send_file(file, range).await
            }
            async fn flush(&self) -> io::Result<()> {
                self.flush().await
            }
            async fn shutdown(&self, how: Shutdown) -> io::Result<()> {
                self.shutdown(how).await
            }
        }
    };
}

transport!(TcpStream, net::TcpStream, tcp_pair());
transport!(UnixStream, unix::UnixStream, unix::UnixStream::pair());

fn tcp_pair() -> io::Result<(net::TcpStream, net::TcpStream)> {
    let listener = net::TcpListener::bind(LOOPBACK)?;
    let far = net::TcpStream::connect(listener.local_addr()?)?;
    let (near, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    Ok((near, far))
}

/// Closes a TCP connection with a reset.
pub fn reset(stream: net::TcpStream) {
    rustix::net::sockopt::set_socket_linger(&stream, Some(std::time::Duration::ZERO)).unwrap();
}

/// Sends back what comes, until the end.
pub async fn echo(stream: impl Transport) {
    let mut buffer = [0; 256];
    while let count @ 1.. = stream.read(&mut buffer).await.unwrap() {
        stream.write_all(&buffer[..count]).await.unwrap();
    }
}

/// Asserts that the peer of `stream` echoes.
pub async fn assert_echoes(stream: &impl Transport) {
    stream.write_all(b"ping").await.unwrap();
    assert_eq!(&stream.take().await.unwrap(), b"ping");
}
