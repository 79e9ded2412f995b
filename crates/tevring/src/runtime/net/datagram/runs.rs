//! Sending many datagrams with one system call. A *run* of them, of one size and for one peer, is
//! one message, which the kernel cuts up (GSO).

use std::cell::Cell;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;

use crate::op::Address;
use crate::sys::SysResult;
use crate::sys::datagrams::{self, MOST_AT_ONCE, MOST_SEGMENTED_BYTES};

#[derive(Clone, Copy)]
struct Abilities {
    can_segment: bool,
    /// `sendmmsg` discards an error that any message but the first meets. So a socket whose errors
    /// may come only once sends one message at a time.
    hears_of_errors: bool,
}

/// What a socket has learnt about sending.
#[derive(Default)]
pub(super) struct Runs {
    abilities: Cell<Option<Abilities>>,
    /// A connect may take effect at any time after it is asked for.
    may_be_connected: Cell<bool>,
    /// The least size of datagram that has gone alone after failing as a segment.
    refused_size: Cell<Option<u16>>,
}

impl Runs {
    pub(super) fn ask_again(&self) {
        self.abilities.set(None);
    }

    pub(super) fn note_connect(&self) {
        self.may_be_connected.set(true);
        self.ask_again();
    }

    fn abilities(&self, socket: BorrowedFd<'_>) -> Abilities {
        let abilities = self.abilities.get().unwrap_or_else(|| Abilities {
            can_segment: datagrams::can_segment(socket.as_raw_fd()),
            hears_of_errors: self.may_be_connected.get() || datagrams::hears_of_errors(socket),
        });
        self.abilities.set(Some(abilities));
        abilities
    }

    /// Sends some of the datagrams from the front, and returns how many. An error is the first's.
    #[inline]
    pub(super) fn send<'a>(
        &self,
        socket: BorrowedFd<'_>,
        all: impl Iterator<Item = (&'a [u8], &'a Address)> + Clone,
        may_segment: bool,
    ) -> SysResult<usize> {
        let Some((first, peer)) = all.clone().next() else { return Ok(0) };
        let alone = || datagrams::send_to(socket, first, peer).map(|_| 1);
        let Abilities { can_segment, hears_of_errors } = self.abilities(socket);
        let limit = self.refused_size.get().map_or(usize::MAX, usize::from);
        let limit = if may_segment && can_segment { limit } else { 0 };
        let mut runs = [0; MOST_AT_ONCE];
        let runs = &mut runs[..if hears_of_errors { 1 } else { MOST_AT_ONCE }];
        let runs = divide(all.clone().take(MOST_AT_ONCE), limit, runs);
        if runs == [1] {
            return alone();
        }
        match datagrams::send_runs(socket, all, runs) {
            Ok(sent) => {
                if sent < runs.len() {
                    // The socket may have been changed through a duplicate.
                    self.ask_again();
                }
                Ok(runs[..sent].iter().copied().map(usize::from).sum())
            }
            // A segment must fit the route unfragmented, and needs checksums that may be lacking.
            Err(Errno::INVAL | Errno::IO | Errno::MSGSIZE) if runs[0] > 1 => {
                alone().inspect(|_| self.refused_size.set(Some(first.len() as u16)))
            }
            Err(errno) => Err(errno),
        }
    }
}

/// Fills `runs` with the length of each, as far as there is room. Only datagrams that are shorter
/// than `limit` are joined. The last of a run may be shorter than the rest, but not empty.
#[inline]
fn divide<'a, 'r>(
    all: impl Iterator<Item = (&'a [u8], &'a Address)>,
    limit: usize,
    runs: &'r mut [u8],
) -> &'r [u8] {
    let (mut all, mut count) = (all.peekable(), 0);
    while count < runs.len()
        && let Some((first, peer)) = all.next()
    {
        let (size, mut run, mut last) = (first.len(), 1, first.len());
        let fits = |run: u8| size < limit && usize::from(run + 1) * size <= MOST_SEGMENTED_BYTES;
        let follows =
            |next: &(&[u8], &Address)| (1..=size).contains(&next.0.len()) && next.1 == peer;
        while last == size
            && fits(run)
            && let Some((next, _)) = all.next_if(follows)
        {
            (run, last) = (run + 1, next.len());
        }
        (runs[count], count) = (run, count + 1);
    }
    &runs[..count]
}
