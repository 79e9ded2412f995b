//! The kernel must own a buffer while it works, so borrowed slices are copied through these.

use std::cell::RefCell;
use std::io;

use super::task::run;
use crate::op::{Done, Operation};
use crate::resource::buffer::{Aligned, fill};

/// The most that one read or write moves.
pub(super) const LARGEST_PIECE: usize = 256 << 10;
/// The most memory that a thread keeps in spare buffers.
const SPARE_BYTES: usize = 4 << 20;

thread_local! {
    /// The spare buffers, and their capacity in all.
    static SPARE: RefCell<(Vec<Vec<u8>>, usize)> = const { RefCell::new((Vec::new(), 0)) };
}

/// A spare buffer whose capacity is `wanted`.
#[inline]
fn take(wanted: impl FnOnce(usize) -> bool) -> Option<Vec<u8>> {
    let take = |spare: &RefCell<(Vec<Vec<u8>>, usize)>| {
        let (buffers, bytes) = &mut *spare.borrow_mut();
        buffers.pop().inspect(|buffer| *bytes -= buffer.capacity())
    };
    SPARE.try_with(take).ok()?.filter(|buffer| wanted(buffer.capacity()))
}

/// A buffer that reads exactly `size` bytes at most.
pub(super) fn with_room(size: usize) -> Vec<u8> {
    take(|capacity| capacity == size).unwrap_or_else(|| Vec::with_capacity(size))
}

#[inline]
pub(super) fn copy_of(bytes: &[u8]) -> Vec<u8> {
    let mut buffer = take(|capacity| capacity >= bytes.len()).unwrap_or_default();
    buffer.extend_from_slice(bytes);
    buffer
}

#[inline]
pub(super) fn recycle(mut buffer: Vec<u8>) {
    buffer.clear();
    let _ = SPARE.try_with(|spare| {
        let (buffers, bytes) = &mut *spare.borrow_mut();
        if buffer.capacity() > 0 && *bytes + buffer.capacity() <= SPARE_BYTES {
            *bytes += buffer.capacity();
            buffers.push(buffer);
        }
    });
}

/// Copies what was read into `target`, as far as it fits, and recycles the buffer.
pub(super) fn deliver(buffer: Vec<u8>, target: &mut [u8]) -> usize {
    let count = buffer.len().min(target.len());
    target[..count].copy_from_slice(&buffer[..count]);
    recycle(buffer);
    count
}

/// A buffer in place of `slice`, or of as much of it as one call moves, for a file.
pub(super) fn aligned_like(slice: &[u8]) -> Aligned {
    let model = &slice[..slice.len().min(LARGEST_PIECE)];
    let spare = take(|capacity| capacity >= Aligned::PAGE + model.len());
    Aligned::like(model, spare.unwrap_or_default())
}

pub(super) fn aligned_copy_of(bytes: &[u8]) -> Aligned {
    let mut buffer = aligned_like(bytes);
    fill(&mut buffer, bytes);
    buffer
}

/// A write's count, which must not be nil if the rest is ever to follow.
pub(super) fn progress(written: usize) -> io::Result<usize> {
    if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) }
}

/// Runs a write from a copied buffer.
pub(super) async fn write(operation: impl Operation<Output = Done<Vec<u8>>>) -> io::Result<usize> {
    let (written, buffer) = run(operation).await?;
    recycle(buffer);
    written
}
