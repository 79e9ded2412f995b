//! Files read by tasks, with nothing tuned.

use std::rc::Rc;

use anyhow::Result;
use kit::files::{Access, Job, check_block, check_file};
use kit::reads::BLOCK;
use tevring::Context;
use tevring::fs::{self, File};

/// `O_DIRECT` needs an aligned buffer.
#[repr(align(4096))]
struct Block([u8; BLOCK]);

pub fn compete(job: &'static Job) -> Result<()> {
    let context = Context::new()?;
    if job.access == Access::Whole {
        return take_turns(job, &context, || read_files(job));
    }
    let flags = if job.access == Access::Direct { libc::O_DIRECT } else { 0 };
    let open = async { File::options().read(true).custom_flags(flags).open(&job.path).await };
    let file = Rc::new(context.block_on(open)??);
    take_turns(job, &context, || read_blocks(job, file.clone()))
}

fn take_turns<F>(job: &Job, context: &Context, reader: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + 'static,
{
    job.compete(|| {
        let tasks: Vec<_> = (0..job.tasks).map(|_| context.spawn(reader())).collect();
        tasks.into_iter().try_for_each(|task| context.block_on(task)??)
    })
}

async fn read_files(job: &Job) -> Result<()> {
    for (path, expected) in job.files() {
        check_file(&fs::read(path).await?, expected)?;
    }
    Ok(())
}

async fn read_blocks(job: &Job, file: Rc<File>) -> Result<()> {
    let buffer = &mut Box::new(Block([0; BLOCK])).0;
    for offset in job.offsets() {
        let count = file.read_at(buffer, offset).await?;
        check_block(&buffer[..count], offset)?;
    }
    Ok(())
}
