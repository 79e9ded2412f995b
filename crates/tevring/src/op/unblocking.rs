//! Reading and writing a file that cannot be asked not to block for one call.
//!
//! `O_NONBLOCK` is shared with whoever else has the file. Even set for a moment, it fails their
//! blocking calls with `EAGAIN`.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::fs::{OFlags, fcntl_getfl};

use crate::interest::Interest;
use crate::resource::descriptor::{Inner, Kind};
use crate::sys::call::Span;
use crate::sys::file::{eventfd_count, is_terminal, reopen};
use crate::sys::poll::is_ready;

/// What a terminal that polls as writable has room for, even if each byte becomes two.
const TERMINAL_PIECE: usize = 128;

pub(super) enum Route {
    /// The call does not block on this number.
    Inline(RawFd),
    NotReady,
    /// It is ready, but another program may get there first. At most this much may be moved.
    Thread(usize),
}

/// `spans` are the bytes of a write, which the operation owns, or `None` for a read.
pub(super) fn choose(file: &Inner, spans: Option<&[Span]>, has_offset: bool) -> Route {
    let choose = |fd: BorrowedFd<'_>| {
        let (flags, number) = (fcntl_getfl(fd).unwrap_or(OFlags::PATH), fd.as_raw_fd());
        let (refusing, interest) = match spans {
            Some(_) => (OFlags::RDONLY, Interest::WRITE),
            None => (OFlags::WRONLY, Interest::READ),
        };
        if flags.intersects(OFlags::NONBLOCK | OFlags::PATH) || flags & OFlags::RWMODE == refusing {
            return Route::Inline(number);
        }
        let reopened = file.reopened.take().filter(|reopened| reopened.is_ours());
        // Its close would release the locks of a borrowed descriptor's owner.
        let anew = || if file.is_borrowed() { None } else { reopen(fd, flags).map(Box::new) };
        let reopened = reopened.or_else(anew);
        let reopened_number = reopened.as_ref().map(|reopened| reopened.as_raw_fd());
        file.reopened.set(reopened);
        let once_ready = |route| if is_ready(number, interest) { route } else { Route::NotReady };
        match (reopened_number, file.kind(), spans) {
            (Some(reopened), ..) => Route::Inline(reopened),
            _ if has_offset => Route::Thread(usize::MAX),
            // On another thread, a signalfd would give that thread's signals.
            (_, Kind::Anonymous, None) => once_ready(Route::Inline(number)),
            (_, _, None) => once_ready(Route::Thread(usize::MAX)),
            (_, Kind::Anonymous, Some(spans)) => add_to_eventfd(fd, spans),
            (_, Kind::Pipe, _) => once_ready(Route::Thread(libc::PIPE_BUF)),
            _ if is_terminal(fd) => once_ready(Route::Thread(TERMINAL_PIECE)),
            // Some devices take writes and never poll as writable.
            _ => Route::Thread(usize::MAX),
        }
    };
    file.lend(choose).unwrap_or(Route::Inline(-1))
}

/// An eventfd polls as writable while it has room for 1, so its count has to tell.
fn add_to_eventfd(fd: BorrowedFd<'_>, spans: &[Span]) -> Route {
    const FAR_FROM_FULL: u64 = 1 << 62;
    let value = |&[start, len]: &Span| {
        // SAFETY: the span is readable, and long enough.
        (len >= 8)
            .then(|| unsafe { std::ptr::with_exposed_provenance::<u64>(start).read_unaligned() })
    };
    // The greatest value is refused, and adds nothing.
    let values = spans.iter().filter_map(value).take_while(|&value| value < u64::MAX);
    match eventfd_count(fd).map(|count| values.fold(count, u64::saturating_add)) {
        Some(..FAR_FROM_FULL) => Route::Inline(fd.as_raw_fd()),
        Some(u64::MAX) if spans.len() == 1 => Route::NotReady,
        _ => Route::Thread(usize::MAX),
    }
}
