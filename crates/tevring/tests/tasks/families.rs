//! Calls through either family of I/O traits, so that a test is written once for both.

use std::io::{self, SeekFrom};

use futures_lite::{AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt};
use tevring::fs::File;

#[derive(Clone, Copy, Debug)]
pub enum Family {
    Futures,
    Tokio,
}

pub const FAMILIES: [Family; 2] = [Family::Futures, Family::Tokio];

pub trait Reader: AsyncRead + tevring::io::AsyncRead + Unpin {}
impl<T: AsyncRead + tevring::io::AsyncRead + Unpin> Reader for T {}

pub trait Writer: AsyncWrite + tevring::io::AsyncWrite + Unpin {}
impl<T: AsyncWrite + tevring::io::AsyncWrite + Unpin> Writer for T {}

/// As `std::process::exit`, which would also print what the harness had buffered before the fork.
#[allow(unsafe_code)]
pub fn exit_at_once() -> ! {
    // SAFETY: no other thread is exiting.
    unsafe { libc::exit(0) }
}

impl Family {
    pub async fn read(self, from: &mut impl Reader, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Futures => AsyncReadExt::read(from, buffer).await,
            Self::Tokio => tokio::io::AsyncReadExt::read(from, buffer).await,
        }
    }

    pub async fn rest(self, from: &mut impl Reader) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Futures => AsyncReadExt::read_to_end(from, &mut bytes).await?,
            Self::Tokio => tokio::io::AsyncReadExt::read_to_end(from, &mut bytes).await?,
        };
        Ok(bytes)
    }

    pub async fn write(self, to: &mut impl Writer, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Futures => AsyncWriteExt::write(to, bytes).await,
            Self::Tokio => tokio::io::AsyncWriteExt::write(to, bytes).await,
        }
    }

    pub async fn write_all(self, to: &mut impl Writer, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Futures => AsyncWriteExt::write_all(to, bytes).await,
            Self::Tokio => tokio::io::AsyncWriteExt::write_all(to, bytes).await,
        }
    }

    pub async fn flush(self, to: &mut impl Writer) -> io::Result<()> {
        match self {
            Self::Futures => AsyncWriteExt::flush(to).await,
            Self::Tokio => tokio::io::AsyncWriteExt::flush(to).await,
        }
    }

    pub async fn shutdown(self, to: &mut impl Writer) -> io::Result<()> {
        match self {
            Self::Futures => AsyncWriteExt::close(to).await,
            Self::Tokio => tokio::io::AsyncWriteExt::shutdown(to).await,
        }
    }

    pub async fn seek(self, file: &mut File, to: SeekFrom) -> io::Result<u64> {
        match self {
            Self::Futures => AsyncSeekExt::seek(file, to).await,
            Self::Tokio => tokio::io::AsyncSeekExt::seek(file, to).await,
        }
    }
}
