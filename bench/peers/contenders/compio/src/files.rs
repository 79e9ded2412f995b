//! Whole files read by tasks.

use anyhow::{Result, anyhow};
use compio::runtime::Runtime;
use kit::files::{Job, check_file};

pub fn compete(job: &'static Job, runtime: &Runtime) -> Result<()> {
    job.compete(|| {
        runtime.block_on(async {
            let tasks: Vec<_> = (0..job.tasks).map(|_| runtime.spawn(read_files(job))).collect();
            for task in tasks {
                task.await.map_err(|_| anyhow!("a task panicked"))??;
            }
            Ok(())
        })
    })
}

async fn read_files(job: &Job) -> Result<()> {
    for (path, expected) in job.files() {
        check_file(&compio::fs::read(path).await?, expected)?;
    }
    Ok(())
}
