//! The command line of `tevring echo`.

use std::net::SocketAddr;

use clap::value_parser;
use tevring::Backend;

#[derive(clap::Args)]
pub struct Options {
    /// The IP address and port to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: SocketAddr,

    /// auto, io_uring, epoll or poll [default: TEVRING_BACKEND, or auto]
    #[arg(long, value_name = "NAME")]
    pub(super) backend: Option<Backend>,

    /// Threads, each with a context and a listener of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pub(super) threads: u16,

    /// The most connections for each thread, within the hard descriptor limit; further clients wait
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub(super) connections: u32,

    /// Buffers in each thread's pool
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = value_parser!(u16).range(1..=32_768))]
    pub(super) buffers: u16,

    /// The size of each buffer
    #[arg(long, value_name = "BYTES", default_value_t = 8192, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) buffer_size: u32,

    /// How long a busy server may let messages gather, which saves CPU; 0 for not at all
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 200, value_parser = value_parser!(u32).range(..=1_000_000))]
    pub(super) batch: u32,
}
