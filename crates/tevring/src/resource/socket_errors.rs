//! A socket reports its error once, to whichever call comes first.
//!
//! If that call cannot pass it on, because it was dropped, has a count to report or was only
//! reading ahead, the error is kept for the next call in either direction.

use rustix::io::Errno;

use super::descriptor::{Descriptor, Kind};
use crate::sys::SysResult;

/// What a peer, or the network between, can do to a connection.
fn is_from_the_network(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::CONNRESET
            | Errno::CONNREFUSED
            | Errno::CONNABORTED
            | Errno::TIMEDOUT
            | Errno::HOSTUNREACH
            | Errno::HOSTDOWN
            | Errno::NETUNREACH
            | Errno::NETDOWN
            | Errno::NETRESET
            | Errno::NONET
            | Errno::NOPROTOOPT
            | Errno::PROTO
    )
}

impl Descriptor {
    fn keep_error_if(&self, errno: Errno, reported_once: bool) -> bool {
        if reported_once {
            self.0.unread.put_back_error(errno);
            self.restart_reader();
        }
        reported_once
    }

    /// Returns whether it was one to keep.
    pub(crate) fn keep_receive_error(&self, errno: Errno) -> bool {
        let is_from_icmp = matches!(errno, Errno::MSGSIZE | Errno::ACCESS);
        let reported_once = is_from_the_network(errno) || is_from_icmp || errno == Errno::PIPE;
        self.keep_error_if(errno, self.0.kind().is_socket() && reported_once)
    }

    /// Returns whether it was one to keep.
    pub(crate) fn keep_send_error(&self, errno: Errno) -> bool {
        let reported_once = match self.0.kind() {
            Kind::Stream | Kind::Packets => is_from_the_network(errno),
            // The rest may be about the datagram in hand, such as the lack of a route for it.
            Kind::Datagrams => matches!(errno, Errno::CONNREFUSED | Errno::CONNRESET),
            Kind::File | Kind::Pipe | Kind::Device | Kind::Anonymous => false,
        };
        self.keep_error_if(errno, reported_once)
    }

    /// The error for a send to report without trying. A stream's is left to [`Self::cause_of`].
    #[inline]
    pub(crate) fn error_before_send(&self) -> Option<Errno> {
        self.0.kind().has_messages().then(|| self.0.unread.take_error())?
    }

    /// The kept error, if `errno` is only what the kernel says once that has been reported.
    #[inline]
    pub(crate) fn cause_of(&self, errno: Errno) -> Errno {
        let is_consequence = matches!(errno, Errno::PIPE | Errno::NOTCONN)
            && !self.0.unread.is_empty()
            && self.0.kind().is_socket()
            // A Unix stream keeps its error for the reader.
            && !(self.0.kind() == Kind::Stream && self.0.is_unix());
        is_consequence.then(|| self.0.unread.take_error()).flatten().unwrap_or(errno)
    }

    /// A receive's `result`, but with the kept error in place of a stream's end.
    #[inline]
    pub(crate) fn unless_broken(&self, result: SysResult<usize>) -> SysResult<usize> {
        match result {
            Ok(0) if self.0.kind() == Kind::Stream => self.0.unread.take_error().map_or(Ok(0), Err),
            result => result.map_err(|errno| self.cause_of(errno)),
        }
    }
}
