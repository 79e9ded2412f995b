//! Reading at a file's position, so that a read which is dropped has taken nothing.

use std::cell::RefCell;
use std::io;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;

use super::at_once;
use crate::callback::Awaited;
use crate::op::internal::Turn;
use crate::op::plan::OpQueue;
use crate::op::{Operation, Read, read_now};
use crate::resource::buffer::{BounceBuffer, Bytes};
use crate::resource::descriptor::{Descriptor, Kind};
use crate::runtime::turns::{SharedTurn, is_clear, poll_allowance};
use crate::runtime::{buffers, context_is_gone, with_current};

#[derive(Debug, Default)]
pub(super) struct Reading {
    /// A read of a file on a disk. Abandoning it moves the position back.
    read: RefCell<Option<Awaited>>,
    /// A pipe or terminal cannot take bytes back, so it is read only once it is ready.
    readable: SharedTurn,
}

impl Reading {
    /// Takes back a read whose caller has not come back for it.
    pub(super) fn withdraw(&self) {
        self.read.take();
        self.readable.withdraw();
    }

    /// The same on a disk, for a caller that may still be waiting, and so has to be woken.
    pub(super) fn dismiss(&self) {
        self.read.take().into_iter().for_each(Awaited::dismiss);
    }

    /// The same, and lets go of the descriptor.
    pub(super) fn collect(self) {
        self.readable.collect();
        self.read.take().into_iter().for_each(Awaited::collect);
    }

    pub(super) fn poll_read(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        target: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if target.is_empty() {
            return poll_allowance(cx, 0).map(|()| Ok(0));
        }
        if fd.0.kind() == Kind::File && self.read.borrow().is_none() && at_once::may_read(fd) {
            let room = target.len().min(buffers::LARGEST_PIECE);
            ready!(at_once::poll_read_allowance(cx, room));
            if let Some(count) = fd.0.read_cached(&mut target[..room], None) {
                return Poll::Ready(Ok(count));
            }
        }
        let needs_operation = fd.0.kind() == Kind::File
            || fd.0.raw() < 0
            || !fd.0.unread.is_empty()
            || self.read.borrow().is_some();
        if needs_operation {
            self.poll_operation(fd, cx, target)
        } else {
            self.poll_now(fd, cx, target)
        }
    }

    fn poll_now(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        target: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let room = target.len().min(buffers::LARGEST_PIECE);
        ready!(poll_allowance(cx, room));
        loop {
            let has_waited = ready!(self.readable.poll(cx, || Turn::to_read(fd)))?;
            let may_try = |ctx: &crate::Context| {
                ctx.owns(fd) && !fd.is_closed() && is_clear(fd, OpQueue::Input)
            };
            if has_waited || with_current(may_try)? {
                match read_now(fd, &mut target[..room]) {
                    None => return self.poll_operation(fd, cx, target),
                    Some(Err(Errno::AGAIN)) => {}
                    Some(result) => return Poll::Ready(result.map_err(Into::into)),
                }
            }
            if !self.readable.is_requested() {
                self.readable.request(Turn::to_read(fd))?;
            }
        }
    }

    fn poll_operation(
        &self,
        fd: &Descriptor,
        cx: &mut Context<'_>,
        target: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = &mut *self.read.borrow_mut();
        let awaited = match read {
            Some(awaited) => awaited,
            None => read.insert(with_current(|ctx| {
                Awaited::operation(ctx, Read::new(fd, buffers::aligned_like(fd, target)))
            })?),
        };
        let finished = ready!(awaited.poll_finished::<Read<BounceBuffer>>(cx.waker()));
        *read = None;
        let (result, piece) = finished.ok_or_else(context_is_gone)?.into_output();
        // It may have been begun for a larger slice.
        let (head, rest) = piece.bytes().split_at(result?.min(target.len()));
        target[..head.len()].copy_from_slice(head);
        if !rest.is_empty() && !fd.0.position().is_some_and(|end| fd.0.rewind(end, rest.len())) {
            fd.put_back_bytes(rest.to_vec());
        }
        Poll::Ready(Ok(head.len()))
    }
}
