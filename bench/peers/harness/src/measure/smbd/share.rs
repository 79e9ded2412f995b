//! The folder that every smbd serves.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kit::noise;
use rustix::fs::{Advice, XattrFlags};
use tevring_smb_client::Entry;

pub const FILE: &str = "file";
const FILE_SIZE: usize = 128 << 20;
/// How many files the large folder holds.
pub const MANY: usize = 2000;

pub struct Share {
    folder: PathBuf,
    edition: Cell<usize>,
}

/// Where request `number` goes. They are scattered, so that nothing is read ahead, and no two of a
/// turn overlap, so that every write can be checked.
pub fn offset(number: usize, size: usize) -> u64 {
    const ODD_STEP: usize = 20_251;
    assert!(number < FILE_SIZE / size);
    ((number + 1) * ODD_STEP * size % FILE_SIZE) as u64
}

/// What a folder of `count` files lists, in order.
pub fn entries(count: usize) -> impl Iterator<Item = Entry> {
    const ARCHIVE: u32 = 0x20;
    // The low bits are read-only, hidden and system.
    (0..count as u32).map(|n| Entry { name: format!("file-{n:05}"), attributes: ARCHIVE | (n % 8) })
}

impl Share {
    /// A guest may be unable to reach the repository, and /tmp may not be on a disk.
    pub fn new() -> Result<Self> {
        let folder = PathBuf::from(format!("/var/tmp/peers-smbd.{}", std::process::id()));
        make_folder(&folder)?;
        Ok(Self { folder, edition: Cell::new(0) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn file(&self) -> io::Result<File> {
        File::open(self.folder.join(FILE))
    }

    /// What belongs at `offset`, where the file is used in pieces of `size`.
    pub fn piece(&self, offset: u64, size: usize) -> &'static [u8] {
        noise::window(offset as usize / size + self.edition.get(), size)
    }

    /// Changes every piece, so that a lost write shows.
    pub fn next_edition(&self) {
        self.edition.set(self.edition.get() + 1);
    }

    /// Leaves it both on the disk and in the page cache.
    pub fn make_file(&self, size: usize) -> Result<()> {
        let mut file = io::BufWriter::with_capacity(1 << 20, File::create(self.folder.join(FILE))?);
        for offset in (0..FILE_SIZE as u64).step_by(size) {
            file.write_all(self.piece(offset, size))?;
        }
        let file = file.into_inner()?;
        file.set_permissions(Permissions::from_mode(0o666))?;
        Ok(file.sync_all()?)
    }

    pub fn evict_file(&self) -> Result<()> {
        Ok(rustix::fs::fadvise(self.file()?, 0, None, Advice::DontNeed)?)
    }

    pub fn check_writes(&self, count: usize, size: usize) -> Result<()> {
        let (file, mut found) = (self.file()?, vec![0; size]);
        for offset in (0..count).map(|number| offset(number, size)) {
            file.read_exact_at(&mut found, offset)?;
            ensure!(found == self.piece(offset, size), "wrong bytes were written at {offset}");
        }
        Ok(())
    }

    /// Makes a folder that is named for its `count` of files, unless it is there.
    pub fn make_files(&self, count: usize) -> Result<()> {
        let folder = self.folder.join(count.to_string());
        if folder.exists() {
            return Ok(());
        }
        make_folder(&folder)?;
        for Entry { name, attributes } in entries(count) {
            let (file, value) = (File::create(folder.join(name))?, format!("{attributes:#x}\0"));
            file.set_permissions(Permissions::from_mode(0o644))?;
            rustix::fs::fsetxattr(file, "user.DOSATTRIB", value.as_bytes(), XattrFlags::empty())?;
        }
        Ok(())
    }
}

fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir(path).with_context(|| format!("cannot make {path:?}"))?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            eprintln!("Cannot remove {:?}: {error}", self.folder);
        }
    }
}
