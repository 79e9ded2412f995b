//! A real socket pair, and what the kernel should say about its watched end.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use tevring::Interest;

use crate::action::Traffic;

pub struct Socket {
    pub watched: Rc<UnixStream>,
    peer: Option<UnixStream>,
    has_input: bool,
    full: bool,
    half_closed: bool,
}

impl Socket {
    pub fn open() -> Self {
        let (watched, peer) = UnixStream::pair().unwrap();
        watched.set_nonblocking(true).unwrap();
        peer.set_nonblocking(true).unwrap();
        // The kernel rounds this up to its minimum, which is quick to fill.
        rustix::net::sockopt::set_socket_send_buffer_size(&watched, 1).unwrap();
        Self {
            watched: Rc::new(watched),
            peer: Some(peer),
            has_input: false,
            full: false,
            half_closed: false,
        }
    }

    /// Worked out from the traffic so far, without asking the kernel.
    pub fn ready(&self) -> Interest {
        let hung_up = self.peer.is_none();
        let bits = [
            (Interest::READ, self.has_input || self.half_closed),
            (Interest::WRITE, !self.full),
            (Interest::ERROR, self.half_closed),
        ];
        bits.into_iter()
            .filter(|&(_, holds)| holds || hung_up)
            .fold(Interest::NONE, |ready, (bit, _)| ready | bit)
    }

    pub fn apply(&mut self, traffic: Traffic) {
        let Some(mut peer) = self.peer.as_ref() else {
            return;
        };
        match traffic {
            Traffic::PeerWrites if self.half_closed => {}
            Traffic::PeerWrites => {
                peer.write_all(b"x").unwrap();
                self.has_input = true;
            }
            Traffic::Drain => {
                drain_to_end(&self.watched);
                self.has_input = false;
            }
            Traffic::Fill => {
                let stopped = io::copy(&mut io::repeat(0), &mut &*self.watched).unwrap_err();
                assert_eq!(stopped.kind(), ErrorKind::WouldBlock);
                self.full = true;
            }
            Traffic::PeerDrains => {
                drain_to_end(peer);
                self.full = false;
            }
            Traffic::PeerHalfCloses => {
                peer.shutdown(Shutdown::Write).unwrap();
                self.half_closed = true;
            }
            Traffic::PeerCloses => self.peer = None,
        }
    }

    /// Lets go of the watched end, and returns the peer if that is still open.
    pub fn close(self) -> Option<UnixStream> {
        self.peer
    }
}

/// Reads all there is, and tells whether the other end has finished.
pub fn drain_to_end(mut stream: &UnixStream) -> bool {
    match stream.read_to_end(&mut Vec::new()).map_err(|e| e.kind()) {
        Ok(_) | Err(ErrorKind::ConnectionReset) => true,
        Err(ErrorKind::WouldBlock) => false,
        Err(other) => panic!("cannot drain a socket: {other}"),
    }
}
