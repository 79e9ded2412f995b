//! Control messages: each is a length, a level, a type and then data, and is aligned to a word.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

pub(super) const HEADER: usize = size_of::<usize>() + 2 * size_of::<i32>();

/// With `SO_PASSPIDFD`, a new descriptor for the sender's process, or a negative error number.
pub(super) const SCM_PIDFD: i32 = 4;

fn tag(kind: i32) -> impl Iterator<Item = u8> {
    [libc::SOL_SOCKET, kind].into_iter().flat_map(i32::to_ne_bytes)
}

/// Each message with its header, but not its padding.
fn messages(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = usize::from_ne_bytes(*rest.first_chunk()?);
        let message = rest.get(..len).filter(|_| len >= HEADER)?;
        rest = rest.get(len.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
        Some(message)
    })
}

fn is_of(kind: i32, message: &[u8]) -> bool {
    tag(kind).eq(message[size_of::<usize>()..HEADER].iter().copied())
}

/// The data of the `SOL_SOCKET` messages of one kind.
pub(super) fn data_of(kind: i32, control: &[u8]) -> impl Iterator<Item = &[u8]> {
    messages(control).filter(move |message| is_of(kind, message)).map(|message| &message[HEADER..])
}

/// The messages that hold no descriptors.
pub(super) fn without_descriptors(control: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for message in messages(control) {
        if !is_of(libc::SCM_RIGHTS, message) && !is_of(SCM_PIDFD, message) {
            kept.extend_from_slice(message);
            kept.resize(kept.len().next_multiple_of(size_of::<usize>()), 0);
        }
    }
    kept
}

pub(super) fn append_rights(control: &mut Vec<u8>, numbers: &[RawFd]) {
    control.extend((HEADER + size_of_val(numbers)).to_ne_bytes());
    control.extend(tag(libc::SCM_RIGHTS));
    control.extend(numbers.iter().flat_map(|number| number.to_ne_bytes()));
}

/// Takes the descriptors out of the messages of one kind.
///
/// # Safety
///
/// A receive must just have written `control`, and `kind` be one that installs descriptors. Each
/// kind may be taken once.
pub(super) unsafe fn take_installed(kind: i32, control: &[u8]) -> Vec<OwnedFd> {
    let numbers = data_of(kind, control).flat_map(|data| data.as_chunks().0);
    let installed = numbers.map(|number| RawFd::from_ne_bytes(*number)).filter(|&it| it >= 0);
    // SAFETY: the caller vouches that they are new, so nothing else owns them.
    installed.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect()
}
