//! Makes a call with plain system calls.

use std::io::{IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, XattrFlags};
use rustix::io::{self, Errno};
use rustix::net::sockopt::socket_type;
use rustix::net::{self, RecvFlags, ReturnFlags, SendFlags, SocketType};
use rustix::pipe::{SpliceFlags, splice};

use super::reply::Reply;
use super::{Call, Chain, Op};
use crate::fixtures::data::{Aligned, Bytes};
use crate::fixtures::fds::{becomes_readable, pipe_holding};
use crate::fixtures::holding::Holding;

/// What tevring should give: the kernel's answer, unless the manual promises another.
pub fn expected(call: Call, twin: impl AsFd, holding: Holding) -> Reply {
    match call.op {
        op if op.reads() && call.len == 0 => Reply::Failed(Errno::INVAL),
        Op::RecvMsgMany if socket_type(&twin) != Ok(SocketType::DGRAM) => {
            Reply::Failed(Errno::INVAL)
        }
        Op::Statx | Op::ListXattr | Op::RemoveXattr(_) if holding == Holding::Direct => {
            Reply::Failed(Errno::BADF)
        }
        _ => perform(call, twin.as_fd()),
    }
}

/// The part of a write that was done, if `got` says that it stopped early.
pub fn part_done(call: Call, got: &Reply) -> Call {
    match *got {
        Reply::Count(count) if call.op.writes() && (1..call.len).contains(&count) => {
            call.with_len(count)
        }
        _ => call,
    }
}

impl Chain {
    /// Whether the second link runs after the first has given `reply`.
    pub fn goes_on_after(&self, reply: &Reply) -> bool {
        self.always || !reply.is_failure() && part_done(self.first, reply).len == self.first.len
    }
}

fn perform(call: Call, fd: BorrowedFd<'_>) -> Reply {
    match call.op {
        op if op.reads() => read(call, fd),
        op if op.writes() => Reply::count(write(call, fd)),
        Op::Shutdown(how) => Reply::done(shutdown(fd, how)),
        Op::Accept | Op::AcceptMany => Reply::of(net::accept(fd), first_byte),
        Op::Fsync => Reply::done(fs::fsync(fd)),
        Op::Fdatasync => Reply::done(fs::fdatasync(fd)),
        Op::Fallocate(mode) => {
            let mode = FallocateFlags::from_bits_retain(mode as u32);
            Reply::done(fs::fallocate(fd, mode, call.at.unwrap_or(0), call.len as u64))
        }
        Op::Statx | Op::Install => Reply::of(fs::fstat(fd), Reply::stat),
        Op::GetXattr(name) => {
            let mut value = [0; 1024];
            Reply::read(fs::fgetxattr(fd, name, &mut value), &value)
        }
        Op::SetXattr(name) => {
            let set = fs::fsetxattr(fd, name, call.bytes(), XattrFlags::empty());
            Reply::count(set.map(|()| call.len))
        }
        Op::ListXattr => {
            let mut list = [0; 1024];
            Reply::of(fs::flistxattr(fd, &mut list), |len| Reply::name_list(&list[..len]))
        }
        Op::RemoveXattr(name) => Reply::done(fs::fremovexattr(fd, name)),
        op => unreachable!("{op:?} reads or writes"),
    }
}

pub fn shutdown(fd: impl AsFd, how: Shutdown) -> io::Result<()> {
    let how = match how {
        Shutdown::Read => net::Shutdown::Read,
        Shutdown::Write => net::Shutdown::Write,
        Shutdown::Both => net::Shutdown::Both,
    };
    net::shutdown(fd, how)
}

/// Tells which client a connection is from.
pub fn first_byte(connection: OwnedFd) -> Reply {
    assert!(becomes_readable(&connection), "the client's byte never came");
    let mut byte = [0];
    Reply::read(io::read(connection, &mut byte), &byte)
}

fn read(call: Call, fd: BorrowedFd<'_>) -> Reply {
    let mut buffer = Aligned::zeroed(call.len);
    let count = match (call.op, call.at) {
        (Op::Read, None) => io::read(fd, &mut *buffer),
        (Op::Read, Some(offset)) => io::pread(fd, &mut *buffer, offset),
        (Op::ReadVectored, at) => {
            let mut halves = call.halves().map(Aligned::zeroed);
            let mut slices = halves.each_mut().map(|half| IoSliceMut::new(half));
            let count = match at {
                None => io::readv(fd, &mut slices),
                Some(offset) => io::preadv(fd, &mut slices, offset),
            };
            return Reply::read(count, &[&*halves[0], &*halves[1]].concat());
        }
        (Op::RecvMsg | Op::RecvMsgMany, _) => {
            let slices = &mut [IoSliceMut::new(&mut buffer)];
            let message = net::recvmsg(fd, slices, &mut Default::default(), RecvFlags::empty());
            return Reply::of(message, |message| Reply::Message {
                data: Bytes(buffer[..message.bytes].to_vec()),
                truncated: message.flags.contains(ReturnFlags::TRUNC),
                has_sender: message.address.is_some(),
            });
        }
        (Op::SpliceFrom, mut at) => {
            let (output, input) = pipe_holding(&[]);
            let moved = splice(fd, at.as_mut(), input, None, call.len, SpliceFlags::empty());
            moved.and_then(|_| io::read(output, &mut *buffer))
        }
        _ => net::recv(fd, &mut *buffer, RecvFlags::empty()).map(|(count, _)| count),
    };
    Reply::read(count, &buffer)
}

fn write(call: Call, fd: BorrowedFd<'_>) -> io::Result<usize> {
    let bytes = call.bytes();
    match (call.op, call.at) {
        (Op::Write, None) => io::write(fd, &Aligned::copy_of(bytes)),
        (Op::Write, Some(offset)) => io::pwrite(fd, &Aligned::copy_of(bytes), offset),
        (Op::WriteVectored, at) => {
            let halves = <[_; 2]>::from(bytes.split_at(call.halves()[0])).map(Aligned::copy_of);
            let slices = halves.each_ref().map(|half| IoSlice::new(half));
            match at {
                None => io::writev(fd, &slices),
                Some(offset) => io::pwritev(fd, &slices, offset),
            }
        }
        (Op::SpliceTo, mut at) => {
            splice(pipe_holding(bytes).0, None, fd, at.as_mut(), call.len, SpliceFlags::empty())
        }
        _ => net::send(fd, bytes, SendFlags::NOSIGNAL),
    }
}
