//! Random reads with a registered file and buffers.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use kit::meter::{cpu_each, take_turns};
use kit::reads::{BLOCK, BLOCKS, DEPTH, READS_IN_A_TURN, stamp};
use tevring::op::Read;
use tevring::{Backend, Buffer, Context, Descriptor, Readiness};

struct Reader {
    file: Descriptor,
    random: RefCell<fastrand::Rng>,
    idle: RefCell<Vec<Buffer>>,
    left: Cell<u64>,
    correct: Cell<u64>,
}

pub fn compete(path: &Path) -> Result<()> {
    let context =
        Context::builder().backend(Backend::IoUring).readiness(Readiness::Batched).build()?;
    let reader = &*Box::leak(Box::new(Reader {
        file: context.register_files([File::open(path)?])?.remove(0),
        random: RefCell::default(),
        idle: RefCell::new(context.register_buffers(DEPTH, BLOCK)?),
        left: Cell::new(0),
        correct: Cell::new(0),
    }));
    take_turns(|| Ok([("cpu", cpu_each(|| reader.take_turn(&context))?)]))
}

impl Reader {
    fn take_turn(&'static self, context: &Context) -> Result<u64> {
        self.left.set(READS_IN_A_TURN);
        self.idle.take().into_iter().for_each(|buffer| self.read(context, buffer));
        context.run()?;
        let correct = self.correct.take();
        ensure!(correct == READS_IN_A_TURN, "only {correct} reads gave the right block");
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
            let correct = matches!(result, Ok(BLOCK)) && buffer.starts_with(&stamp(block));
            self.correct.set(self.correct.get() + u64::from(correct));
            self.read(context, buffer);
        });
        pending.detach();
    }
}
