//! A task makes each call itself, straight from or into its caller's memory, and waits only for a
//! turn. So nothing is held while a receive is pending, and dropping one has nothing to put back.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;

use crate::interest::Interest;
use crate::op::internal::{Pause, Turn};
use crate::op::plan::OpQueue;
use crate::op::{Address, SendMsg};
use crate::resource::buffer::BounceBuffer;
use crate::resource::descriptor::Descriptor;
use crate::runtime::task::run;
use crate::runtime::turns::{is_clear, poll_allowance};
use crate::runtime::with_current;
use crate::sys::poll::is_ready;
use crate::sys::{SysResult, datagrams};

/// What a receive is charged at most: room for the largest datagram is mostly left unused.
const USUAL_LARGEST: usize = 16 << 10;

/// Whether a call may be made now, without overtaking one that waits in `queue`.
#[inline(always)]
async fn may_call(socket: &Descriptor, queue: OpQueue, cost: usize) -> io::Result<bool> {
    std::future::poll_fn(|cx| poll_allowance(cx, cost)).await;
    // The operation that follows is also what fails for another context's socket.
    Ok(with_current(|ctx| ctx.owns(socket))? && is_clear(socket, queue))
}

/// `None` if the call would have to wait. An error that a dropped send had taken comes first.
#[inline(always)]
fn attempt<T>(
    socket: &Descriptor,
    call: impl FnOnce(BorrowedFd<'_>) -> SysResult<T>,
) -> Option<io::Result<T>> {
    let result = match socket.0.unread.take_error() {
        Some(errno) => Err(errno),
        None => socket.0.lend(call).unwrap_or(Err(Errno::BADF)),
    };
    match result {
        Err(Errno::AGAIN | Errno::INTR) => None,
        result => Some(result.map_err(Into::into)),
    }
}

/// Makes a call that gives a count, as soon as it is first in `queue` and need not wait.
#[inline(always)]
pub(super) async fn in_turn(
    socket: &Descriptor,
    queue: OpQueue,
    cost: usize,
    mut call: impl FnMut(BorrowedFd<'_>) -> SysResult<usize>,
) -> io::Result<usize> {
    if may_call(socket, queue, cost).await?
        && let Some(result) = attempt(socket, &mut call)
    {
        return result;
    }
    let mut fruitless = 0_u8;
    loop {
        let (turn, interest) = match queue {
            OpQueue::Input => (Turn::to_read(socket), Interest::READ),
            _ => (Turn::to_write(socket), Interest::WRITE),
        };
        match run(turn).await? {
            // Trying even after being passed over lets a future that is seldom polled get on.
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
        if let Some(result) = attempt(socket, &mut call) {
            return result;
        }
        if queue == OpQueue::Input && socket.0.input_has_ended() {
            return Ok(0);
        }
        // A socket with something in its error queue polls as ready all the while.
        fruitless = fruitless.saturating_add(1);
        if let Some(pause) = Pause::after(fruitless)
            && is_ready(socket.0.raw(), interest)
        {
            run(pause).await??;
        }
    }
}

#[inline(always)]
pub(super) async fn receive(
    socket: &Descriptor,
    target: &mut [u8],
) -> io::Result<(usize, Address)> {
    let mut from = Address::default();
    let count = in_turn(socket, OpQueue::Input, target.len().min(USUAL_LARGEST), |fd| {
        datagrams::receive_from(fd, target, &mut from).inspect_err(|_| from.len = 0)
    });
    Ok((count.await?, from))
}

#[inline(always)]
pub(super) async fn send(socket: &Descriptor, bytes: &[u8], peer: Address) -> io::Result<usize> {
    if may_call(socket, OpQueue::Output, bytes.len()).await?
        && let Some(result) = attempt(socket, |fd| datagrams::send_to(fd, bytes, &peer))
    {
        return result;
    }
    // A turn would not do: a Unix socket is writable while the socket that it sends to is full.
    Box::pin(run(SendMsg::new(socket, BounceBuffer::copy_of(bytes)).to(peer))).await?.0
}
