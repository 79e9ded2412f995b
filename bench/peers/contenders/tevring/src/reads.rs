//! Random reads with a registered file and buffers.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use kit::files::Job;
use kit::meter::{cpu_each, take_turns};
use kit::reads::{BLOCK, BLOCKS, DEPTH, DIRECT_READS_IN_A_TURN, READS_IN_A_TURN, is_block, stamp};
use tevring::op::Read;
use tevring::{Backend, Buffer, Context, Descriptor, Readiness};

struct Reader<Check> {
    file: Descriptor,
    check: Check,
    random: RefCell<fastrand::Rng>,
    idle: RefCell<Vec<Buffer>>,
    left: Cell<u64>,
    correct: Cell<u64>,
}

/// fio checks nothing, and beside a cached read a check of every byte would not be negligible.
pub fn cached(path: &Path) -> Result<()> {
    compete(File::open(path)?, DEPTH, READS_IN_A_TURN, |bytes, block| {
        bytes.starts_with(&stamp(block))
    })
}

pub fn direct(job: &Job) -> Result<()> {
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(&job.path)?;
    compete(file, job.tasks as usize, DIRECT_READS_IN_A_TURN, is_block)
}

fn compete(
    file: File,
    depth: usize,
    reads: u64,
    check: impl Fn(&[u8], u64) -> bool + 'static,
) -> Result<()> {
    let context =
        Context::builder().backend(Backend::IoUring).readiness(Readiness::Batched).build()?;
    let reader = &*Box::leak(Box::new(Reader {
        file: context.register_files([file])?.remove(0),
        check,
        random: RefCell::default(),
        idle: RefCell::new(context.register_buffers(depth, BLOCK)?),
        left: Cell::new(0),
        correct: Cell::new(0),
    }));
    take_turns(|| Ok([("cpu", cpu_each(|| reader.take_turn(&context, reads))?)]))
}

impl<Check: Fn(&[u8], u64) -> bool> Reader<Check> {
    fn take_turn(&'static self, context: &Context, reads: u64) -> Result<u64> {
        self.left.set(reads);
        self.idle.take().into_iter().for_each(|buffer| self.read(context, buffer));
        context.run()?;
        let correct = self.correct.take();
        ensure!(correct == reads, "only {correct} reads gave the right block");
        Ok(correct)
    }

    fn read(&'static self, context: &Context, buffer: Buffer) {
        let Some(left) = self.left.get().checked_sub(1) else {
            return self.idle.borrow_mut().push(buffer);
        };
        self.left.set(left);
        let block = self.random.borrow_mut().u64(..BLOCKS);
        let read = Read::new(&self.file, buffer).at(block * BLOCK as u64);
        let pending = context.submit(read, move |context, (result, buffer)| {
            let correct = matches!(result, Ok(BLOCK)) && (self.check)(&buffer, block);
            self.correct.set(self.correct.get() + u64::from(correct));
            self.read(context, buffer);
        });
        pending.detach();
    }
}
