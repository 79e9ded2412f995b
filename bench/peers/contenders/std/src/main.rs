//! Blocking calls, with no event loop. The tasks' shares are read one after another.

mod cores;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use kit::Task;
use kit::files::{Access, Job, check_block, check_file};
use kit::reads::BLOCK;

fn main() -> Result<()> {
    match Task::from_command_line()? {
        Task::Files(job) if job.access == Access::Whole => {
            job.compete(|| (0..job.tasks).try_for_each(|_| read_files(job)))
        }
        Task::Files(job) if job.access == Access::Cached => {
            let file = File::open(&job.path)?;
            job.compete(|| (0..job.tasks).try_for_each(|_| read_blocks(job, &file)))
        }
        Task::Cores(threads) => cores::compete(threads),
        _ => kit::not_entered(),
    }
}

fn read_files(job: &Job) -> Result<()> {
    job.files().try_for_each(|(path, expected)| check_file(&fs::read(path)?, expected))
}

fn read_blocks(job: &Job, file: &File) -> Result<()> {
    let mut buffer = vec![0; BLOCK];
    job.offsets().try_for_each(|offset| {
        let count = file.read_at(&mut buffer, offset)?;
        check_block(&buffer[..count], offset)
    })
}
