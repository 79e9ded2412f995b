//! Sending a range of a file to a stream.
//!
//! `sendfile` cannot be told not to wait for the disk, so it only gets what has just been seen to
//! be in memory. The rest is read as any file is, and so are ranges too small to repay the look.

use std::future::poll_fn;
use std::io;
use std::ops::Range;

use rustix::io::Errno;

use super::calls::BoundStream;
use super::writing::may_splice;
use crate::callback::current;
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::{LARGEST_PIECE, alignment_for};
use crate::runtime::fs::File;
use crate::runtime::turns::{allowance, poll_allowance};
use crate::sys::{SysResult, splice};

const LARGEST_COPIED: u64 = 32 << 10;
/// The most that is looked at and sent in one go, which is a task's whole allowance.
const LARGEST_SPLICED: u64 = 1 << 20;

pub(super) async fn send_file(
    stream: &BoundStream,
    file: &File,
    range: Range<u64>,
) -> io::Result<u64> {
    if range.is_empty() {
        allowance().await;
    }
    file.catch_up().await?;
    let (mut offset, mut memory) = (range.start, Vec::new());
    while let left @ 1.. = range.end.saturating_sub(offset) {
        if left > LARGEST_COPIED {
            let (start, len) = (offset, left.min(LARGEST_SPLICED));
            poll_fn(|cx| poll_allowance(cx, len as usize)).await;
            let send = |socket: &Descriptor| match file.descriptor() {
                Ok(file) => send_cached(socket, file, &mut offset, start + len),
                Err(_) => Ok(0),
            };
            stream.send_in_turn(send).await?;
            if offset > start {
                continue;
            }
        }
        let piece = read_piece(file, &mut memory, offset, left).await?;
        if piece.is_empty() {
            break;
        }
        stream.write_all(piece).await?;
        offset += piece.len() as u64;
    }
    Ok(offset - range.start)
}

/// Sends what is in memory from `offset` up to `end`, and moves `offset` past it.
///
/// Its only error is a lack of room. A read and a write meet any other again, and can say whose it is.
fn send_cached(
    socket: &Descriptor,
    file: &Descriptor,
    offset: &mut u64,
    end: u64,
) -> SysResult<usize> {
    let may_try = current::with(|ctx| {
        ctx.may_use_at_once(file)
            && file.0.medium().is_local()
            && !file.0.is_unbuffered()
            && may_splice(ctx, socket)
    });
    let send =
        || file.0.lend(|file| socket.0.lend(|to| splice::send_cached(to, file, *offset..end)))?;
    let (sent, error) = may_try.filter(|&may| may).and_then(|_| send()).unwrap_or_default();
    *offset += sent as u64;
    match error {
        Some(Errno::AGAIN) => return Err(Errno::AGAIN),
        Some(errno) => _ = socket.keep_send_error(errno),
        None => {}
    }
    Ok(sent)
}

/// Reads up to `left` bytes. `O_DIRECT` takes only whole blocks, so this may read around them.
async fn read_piece<'a>(
    file: &File,
    memory: &'a mut Vec<u8>,
    offset: u64,
    left: u64,
) -> io::Result<&'a [u8]> {
    let alignment = usize::from(alignment_for(file.descriptor()?));
    let skipped = offset as usize % alignment;
    let end = skipped + left.min((LARGEST_PIECE - skipped) as u64) as usize;
    let room = end.next_multiple_of(alignment);
    let whole = alignment - 1 + room;
    if memory.len() < whole {
        memory.try_reserve_exact(whole - memory.len()).map_err(|_| Errno::NOMEM)?;
        memory.resize(whole, 0);
    }
    let padding = memory.as_ptr().align_offset(alignment);
    let buffer = &mut memory[padding..][..room];
    let count = file.read_at(buffer, offset - skipped as u64).await?;
    Ok(buffer.get(skipped..count.min(end)).unwrap_or_default())
}
