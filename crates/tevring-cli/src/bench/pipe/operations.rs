//! Moves the pipes' bytes with read and write operations.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use tevring::op::{Read, Write};
use tevring::{Backend, Context, Descriptor, Feature};

use super::traffic::{Job, Traffic};
use crate::bench::harness::{
    Contender, Problem, Sample, Setting, builder_for, require, reserve_descriptors,
};
use crate::failure::is_cancelled;

/// The registered files last all rounds. The operations last one turn.
pub struct Operations {
    context: Context,
    mover: Rc<Mover>,
}

struct Mover {
    traffic: Rc<Traffic>,
    readers: Vec<Descriptor>,
    writers: Vec<Descriptor>,
    /// Buffers of one byte that no operation has at present.
    spares: RefCell<Vec<Vec<u8>>>,
    stopping: Cell<bool>,
}

impl Operations {
    pub fn new(traffic: Rc<Traffic>) -> Result<Self, Problem> {
        let ends = 2 * traffic.ends().len() as u32;
        let builder = builder_for(Backend::IoUring).file_table(0, ends);
        let context = builder.build().map_err(Problem::refused)?;
        // A context owns its descriptors, so it needs a duplicate of each.
        reserve_descriptors(2 * u64::from(ends))?;
        let register = |side: usize| {
            let copies = traffic.ends().map(|ends| ends[side].try_clone());
            let copies: io::Result<Vec<OwnedFd>> = copies.collect();
            let copies = copies.map_err(Problem::cannot("duplicate the pipes"))?;
            context.register_files(copies).map_err(Problem::refused)
        };
        let (readers, writers) = (register(0)?, register(1)?);
        require(&context, &[Feature::RegisteredFiles])?;
        let (spares, stopping) = Default::default();
        Ok(Self { context, mover: Rc::new(Mover { traffic, readers, writers, spares, stopping }) })
    }
}

impl Contender for Operations {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        let Self { context, mover } = &*self;
        mover.traffic.audited(|| {
            mover.stopping.set(false);
            for job in mover.traffic.jobs() {
                Rc::clone(mover).start(context, job, mover.spare());
            }
            let timer = mover.traffic.far_off_timer(context);
            let sample = mover.traffic.time_on(context, length);
            drop(timer);

            mover.stopping.set(true);
            for descriptor in mover.readers.iter().chain(&mover.writers) {
                context.cancel_all(descriptor);
            }
            context.run().map_err(Problem::failed)?;
            sample
        })
    }

    fn setting(&self) -> Option<Setting> {
        Some(Setting::of(&self.context))
    }
}

impl Mover {
    fn spare(&self) -> Vec<u8> {
        self.spares.borrow_mut().pop().unwrap_or_else(|| vec![0])
    }

    /// Submits the operation that stands in for the watch of `job`.
    fn start(self: Rc<Self>, ctx: &Context, job: Job, mut buffer: Vec<u8>) {
        match job {
            _ if self.stopping.get() => self.retire(buffer),
            Job::Produce => {
                buffer[0] = self.traffic.next_in_sequence();
                self.write(ctx, 0, buffer, |mover, ctx, buffer| {
                    mover.start(ctx, Job::Produce, buffer);
                });
            }
            Job::Consume => self
                .read(ctx, 0, buffer, |mover, ctx, buffer| mover.start(ctx, Job::Consume, buffer)),
            Job::Forward(pipe) => self.read(ctx, pipe, buffer, move |mover, ctx, buffer| {
                mover.forward(ctx, pipe, buffer)
            }),
        }
    }

    fn forward(self: Rc<Self>, ctx: &Context, pipe: usize, token: Vec<u8>) {
        let next = self.traffic.pass_on(pipe, token[0]);
        Rc::clone(&self).write(ctx, next, token, |mover, _, buffer| mover.retire(buffer));
        let buffer = self.spare();
        self.start(ctx, Job::Forward(pipe), buffer);
    }

    fn retire(&self, mut buffer: Vec<u8>) {
        buffer.resize(1, 0);
        self.spares.borrow_mut().push(buffer);
    }

    fn read(self: Rc<Self>, ctx: &Context, pipe: usize, buffer: Vec<u8>, then: impl Sequel) {
        let read = Read::new(&self.readers[pipe], buffer);
        let pending = ctx.submit(read, move |ctx, (result, buffer)| match result {
            Ok(1) if self.traffic.account(pipe, buffer[0]) => then(self, ctx, buffer),
            other => self.fell_short("reading from", pipe, &other, buffer),
        });
        pending.detach();
    }

    fn write(self: Rc<Self>, ctx: &Context, pipe: usize, buffer: Vec<u8>, then: impl Sequel) {
        let write = Write::new(&self.writers[pipe], buffer);
        let pending = ctx.submit(write, move |ctx, (result, buffer)| match result {
            Ok(1) => {
                self.traffic.count_write();
                then(self, ctx, buffer);
            }
            other => self.fell_short("writing to", pipe, &other, buffer),
        });
        pending.detach();
    }

    #[cold]
    fn fell_short(&self, action: &str, pipe: usize, result: &io::Result<usize>, buffer: Vec<u8>) {
        let cancelled = self.stopping.get() && result.as_ref().is_err_and(is_cancelled);
        if !cancelled {
            self.traffic.fail(format!("{action} pipe {pipe} gave {result:?}"));
        }
        self.retire(buffer);
    }
}

/// What follows a byte's being read or written.
trait Sequel: FnOnce(Rc<Mover>, &Context, Vec<u8>) + 'static {}

impl<F: FnOnce(Rc<Mover>, &Context, Vec<u8>) + 'static> Sequel for F {}
