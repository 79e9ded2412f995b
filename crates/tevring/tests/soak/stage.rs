//! What all the work shares.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;

use fastrand::Rng;
use tempfile::TempDir;

use crate::tally::Tally;

const LONGEST_MESSAGE: usize = 96 << 10;

pub struct Stage {
    pub tally: Rc<Tally>,
    pub servers: Vec<SocketAddr>,
    pub folder: TempDir,
    noise: Vec<u8>,
    files_named: Cell<u64>,
}

impl Stage {
    pub fn new(tally: Rc<Tally>, servers: Vec<SocketAddr>, rng: &mut Rng) -> Self {
        let mut noise = vec![0; 2 * LONGEST_MESSAGE];
        rng.fill(&mut noise);
        Self { tally, servers, folder: TempDir::new().unwrap(), noise, files_named: Cell::new(0) }
    }

    /// Random bytes: mostly a few, sometimes more than any buffer holds.
    pub fn message(&self, rng: &mut Rng) -> &[u8] {
        let most = LONGEST_MESSAGE >> rng.u32(..10);
        let len = rng.usize(1..=most);
        &self.noise[rng.usize(..LONGEST_MESSAGE)..][..len]
    }

    pub fn new_path(&self) -> PathBuf {
        self.folder.path().join(self.files_named.replace(self.files_named.get() + 1).to_string())
    }
}
