//! Calls on a descriptor, as data that either side can run.

pub mod flight;
pub mod plain;
pub mod reply;
pub mod submit;

use std::fmt;
use std::net::Shutdown;

use fastrand::Rng;

use crate::fixtures::data::{self, PAGE};

/// The size of a pool buffer, which holds any message that a program sends.
pub const POOL_BUFFER: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Read,
    ReadVectored,
    Recv,
    RecvMsg,
    RecvMany,
    RecvMsgMany,
    /// Into a pipe, whose contents are the reply.
    SpliceFrom,
    Write,
    WriteVectored,
    Send,
    SendZeroCopy,
    SendMsg,
    /// From a pipe that holds the call's bytes.
    SpliceTo,
    Shutdown(Shutdown),
    /// The reply is the first byte that the client sent.
    Accept,
    AcceptMany,
    Fsync,
    Fdatasync,
    Fallocate(i32),
    Statx,
    GetXattr(&'static str),
    SetXattr(&'static str),
    ListXattr,
    RemoveXattr(&'static str),
    Install,
}

impl Op {
    pub const READS: [Self; 7] = [
        Self::Read,
        Self::ReadVectored,
        Self::Recv,
        Self::RecvMsg,
        Self::RecvMany,
        Self::RecvMsgMany,
        Self::SpliceFrom,
    ];
    pub const WRITES: [Self; 6] = [
        Self::Write,
        Self::WriteVectored,
        Self::Send,
        Self::SendZeroCopy,
        Self::SendMsg,
        Self::SpliceTo,
    ];

    /// The operations that move no data, with random arguments.
    pub fn others(rng: &mut Rng) -> [Self; 11] {
        let how = pick(rng, &[Shutdown::Read, Shutdown::Write, Shutdown::Write, Shutdown::Both]);
        let keep = libc::FALLOC_FL_KEEP_SIZE;
        let modes = [0, keep, keep | libc::FALLOC_FL_PUNCH_HOLE, libc::FALLOC_FL_ZERO_RANGE];
        let name = pick(rng, &["user.a", "user.a", "user.b"]);
        [
            Self::Shutdown(how),
            Self::Accept,
            Self::AcceptMany,
            pick(rng, &[Self::Fsync, Self::Fdatasync]),
            Self::Fallocate(pick(rng, &modes)),
            Self::Statx,
            Self::GetXattr(name),
            Self::SetXattr(name),
            Self::ListXattr,
            Self::RemoveXattr(name),
            Self::Install,
        ]
    }

    /// Every operation on a descriptor. One that does not suit a kind must fail as the kernel's does.
    pub fn all(rng: &mut Rng) -> Vec<Self> {
        [&Self::READS[..], &Self::WRITES, &Self::others(rng)].concat()
    }

    pub fn all_names() -> Vec<&'static str> {
        Self::all(&mut Rng::with_seed(0)).into_iter().map(Self::name).collect()
    }

    /// As in `op::SUPPORT`, but for the two directions of a splice.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "Read",
            Self::ReadVectored => "ReadVectored",
            Self::Recv => "Recv",
            Self::RecvMsg => "RecvMsg",
            Self::RecvMany => "RecvMany",
            Self::RecvMsgMany => "RecvMsgMany",
            Self::SpliceFrom => "Splice from it",
            Self::Write => "Write",
            Self::WriteVectored => "WriteVectored",
            Self::Send => "Send",
            Self::SendZeroCopy => "Send::zero_copy",
            Self::SendMsg => "SendMsg",
            Self::SpliceTo => "Splice",
            Self::Shutdown(_) => "Shutdown",
            Self::Accept => "Accept",
            Self::AcceptMany => "AcceptMany",
            Self::Fsync | Self::Fdatasync => "Fsync",
            Self::Fallocate(_) => "Fallocate",
            Self::Statx => "Statx",
            Self::GetXattr(_) => "GetXattr::of",
            Self::SetXattr(_) => "SetXattr::of",
            Self::ListXattr => "ListXattr",
            Self::RemoveXattr(_) => "RemoveXattr",
            Self::Install => "Install",
        }
    }

    pub fn reads(self) -> bool {
        Self::READS.contains(&self)
    }

    pub fn writes(self) -> bool {
        Self::WRITES.contains(&self)
    }

    pub fn takes_offset(self) -> bool {
        use Op::{Fallocate, Read, ReadVectored, SpliceFrom, SpliceTo, Write, WriteVectored};
        matches!(
            self,
            Read | ReadVectored | Write | WriteVectored | SpliceFrom | SpliceTo | Fallocate(_)
        )
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub op: Op,
    /// How many bytes it writes, or has room for.
    pub len: usize,
    pub at: Option<u64>,
    /// Whether a read or write uses registered buffers, which are page-aligned.
    pub aligned: bool,
    /// Selects the bytes that it writes.
    salt: usize,
}

impl Call {
    pub fn new(op: Op, len: usize, rng: &mut Rng) -> Self {
        let len = match op {
            Op::RecvMany => POOL_BUFFER,
            Op::RecvMsgMany => len.clamp(1, POOL_BUFFER),
            // The pipe at the other end has room for no more.
            Op::SpliceFrom | Op::SpliceTo => len.clamp(1, 8 * PAGE),
            Op::SetXattr(_) => len % 600,
            _ => len,
        };
        Self { op, len, at: None, aligned: rng.u8(..4) == 0, salt: data::salt(rng) }
    }

    pub fn at(self, offset: u64) -> Self {
        Self { at: self.op.takes_offset().then_some(offset), ..self }
    }

    pub fn with_len(self, len: usize) -> Self {
        Self { len, ..self }
    }

    pub fn bytes(&self) -> &'static [u8] {
        data::noise(self.salt, self.len)
    }

    /// The lengths of a vectored call's buffers. Whole pages stay whole, for `O_DIRECT`.
    pub fn halves(&self) -> [usize; 2] {
        let unit = if self.len.is_multiple_of(PAGE) { PAGE } else { 1 };
        let first = (self.len / unit).div_ceil(2) * unit;
        [first, self.len - first]
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{}{}]", self.op, self.len, if self.aligned { " aligned" } else { "" })?;
        self.at.map_or(Ok(()), |offset| write!(f, ".at({offset})"))
    }
}

/// `first.then(next)`, or `first.then_always(next)`.
#[derive(Clone, Copy, Debug)]
pub struct Chain {
    pub first: Call,
    pub next: Call,
    pub always: bool,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
