//! Sending a range of a file to a stream.

use std::io;
use std::ops::Range;

use super::writing::Output;
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::LARGEST_PIECE;
use crate::runtime::fs::File;

pub(super) async fn send_file(
    output: &Output,
    socket: &Descriptor,
    file: &File,
    range: Range<u64>,
) -> io::Result<u64> {
    let mut offset = range.start;
    while offset < range.end {
        let mut piece = vec![0; (range.end - offset).min(LARGEST_PIECE as u64) as usize];
        let count @ 1.. = file.read_at(&mut piece, offset).await? else { break };
        output.write_all(socket, &piece[..count]).await?;
        offset += count as u64;
    }
    Ok(offset - range.start)
}
