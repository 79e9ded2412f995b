//! The files that are read and served, and the turns of those who read them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::meter::{cpu_each, take_turns};
use crate::noise;
use crate::reads::{BLOCK, BLOCKS, DIRECT_READS_IN_A_TURN, is_block};

pub const SMALL: usize = 4096;
pub const LARGE: usize = 1 << 20;
const CACHED_READS_IN_A_TURN: u64 = 2048;

/// How many files there are of a size.
pub const fn count(size: usize) -> usize {
    if size == SMALL { 256 } else { 16 }
}

pub fn name(size: usize, index: usize) -> String {
    format!("{size}-{index}")
}

pub fn contents(size: usize, index: usize) -> &'static [u8] {
    noise::window(index * 251, size)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// `fs::read` of the small files in a folder.
    Whole,
    /// `read_at` among as many blocks of one file.
    Cached,
    /// `read_at` anywhere in that file, with `O_DIRECT`.
    Direct,
}

/// Reads that `tasks` tasks share equally, each making one at a time.
pub struct Job {
    pub access: Access,
    pub path: PathBuf,
    pub tasks: u64,
    files: Vec<PathBuf>,
}

impl Job {
    pub fn new(access: Access, path: &str, tasks: u64) -> &'static Self {
        let files = (0..count(SMALL)).map(|index| Path::new(path).join(name(SMALL, index)));
        Box::leak(Box::new(Self { access, path: path.into(), tasks, files: files.collect() }))
    }

    /// `turn` must run every task to its end.
    pub fn compete(&self, mut turn: impl FnMut() -> Result<()>) -> Result<()> {
        take_turns(|| Ok([("cpu", cpu_each(|| turn().map(|()| self.share() * self.tasks))?)]))
    }

    /// One task's files for a turn, each with what it should hold.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &'static [u8])> {
        let indices = (0..self.share()).map(|_| fastrand::usize(..self.files.len()));
        indices.map(|index| (self.files[index].as_path(), contents(SMALL, index)))
    }

    /// One task's offsets for a turn.
    pub fn offsets(&self) -> impl Iterator<Item = u64> + use<> {
        let blocks = if self.access == Access::Direct { BLOCKS } else { count(SMALL) as u64 };
        (0..self.share()).map(move |_| fastrand::u64(..blocks) * BLOCK as u64)
    }

    fn share(&self) -> u64 {
        match self.access {
            Access::Direct => DIRECT_READS_IN_A_TURN / self.tasks,
            Access::Whole | Access::Cached => CACHED_READS_IN_A_TURN / self.tasks,
        }
    }
}

pub fn check_file(read: &[u8], expected: &[u8]) -> Result<()> {
    ensure!(read == expected, "a file was read wrongly");
    Ok(())
}

pub fn check_block(read: &[u8], offset: u64) -> Result<()> {
    ensure!(is_block(read, offset / BLOCK as u64), "the block at {offset} was read wrongly");
    Ok(())
}
