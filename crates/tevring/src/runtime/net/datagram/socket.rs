//! A task makes each call itself, and waits only for a turn. So a receive that is pending holds
//! nothing, and dropping one has nothing to put back.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;

use super::ahead::Ahead;
use super::runs::Runs;
use crate::interest::Interest;
use crate::op::internal::{Pause, Turn};
use crate::op::plan::OpQueue;
use crate::op::{Address, SendMsg};
use crate::resource::buffer::BounceBuffer;
use crate::resource::descriptor::Descriptor;
use crate::runtime::net::Unbinding;
use crate::runtime::net::reading::keep_for_next_call;
use crate::runtime::task::run;
use crate::runtime::turns::{is_clear, poll_allowance};
use crate::runtime::with_current;
use crate::sys::poll::is_ready;
use crate::sys::thread_bound::ThreadBound;
use crate::sys::{SysResult, datagrams};

/// What a receive is charged at most: room for the largest datagram is mostly left unused.
const USUAL_LARGEST: usize = 16 << 10;

/// What the two kinds of datagram socket share.
pub(super) struct Socket {
    pub(super) fd: Descriptor,
    pub(super) ahead: Ahead,
    pub(super) runs: Runs,
    pub(super) unbinding: Unbinding,
}

impl Socket {
    pub(super) fn new(fd: Descriptor, is_udp: bool) -> Self {
        Self { fd, ahead: Ahead::new(is_udp), runs: Runs::default(), unbinding: Unbinding }
    }

    /// The descriptor, for a caller that may set options.
    pub(super) fn exposed(&self) -> &Descriptor {
        self.runs.ask_again();
        self.ahead.ask_again();
        &self.fd
    }

    /// `None` if the call would have to wait. An error that a dropped send had taken comes first,
    /// unless the call is `at_hand`: it is for a datagram that has been received ahead.
    ///
    /// Returns after a system call are mispredicted, so all on the way to one is inlined.
    #[inline(always)]
    fn attempt<T>(
        &self,
        at_hand: bool,
        call: &mut impl FnMut(&Self, BorrowedFd<'_>) -> SysResult<T>,
    ) -> Option<io::Result<T>> {
        if !at_hand && let Some(errno) = self.fd.0.unread.take_error() {
            return Some(Err(errno.into()));
        }
        let result = self.fd.0.lend(
            #[inline(always)]
            |fd| call(self, fd),
        );
        match result.unwrap_or(Err(Errno::BADF)) {
            Err(Errno::AGAIN | Errno::INTR) => None,
            result => Some(result.map_err(Into::into)),
        }
    }

    pub(super) fn try_receive(&self, target: &mut [u8]) -> io::Result<(usize, Address)> {
        let (at_hand, mut from) = (!self.ahead.is_empty(), Address::default());
        let count = self.attempt(at_hand, &mut |_, fd| self.ahead.receive(fd, target, &mut from));
        self.tell_waiters();
        Ok((count.ok_or(Errno::AGAIN)??, from))
    }

    pub(super) fn try_send(&self, bytes: &[u8], peer: Address) -> io::Result<usize> {
        self.attempt(false, &mut |_, fd| datagrams::send_to(fd, bytes, &peer))
            .ok_or(Errno::AGAIN)?
    }

    /// The kernel cannot tell other receivers of what has been received ahead.
    #[inline]
    fn tell_waiters(&self) {
        let at_hand = !self.ahead.is_empty();
        if !self.fd.0.input_at_hand.replace(at_hand) && at_hand {
            self.fd.restart_reader();
        }
    }
}

pub(super) type BoundSocket = ThreadBound<Socket>;

impl BoundSocket {
    /// Charges the task, and says whether the socket is its context's. If not, an operation fails.
    #[inline(always)]
    async fn begin(&self, cost: usize) -> io::Result<bool> {
        std::future::poll_fn(|cx| poll_allowance(cx, cost)).await;
        let fd = &self.get()?.fd;
        with_current(|ctx| ctx.owns(fd))
    }

    /// Makes a call that gives a count, as soon as it is first in `queue` and need not wait.
    #[inline(always)]
    pub(super) async fn in_turn(
        &self,
        queue: OpQueue,
        cost: usize,
        mut call: impl FnMut(&Socket, BorrowedFd<'_>) -> SysResult<usize>,
    ) -> io::Result<usize> {
        let (is_input, is_ours) = (queue == OpQueue::Input, self.begin(cost).await?);
        let (mut has_waited, mut fruitless) = (false, 0_u8);
        loop {
            let socket = self.get()?;
            let fd = &socket.fd;
            if is_ours && (has_waited || is_clear(fd, queue)) {
                let result = socket.attempt(is_input && !socket.ahead.is_empty(), &mut call);
                if is_input {
                    socket.tell_waiters();
                }
                if let Some(result) = result {
                    return result;
                }
            }
            if std::mem::take(&mut has_waited) {
                if is_input && fd.0.input_has_ended() {
                    return Ok(0);
                }
                // A socket with something in its error queue polls as ready all the while.
                fruitless = fruitless.saturating_add(1);
                let interest = if is_input { Interest::READ } else { Interest::WRITE };
                let pause =
                    Pause::after(fruitless).filter(|_| is_ready(fd.0.raw(), interest)).map(run);
                if let Some(pause) = pause {
                    pause.await??;
                    continue;
                }
            }
            let turn = run(if is_input { Turn::to_read(fd) } else { Turn::to_write(fd) });
            match turn.await? {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                // Trying even after being passed over lets a future that is seldom polled get on.
                _ => has_waited = true,
            }
        }
    }

    #[inline(always)]
    pub(super) async fn receive(&self, target: &mut [u8]) -> io::Result<(usize, Address)> {
        let mut from = Address::default();
        let count = self.in_turn(
            OpQueue::Input,
            target.len().min(USUAL_LARGEST),
            #[inline(always)]
            |socket, fd| socket.ahead.receive(fd, target, &mut from),
        );
        Ok((count.await?, from))
    }

    pub(super) async fn peek(&self, target: &mut [u8]) -> io::Result<(usize, Address)> {
        let (cost, mut from) = (target.len().min(USUAL_LARGEST), Address::default());
        let peek = |socket: &Socket, fd: BorrowedFd<'_>| socket.ahead.peek(fd, target, &mut from);
        Ok((self.in_turn(OpQueue::Input, cost, peek).await?, from))
    }

    pub(super) async fn readable(&self) -> io::Result<()> {
        let Err(error) = self.peek(&mut []).await else { return Ok(()) };
        keep_for_next_call(&self.get()?.fd, error)
    }

    pub(super) async fn writable(&self) -> io::Result<()> {
        let look = |socket: &Socket, _: BorrowedFd<'_>| {
            is_ready(socket.fd.0.raw(), Interest::WRITE).then_some(0).ok_or(Errno::AGAIN)
        };
        let Err(error) = self.in_turn(OpQueue::Output, 0, look).await else { return Ok(()) };
        keep_for_next_call(&self.get()?.fd, error)
    }

    #[inline(always)]
    pub(super) async fn send(&self, bytes: &[u8], peer: Address) -> io::Result<usize> {
        let is_ours = self.begin(bytes.len()).await?;
        let socket = self.get()?;
        if is_ours
            && is_clear(&socket.fd, OpQueue::Output)
            && let Some(result) =
                socket.attempt(false, &mut |_, fd| datagrams::send_to(fd, bytes, &peer))
        {
            return result;
        }
        // A turn would not do: a Unix socket is writable while the socket that it sends to is full.
        let sending = run(SendMsg::new(&socket.fd, BounceBuffer::copy_of(bytes)).to(peer));
        sending.await?.0
    }
}
