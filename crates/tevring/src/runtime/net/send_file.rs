//! Sending a range of a file to a stream.
//!
//! `sendfile` cannot be told not to wait for the disk, so it only gets what has just been seen to
//! be in memory. The rest is read as any file is, and so are ranges too small to repay the look.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::ops::Range;

use rustix::io::Errno;

use super::writing::{Output, may_splice};
use crate::callback::current;
use crate::resource::buffer::Buffer;
use crate::resource::descriptor::Descriptor;
use crate::runtime::buffers::{LARGEST_PIECE, alignment_for};
use crate::runtime::fs::File;
use crate::runtime::turns::{SharedTurn, allowance, poll_allowance};
use crate::sys::{SysResult, splice};

const LARGEST_COPIED: u64 = 32 << 10;
/// The most that is looked at and sent in one go, which is a task's whole allowance.
const LARGEST_SPLICED: u64 = 1 << 20;

pub(super) async fn send_file(
    output: &Output,
    socket: &Descriptor,
    file: &File,
    range: Range<u64>,
) -> io::Result<u64> {
    if range.is_empty() {
        allowance().await;
    }
    let (offset, mut buffer) = (Cell::new(range.start), None);
    while let left @ 1.. = range.end.saturating_sub(offset.get()) {
        if left > LARGEST_COPIED {
            let (start, len) = (offset.get(), left.min(LARGEST_SPLICED));
            let send = || send_cached(socket, file.descriptor(), &offset, start + len);
            let room = SharedTurn::default();
            poll_fn(|cx| poll_allowance(cx, len as usize)).await;
            poll_fn(|cx| output.poll_send(socket, cx, &room, send)).await?;
            if offset.get() > start {
                continue;
            }
        }
        let piece = read_piece(file, &mut buffer, offset.get(), left).await?;
        if piece.is_empty() {
            break;
        }
        output.write_all(socket, piece).await?;
        offset.set(offset.get() + piece.len() as u64);
    }
    Ok(offset.get() - range.start)
}

/// Sends what is in memory from `offset` up to `end`, and moves `offset` past it.
///
/// Its only error is a lack of room. A read and a write meet any other again, and can say whose it is.
fn send_cached(
    socket: &Descriptor,
    file: &Descriptor,
    offset: &Cell<u64>,
    end: u64,
) -> SysResult<usize> {
    let may_try = current::with(|ctx| {
        ctx.may_use_at_once(file)
            && file.0.medium().is_local()
            && !file.0.is_unbuffered()
            && may_splice(ctx, socket)
    });
    let send = || {
        file.0.lend(|file| socket.0.lend(|to| splice::send_cached(to, file, offset.get()..end)))?
    };
    let (sent, error) = may_try.filter(|&may| may).and_then(|_| send()).unwrap_or_default();
    offset.set(offset.get() + sent as u64);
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
    buffer: &'a mut Option<Buffer>,
    offset: u64,
    left: u64,
) -> io::Result<&'a [u8]> {
    let alignment = usize::from(alignment_for(file.descriptor()));
    let skipped = offset as usize % alignment;
    let end = skipped + left.min((LARGEST_PIECE - skipped) as u64) as usize;
    let room = end.next_multiple_of(alignment);
    *buffer = buffer.take().filter(|it| it.capacity() >= room);
    let buffer = match buffer {
        Some(buffer) => buffer,
        None => buffer.insert(Buffer::aligned(room, alignment).ok_or(Errno::NOMEM)?),
    };
    buffer.set_len(room);
    let count = file.read_at(buffer, offset - skipped as u64).await?;
    Ok(buffer.get(skipped..count.min(end)).unwrap_or_default())
}
