//! The kernel must own a buffer while it works, so borrowed slices are copied through these.

use std::io;

use crate::resource::buffer::{BounceBuffer, fill};
use crate::resource::descriptor::Descriptor;

/// The most that one read or write moves.
pub(super) const LARGEST_PIECE: usize = 256 << 10;
/// No device wants memory aligned to more.
const PAGE: u16 = 4096;

/// Copies what was read into `target`, as far as it fits.
pub(super) fn deliver(bytes: &[u8], target: &mut [u8]) -> usize {
    let count = bytes.len().min(target.len());
    target[..count].copy_from_slice(&bytes[..count]);
    count
}

/// The alignment that a file may ask of a buffer.
pub(super) fn alignment_for(file: &Descriptor) -> u16 {
    if file.0.is_unbuffered() { PAGE } else { 1 }
}

/// A buffer for `file` to fill in place of `slice`, or of as much of it as one call moves.
pub(super) fn aligned_like(file: &Descriptor, slice: &[u8]) -> BounceBuffer {
    BounceBuffer::like(piece_of(slice), alignment_for(file))
}

pub(super) fn aligned_copy_of(file: &Descriptor, bytes: &[u8]) -> BounceBuffer {
    let mut buffer = aligned_like(file, bytes);
    fill(&mut buffer, bytes);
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
