//! Reading, writing and flushing one open file, with the results that smbd's own threads give: a
//! count is short only at the end of the file, and an error part-way is the whole request's.

use std::cell::Cell;
use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::Instant;

use rustix::io::{Errno, pwrite, retry_on_intr};
use tevring::op::{Fsync, Read, Write};
use tevring::{Buffer, Context, Descriptor};

use crate::back_off::BackOff;
use crate::runner::{Answer, Job, Report, Runner};

pub(crate) struct File {
    runner: &'static Runner,
    number: BorrowedFd<'static>,
    fd: Descriptor,
    jobs: Rc<Cell<usize>>,
}

/// A request's memory and offset, and how many of its bytes have been moved.
pub(crate) struct Transfer {
    pub(crate) rest: Buffer,
    pub(crate) offset: u64,
    pub(crate) done: usize,
}

impl Transfer {
    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
        (self.offset, self.done) = (self.offset + count as u64, self.done + count);
    }
}

/// What became of a request.
pub(crate) enum Started {
    AtOnce(io::Result<usize>),
    HandedOff(Rc<Job>),
}

impl File {
    /// `fd` has the same `number`, and leaves it open.
    pub(crate) fn new(
        runner: &'static Runner,
        number: BorrowedFd<'static>,
        fd: Descriptor,
    ) -> Self {
        Self { runner, number, fd, jobs: Rc::default() }
    }

    pub(crate) fn read(&self, mut transfer: Transfer, report: impl FnOnce() -> Report) -> Started {
        while let Some((count, is_end)) = self.fd.read_at_once(&mut transfer.rest, transfer.offset)
        {
            transfer.advance(count);
            if is_end || transfer.rest.capacity() == 0 {
                return Started::AtOnce(Ok(transfer.done));
            }
        }
        let job = self.runner.new_job(Some(&self.jobs), report());
        read_rest(&job, &self.runner.ctx, self.fd.clone(), transfer);
        Started::HandedOff(job)
    }

    /// With a `back_off`, it is made at once while that allows.
    pub(crate) fn write(
        &self,
        transfer: Transfer,
        back_off: Option<&Rc<BackOff>>,
        report: impl FnOnce() -> Report,
    ) -> Started {
        let len = transfer.rest.len();
        let report = match back_off.map(|back_off| (back_off, Instant::now())) {
            None => report(),
            Some((back_off, start)) if back_off.allows(start) => {
                let written = self.write_at_once(transfer);
                back_off.note_at_once(len, start, Instant::now());
                return Started::AtOnce(written);
            }
            Some((back_off, start)) => {
                let (back_off, report) = (back_off.clone(), report());
                back_off.note_handing_off(start);
                Box::new(move |result| {
                    back_off.note_handed_off(len, start, Instant::now());
                    report(result);
                })
            }
        };
        let job = self.runner.new_job(Some(&self.jobs), report);
        write_rest(&job, &self.runner.ctx, self.fd.clone(), transfer);
        Started::HandedOff(job)
    }

    fn write_at_once(&self, mut transfer: Transfer) -> io::Result<usize> {
        while !transfer.rest.is_empty() {
            match retry_on_intr(|| pwrite(self.number, &transfer.rest, transfer.offset))? {
                0 => return Err(Errno::NOSPC.into()),
                count => transfer.advance(count),
            }
        }
        Ok(transfer.done)
    }

    pub(crate) fn flush(&self, report: Report) -> Rc<Job> {
        let job = self.runner.new_job(Some(&self.jobs), report);
        job.submit(&self.runner.ctx, Fsync::new(&self.fd), |job, _, flushed| {
            job.finish(flushed.map(|()| Answer::Count(0)));
        });
        job
    }
}

/// The caller closes the descriptor next, and a job could then reach whatever took its number.
impl Drop for File {
    fn drop(&mut self) {
        self.runner.wait_while(|| self.jobs.get() > 0);
    }
}

fn read_rest(job: &Rc<Job>, ctx: &Context, fd: Descriptor, transfer: Transfer) {
    let Transfer { rest, offset, done } = transfer;
    job.submit(ctx, Read::new(&fd, rest).at(offset), move |job, ctx, (count, rest)| match count {
        Ok(count) if count > 0 && count < rest.capacity() => {
            let mut transfer = Transfer { rest, offset, done };
            transfer.advance(count);
            // It is usually the end of the file, which is now cached.
            match fd.read_at_once(&mut transfer.rest, transfer.offset) {
                Some((count, true)) => job.finish(Ok(Answer::Count(transfer.done + count))),
                _ => read_rest(&job, ctx, fd, transfer),
            }
        }
        count => job.finish(count.map(|count| Answer::Count(done + count))),
    });
}

fn write_rest(job: &Rc<Job>, ctx: &Context, fd: Descriptor, transfer: Transfer) {
    let Transfer { rest, offset, done } = transfer;
    job.submit(ctx, Write::new(&fd, rest).at(offset), move |job, ctx, (count, rest)| match count {
        Ok(0) if !rest.is_empty() => job.finish(Err(Errno::NOSPC.into())),
        // An error cut it short, and the next try gives that.
        Ok(count) if count < rest.len() => {
            let mut transfer = Transfer { rest, offset, done };
            transfer.advance(count);
            write_rest(&job, ctx, fd, transfer);
        }
        count => job.finish(count.map(|count| Answer::Count(done + count))),
    });
}
