//! Operations that only the async layer uses.

use std::io::{self, SeekFrom};

use rustix::io::Errno;

use super::Fallback::{Pool, Readiness};
use super::env::Env;
use super::op_impl::{OpImpl, op_fields};
use super::operation::without_output;
use super::plan::{Common, MILLISECOND, OpQueue, Outcome, Plan, Progress, Wait, pause_after};
use super::{Facts, Operation, SystemCall};
use crate::clock::Nanos;
use crate::resource::descriptor::Descriptor;

const TURN: Facts = Facts::without_opcode("Turn", Readiness);
const FILE_TURN: Facts = Facts::without_opcode("FileTurn", Pool);
const TRUNCATE: Facts = Facts::without_opcode("Truncate", Pool).refusing_direct().changing_files();
const SEEK: Facts = Facts::without_opcode("Seek", Pool).refusing_direct();

without_output!(Pause, Turn, FileTurn, Truncate);

/// Waits until it is first in a descriptor's queue, for a caller that makes the system call itself.
///
/// It gives `EAGAIN` if others have gone past it before its result was taken.
pub(crate) struct Turn {
    common: Common,
    queue: OpQueue,
    /// Readiness to wait for too.
    wait: Option<Wait>,
}

impl Turn {
    pub(crate) fn to_read(fd: &Descriptor) -> Self {
        Self { common: Common::on(fd), queue: OpQueue::Input, wait: Some(Wait::READ) }
    }

    pub(crate) fn to_write(fd: &Descriptor) -> Self {
        Self { wait: Some(Wait::WRITE), ..Self::after_writes(fd) }
    }

    pub(crate) fn after_writes(fd: &Descriptor) -> Self {
        Self { common: Common::on(fd), queue: OpQueue::Output, wait: None }
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Turn {
    op_fields!(TURN);

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        let at_hand = self.common.fd.as_ref().is_some_and(|fd| fd.0.input_at_hand.get());
        let wait = self.wait.take().filter(|_| !(at_hand && self.queue == OpQueue::Input));
        wait.map(Plan::Wait).unwrap_or_else(|| {
            self.common.result = Ok(0);
            Plan::Done
        })
    }

    fn queue(&self) -> OpQueue {
        self.queue
    }

    fn give_way(&mut self) {
        self.common.result = self.common.result.and(Err(Errno::AGAIN));
    }
}

/// Waits for the calls at a file's position, and for the changes to it that were abandoned.
pub(crate) struct FileTurn {
    common: Common,
}

impl FileTurn {
    pub(crate) fn new(file: &Descriptor) -> Self {
        Self { common: Common::on(file) }
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for FileTurn {
    op_fields!(FILE_TURN);

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        Plan::Succeed(0)
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Output
    }

    fn needs_identity(&self) -> bool {
        false
    }
}

/// Waits for a span of real time, whatever clock the context has.
pub(crate) struct Pause {
    common: Common,
    span: Nanos,
}

impl Pause {
    /// For a millisecond.
    pub(crate) fn new() -> Self {
        Self { common: Common::new(None), span: MILLISECOND }
    }

    /// For a caller that has been told of readiness this often in vain, if that is too often.
    pub(crate) fn after(blockings: u8) -> Option<Self> {
        pause_after(blockings).map(|span| Self { span, ..Self::new() })
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Pause {
    op_fields!(TURN);

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        match std::mem::replace(&mut self.common.result, Ok(0)) {
            Ok(_) => Plan::Done,
            Err(_) => Plan::Sleep(self.span),
        }
    }
}

/// `ftruncate(2)`.
pub(crate) struct Truncate {
    common: Common,
    size: u64,
}

impl Truncate {
    pub(crate) fn new(file: &Descriptor, size: u64) -> Self {
        Self { common: Common::on(file), size }
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Truncate {
    op_fields!(TRUNCATE);

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        Plan::Thread(SystemCall::new(libc::SYS_ftruncate, [self.common.raw(), self.size as usize]))
    }
}

/// `lseek(2)`, in turn with the reads and writes at the file's position.
pub(crate) struct Seek {
    common: Common,
    to: SeekFrom,
}

impl Seek {
    pub(crate) fn new(file: &Descriptor, to: SeekFrom) -> Self {
        Self { common: Common::on(file), to }
    }
}

// SAFETY: the plans point to no memory.
unsafe impl OpImpl for Seek {
    op_fields!(SEEK);

    fn plan(&mut self, _: &mut Env<'_>) -> Plan {
        let (offset, whence) = match self.to {
            SeekFrom::Start(to) => (to as usize, libc::SEEK_SET),
            SeekFrom::Current(by) => (by as usize, libc::SEEK_CUR),
            SeekFrom::End(by) => (by as usize, libc::SEEK_END),
        };
        let call = SystemCall::new(libc::SYS_lseek, [self.common.raw(), offset, whence as usize]);
        // A network file system has to ask its server where the end is.
        if whence == libc::SEEK_END { Plan::Thread(call) } else { Plan::Inline(call) }
    }

    fn on_result(&mut self, outcome: Outcome, _: &mut Env<'_>) -> Progress {
        if let (Some(file), Ok(_)) = (&self.common.fd, outcome.result) {
            file.0.note_seek(self.to);
        }
        self.common.result = outcome.result;
        Progress::Done
    }

    fn queue(&self) -> OpQueue {
        OpQueue::Output
    }

    fn needs_identity(&self) -> bool {
        false
    }
}

impl Operation for Seek {
    type Output = io::Result<u64>;

    fn into_output(self) -> Self::Output {
        self.common.count().map(|position| position as u64)
    }
}
