//! The files that contenders read. Each is made unless it is there, and read into the page cache.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use kit::files::{self, LARGE, SMALL};
use kit::reads::{BLOCK, BLOCKS, stamp};

use crate::contest::in_repository;

/// The file of stamped blocks.
pub fn cached_file() -> Result<String> {
    let path = in_repository("target/peers/blocks");
    if !fs::metadata(&path).is_ok_and(|file| file.len() == BLOCKS * BLOCK as u64) {
        write(&path, (0..BLOCKS).map(|block| stamp(block).repeat(BLOCK / 8)))?;
    }
    io::copy(&mut File::open(&path)?, &mut io::sink())?;
    Ok(path.to_string_lossy().into())
}

/// The folder of small and large files.
pub fn cached_folder() -> Result<String> {
    let folder = in_repository("target/peers/site");
    fs::create_dir_all(&folder)?;
    for size in [SMALL, LARGE] {
        for index in 0..files::count(size) {
            let (path, contents) =
                (folder.join(files::name(size, index)), files::contents(size, index));
            if !fs::read(&path).is_ok_and(|found| found == contents) {
                write(&path, [contents])?;
            }
        }
    }
    Ok(folder.to_string_lossy().into())
}

fn write(path: &Path, pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
    let write = || {
        let mut file = BufWriter::new(File::create(path)?);
        pieces.into_iter().try_for_each(|piece| file.write_all(piece.as_ref()))?;
        // Otherwise it would be written back during the turns.
        file.into_inner()?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
