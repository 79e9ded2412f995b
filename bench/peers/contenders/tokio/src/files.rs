//! Files read by tasks, through tokio's blocking pool.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use kit::files::{Access, Job, check_block, check_file};
use kit::reads::BLOCK;
use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;

pub fn compete(job: &'static Job, runtime: &Runtime) -> Result<()> {
    match job.access {
        Access::Whole => take_turns(job, runtime, || read_files(job)),
        Access::Cached => {
            let file = &*Box::leak(Box::new(File::open(&job.path)?));
            take_turns(job, runtime, || read_blocks(job, file))
        }
        Access::Direct => kit::not_entered(),
    }
}

fn take_turns<F>(job: &Job, runtime: &Runtime, reader: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    job.compete(|| {
        let tasks: Vec<_> = (0..job.tasks).map(|_| runtime.spawn(reader())).collect();
        tasks.into_iter().try_for_each(|task| runtime.block_on(task)?)
    })
}

async fn read_files(job: &Job) -> Result<()> {
    for (path, expected) in job.files() {
        check_file(&tokio::fs::read(path).await?, expected)?;
    }
    Ok(())
}

/// tokio's `File` has no `read_at`. This makes one trip to the pool, where `seek` and `read` make two.
async fn read_blocks(job: &Job, file: &'static File) -> Result<()> {
    let mut buffer = vec![0; BLOCK];
    for offset in job.offsets() {
        let count;
        (count, buffer) =
            spawn_blocking(move || (file.read_at(&mut buffer, offset), buffer)).await?;
        check_block(&buffer[..count?], offset)?;
    }
    Ok(())
}
