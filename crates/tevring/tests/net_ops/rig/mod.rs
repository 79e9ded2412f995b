//! Sockets of every sort, and ways to run operations on them.

pub mod caller;
pub mod jobs;
pub mod sockets;

use std::io;

/// Reduces a result to something that can be compared.
#[track_caller]
pub fn raw<T>(result: io::Result<T>) -> Result<T, i32> {
    result.map_err(|error| error.raw_os_error().expect("the error should have an errno"))
}

/// Bytes in which a loss, a repeat or a swap shows.
pub fn numbered(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}
