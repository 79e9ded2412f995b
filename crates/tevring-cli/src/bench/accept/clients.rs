//! The thread that plays the clients.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::sockopt;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::bench::harness::move_to_second_cpu;

const MESSAGE_SIZE: usize = 128;
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Visits `server`, `burst` clients at a time, until `stop` is set. Gives the number of clients.
pub fn visit(server: SocketAddr, burst: usize, stop: &AtomicBool) -> io::Result<u64> {
    move_to_second_cpu();
    leave_descriptor_table();
    let mut served = 0;
    let mut streams = Vec::with_capacity(burst);
    while !stop.load(Relaxed) {
        for _ in 0..burst {
            streams.push(connect(server)?);
        }
        for (client, stream) in (served..).zip(&mut streams) {
            stream.write_all(&message(client))?;
        }
        for mut stream in streams.drain(..) {
            let mut echo = [0; MESSAGE_SIZE];
            stream.read_exact(&mut echo)?;
            if echo != message(served) {
                return Err(io::Error::other("the echo differs from the message"));
            }
            served += 1;
        }
    }
    Ok(served)
}

/// Real clients do not contend for the server's descriptor table, which would favour direct
/// descriptors. Where this is forbidden, the benchmark runs all the same.
#[allow(unsafe_code)]
fn leave_descriptor_table() {
    // SAFETY: the thread hands no descriptor to another. Those that it borrows were open before
    // this call, so the copied table has them under the same numbers.
    let _ = unsafe { unshare_unsafe(UnshareFlags::FILES) };
}

fn connect(server: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(server)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    // Closing then resets. An orderly close would keep the port for a minute, and ports run out.
    sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
    Ok(stream)
}

fn message(client: u64) -> [u8; MESSAGE_SIZE] {
    std::array::from_fn(|index| client.to_le_bytes()[index % 8] ^ index as u8)
}
