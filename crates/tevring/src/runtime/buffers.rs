//! The kernel must own a buffer while it works, so borrowed slices are copied through these.

use std::cell::RefCell;
use std::io;

use super::task::run;
use crate::op::{Done, Operation};
use crate::resource::buffer::{Aligned, fill};
use crate::resource::descriptor::Descriptor;

/// The most that one read or write moves.
pub(super) const LARGEST_PIECE: usize = 256 << 10;
/// No device wants memory aligned to more.
const PAGE: usize = 4096;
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

/// The alignment that a file may ask of a buffer.
pub(super) fn alignment_for(file: &Descriptor) -> usize {
    if file.0.is_unbuffered() { PAGE } else { 1 }
}

/// A buffer for `file` to fill in place of `slice`, or of as much of it as one call moves.
pub(super) fn aligned_like(file: &Descriptor, slice: &[u8]) -> Aligned {
    let (model, alignment) = (piece_of(slice), alignment_for(file));
    Aligned::like(model, alignment, with_room(alignment - 1 + model.len()))
}

pub(super) fn aligned_copy_of(file: &Descriptor, bytes: &[u8]) -> Aligned {
    let (piece, alignment) = (piece_of(bytes), alignment_for(file));
    let spare = take(|capacity| capacity >= alignment - 1 + piece.len());
    let mut buffer = Aligned::like(piece, alignment, spare.unwrap_or_default());
    fill(&mut buffer, piece);
    buffer
}

/// As much of `bytes` as one call moves.
#[inline]
pub(super) fn piece_of(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(LARGEST_PIECE)]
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
