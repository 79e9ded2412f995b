//! Makes a call with tevring's operations.

use std::io;
use std::ops::Deref;

use tevring::op::{self, Done, Message, Operation, Sink, Source};
use tevring::{Buffer, Context, Descriptor};

use super::flight::{Fate, Flight, finish, ready};
use super::plain::first_byte;
use super::reply::Reply;
use super::{Call, Chain, Op, POOL_BUFFER};
use crate::fixtures::data::Bytes;
use crate::fixtures::fds::pipe_holding;

/// What `RecvMsgMany` sets aside of each pool buffer.
const SENDER_ROOM: usize = 128;

/// Applies `.at()` if the call has an offset.
macro_rules! at {
    ($operation:expr, $call:expr) => {
        match ($operation, $call.at) {
            (operation, Some(offset)) => operation.at(offset),
            (operation, None) => operation,
        }
    };
}

/// Evaluates `$body` with `$link` as the call's operation and its reply function. A chain's type
/// depends on both links, so only a few operations may be one.
macro_rules! with_link {
    ($ctx:expr, $fd:expr, $call:expr, |$link:ident| $body:expr) => {
        match $call.op {
            Op::Read => {
                let $link = (at!(op::Read::new($fd, room($ctx, $call.len)), $call), filled as _);
                $body
            }
            Op::Write => {
                let write = op::Write::new($fd, copy_of($ctx, $call.bytes()));
                let $link = (at!(write, $call), counted as _);
                $body
            }
            Op::Recv => {
                let $link = (op::Recv::new($fd, Vec::with_capacity($call.len)), filled as _);
                $body
            }
            Op::Send => {
                let $link = (op::Send::new($fd, $call.bytes()), counted as _);
                $body
            }
            Op::Shutdown(how) => {
                let $link = (op::Shutdown::new($fd, how), Reply::done as _);
                $body
            }
            Op::Fdatasync => {
                let $link = (op::Fsync::new($fd).data_only(), Reply::done as _);
                $body
            }
            Op::Statx => {
                let $link = (op::Statx::of($fd), examined as _);
                $body
            }
            op => unreachable!("{op:?} is not generated in chains"),
        }
    };
}

pub fn submit_chain(ctx: &Context, fd: &Descriptor, chain: Chain) -> Flight {
    with_link!(ctx, fd, chain.first, |first| {
        with_link!(ctx, fd, chain.next, |next| Flight::chain(ctx, first, next, chain.always))
    })
}

/// Submits the calls together.
pub fn submit_all(ctx: &Context, fd: &Descriptor, calls: &[(Call, Fate)]) -> Vec<Flight> {
    let pauses = |fate| fate == Fate::PauseAndDrop;
    // A paused operation does not start. This one fails at once, and so takes the pass that starts
    // the others before their handlers can.
    let rival = calls.iter().any(|&(_, fate)| pauses(fate));
    let rival = rival.then(|| ctx.submit(op::Socket::new(libc::AF_UNSPEC, 0, 0), |_, _| {}));
    let flights: Vec<_> = calls.iter().map(|&(call, _)| submit(ctx, fd, call)).collect();
    if rival.is_some() {
        ctx.step().unwrap();
    }
    flights
        .iter()
        .zip(calls)
        .filter(|(_, call)| pauses(call.1))
        .for_each(|(flight, _)| flight.pause());
    flights
}

pub fn submit(ctx: &Context, fd: &Descriptor, call: Call) -> Flight {
    let (len, bytes) = (call.len, call.bytes());
    // A registered buffer cannot be empty.
    let aligned = call.aligned && len > 0;
    match call.op {
        Op::Read | Op::ReadVectored if aligned => read(ctx, fd, call, |len| room(ctx, len)),
        Op::Read | Op::ReadVectored => read(ctx, fd, call, Vec::with_capacity),
        Op::Write | Op::WriteVectored if aligned => write(ctx, fd, call, |part| copy_of(ctx, part)),
        Op::Write | Op::WriteVectored => write(ctx, fd, call, |part| part),
        Op::Recv => start(ctx, op::Recv::new(fd, Vec::with_capacity(len)), filled),
        Op::RecvMsg => start(ctx, op::RecvMsg::new(fd, Vec::with_capacity(len)), message),
        Op::RecvMany => {
            let receive = op::RecvMany::new(fd, &ctx.buffer_pool(8, POOL_BUFFER).unwrap());
            Flight::multishot(ctx, receive, |buffer| ready(Reply::data(&*buffer)))
        }
        Op::RecvMsgMany => {
            let receive = op::RecvMsgMany::new(fd, &ctx.buffer_pool(8, SENDER_ROOM + len).unwrap());
            Flight::multishot(ctx, receive, |datagram| ready(received(datagram)))
        }
        Op::Send => start(ctx, op::Send::new(fd, bytes), counted),
        Op::SendZeroCopy => start(ctx, op::Send::new(fd, bytes).zero_copy(), counted),
        Op::SendMsg => start(ctx, op::SendMsg::new(fd, bytes), counted),
        Op::SpliceFrom => splice_from(ctx, fd, call),
        Op::SpliceTo => {
            let splice = op::Splice::new(&ctx.descriptor(pipe_holding(bytes).0), fd, len as u32);
            start(ctx, call.at.into_iter().fold(splice, op::Splice::to_offset), Reply::count)
        }
        Op::Shutdown(how) => start(ctx, op::Shutdown::new(fd, how), Reply::done),
        Op::Accept | Op::AcceptMany => accept(ctx, fd, call.op),
        Op::Fsync => start(ctx, op::Fsync::new(fd), Reply::done),
        Op::Fdatasync => start(ctx, op::Fsync::new(fd).data_only(), Reply::done),
        Op::Fallocate(mode) => {
            let allocate = op::Fallocate::new(fd, call.at.unwrap_or(0), len as u64);
            start(ctx, allocate.mode(mode), Reply::done)
        }
        Op::Statx => start(ctx, op::Statx::of(fd), examined),
        Op::GetXattr(name) => {
            start(ctx, op::GetXattr::of(fd, name), |value| Reply::of(value, Reply::data))
        }
        Op::SetXattr(name) => start(ctx, op::SetXattr::of(fd, name, bytes), counted),
        Op::ListXattr => start(ctx, op::ListXattr::of(fd), |names| Reply::of(names, Reply::names)),
        Op::RemoveXattr(name) => start(ctx, op::RemoveXattr::of(fd, name), Reply::done),
        Op::Install => start(ctx, op::Install::new(fd), |installed| {
            Reply::of(installed, |fd| Reply::stat(rustix::fs::fstat(fd).unwrap()))
        }),
    }
}

pub fn start<O: Operation>(ctx: &Context, operation: O, reply: fn(O::Output) -> Reply) -> Flight {
    Flight::single(ctx, operation, move |_, output| reply(output))
}

fn read<B: Sink + Deref<Target = [u8]>>(
    ctx: &Context,
    fd: &Descriptor,
    call: Call,
    buffer: impl Fn(usize) -> B,
) -> Flight {
    if call.op == Op::Read {
        return start(ctx, at!(op::Read::new(fd, buffer(call.len)), call), filled);
    }
    let buffers = call.halves().into_iter().filter(|&len| len > 0).map(buffer).collect();
    start(ctx, at!(op::ReadVectored::new(fd, buffers), call), |(count, buffers)| {
        filled((count, buffers.iter().map(Deref::deref).collect::<Vec<_>>().concat()))
    })
}

fn write<B: Source>(
    ctx: &Context,
    fd: &Descriptor,
    call: Call,
    buffer: impl Fn(&'static [u8]) -> B,
) -> Flight {
    if call.op == Op::Write {
        return start(ctx, at!(op::Write::new(fd, buffer(call.bytes())), call), counted);
    }
    let halves = <[_; 2]>::from(call.bytes().split_at(call.halves()[0]));
    start(ctx, at!(op::WriteVectored::new(fd, halves.map(buffer).into()), call), counted)
}

fn splice_from(ctx: &Context, fd: &Descriptor, call: Call) -> Flight {
    let (output, input) = pipe_holding(&[]);
    let splice = op::Splice::new(fd, &ctx.descriptor(input), call.len as u32);
    Flight::single(
        ctx,
        call.at.into_iter().fold(splice, op::Splice::from_offset),
        move |_, count| {
            let mut moved = vec![0; call.len];
            rustix::io::ioctl_fionbio(&output, true).unwrap();
            let len = rustix::io::read(output, &mut moved).unwrap_or(0);
            assert!(count.is_ok() || len == 0, "a splice moved {len} bytes, and gave {count:?}");
            moved.truncate(len);
            filled((count, moved))
        },
    )
}

/// The connection is direct if its listener is.
fn accept(ctx: &Context, listener: &Descriptor, op: Op) -> Flight {
    fn identify(ctx: &Context, connection: &Descriptor) -> Reply {
        first_byte(finish(ctx, op::Install::new(connection)).unwrap())
    }
    if op == Op::Accept {
        let accept = op::Accept::new(listener);
        let accept = if listener.is_direct() { accept.direct() } else { accept };
        return Flight::single(ctx, accept, |ctx, accepted| {
            Reply::of(accepted, |(connection, _)| identify(ctx, &connection))
        });
    }
    let accept = op::AcceptMany::new(listener);
    let accept = if listener.is_direct() { accept.direct() } else { accept };
    Flight::multishot(ctx, accept, |connection| Box::new(move |ctx| identify(ctx, &connection)))
}

fn room(ctx: &Context, len: usize) -> Buffer {
    ctx.register_buffers(1, len).unwrap().remove(0)
}

fn copy_of(ctx: &Context, bytes: &[u8]) -> Buffer {
    let mut buffer = room(ctx, bytes.len().max(1));
    buffer.set_len(bytes.len());
    buffer.copy_from_slice(bytes);
    buffer
}

fn filled((count, buffer): Done<impl Deref<Target = [u8]>>) -> Reply {
    Reply::of(count, |count| {
        assert_eq!(count, buffer.len(), "a read's count should be its buffer's length");
        Reply::data(&*buffer)
    })
}

pub fn counted<B>((count, _): Done<B>) -> Reply {
    Reply::count(count)
}

pub fn examined(found: io::Result<op::Metadata>) -> Reply {
    Reply::of(found, Reply::metadata)
}

fn message((message, buffer): (io::Result<Message>, Vec<u8>)) -> Reply {
    Reply::of(message, |message| {
        assert_eq!(message.len, buffer.len(), "a message's length should be its buffer's");
        let has_sender = message.from.family() != libc::AF_UNSPEC;
        Reply::Message { data: Bytes(buffer), truncated: message.truncated, has_sender }
    })
}

fn received(op::Datagram { bytes, from, truncated, .. }: op::Datagram) -> Reply {
    let has_sender = from.family() != libc::AF_UNSPEC;
    Reply::Message { data: Bytes(bytes.to_vec()), truncated, has_sender }
}
